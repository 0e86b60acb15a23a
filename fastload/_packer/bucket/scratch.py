"""Keeps a stream's scratch copy, which is as large as its pack, in the bucket."""

import threading
import uuid
from array import array
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from fastload import _core
from fastload._pack import format as fmt
from fastload._packer.bucket.objects import for_each, read_sound
from fastload._storage.errors import StorageError
from fastload._storage.store import Store

SCRATCH = "scratch"
OBJECT_BYTES = 16 << 20
_BLOCK_BYTES = 16 << 10  # Each has a checksum, so reads are rounded to them.
_UPLOADS_AT_ONCE = 4
_READERS = 32  # Shuffled records come back one request each.
_READ_AHEAD_BYTES = 1 << 20


class BucketScratch:
    """A `Scratch` in objects of equal size. What does not yet fill one stays in memory."""

    def __init__(self, pack: Store) -> None:
        self._store = pack / fmt.UNFINISHED / SCRATCH / uuid.uuid4().hex
        self._objects, self._tail, self._checksums = 0, bytearray(), array("I")
        self._uploader = ThreadPoolExecutor(_UPLOADS_AT_ONCE, "fastload-scratch")
        self._uploads: deque[Future[None]] = deque()
        self._lock, self._last_read = threading.Lock(), threading.local()

    @property
    def readers(self) -> int:
        return _READERS if self._objects else 1

    def add(self, pieces: Iterable[bytes]) -> int:
        start = self._objects * OBJECT_BYTES + len(self._tail)
        for piece in pieces:
            with self._lock:
                self._tail += piece
                while len(self._tail) >= OBJECT_BYTES:
                    self._upload(bytes(self._tail[:OBJECT_BYTES]))
                    del self._tail[:OBJECT_BYTES]
        return start

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            stored, end = self._objects * OBJECT_BYTES, offset + length
            tail = self._tail[max(0, offset - stored) : max(0, end - stored)]
            if offset < stored:
                self._wait_for_uploads(0)
        pieces = []
        while offset < min(end, stored):
            number, start = divmod(offset, OBJECT_BYTES)
            pieces.append(self._fetch(number, start, min(start + end - offset, OBJECT_BYTES)))
            offset += len(pieces[-1])
        return b"".join([*pieces, tail])

    def close(self) -> None:
        self._uploader.shutdown(cancel_futures=True)
        with suppress(StorageError):  # The run that finishes the pack deletes what is left.
            if self._objects:
                for_each(self._store.delete, [entry.name for entry in self._store.list()])

    def _upload(self, data: bytes) -> None:
        self._wait_for_uploads(_UPLOADS_AT_ONCE - 1)
        self._checksums.extend(_checksums(memoryview(data)))
        self._uploads.append(self._uploader.submit(self._store.put, str(self._objects), data))
        self._objects += 1

    def _wait_for_uploads(self, most: int) -> None:
        while len(self._uploads) > most:
            self._uploads[0].result()  # One that failed stays, to fail every later read too.
            self._uploads.popleft()

    def _fetch(self, number: int, start: int, end: int) -> memoryview:
        """A thread that reads on from where it was, as in listing an archive, gets more at once."""
        last, first, data = getattr(self._last_read, "range", (None, 0, b""))
        if not (last == number and first <= start and end <= first + len(data)):
            goes_on = last == number and first <= start < first + len(data) + _READ_AHEAD_BYTES
            until = min(end + goes_on * _READ_AHEAD_BYTES, OBJECT_BYTES)
            first, until = start - start % _BLOCK_BYTES, until + -until % _BLOCK_BYTES
            is_sound = partial(self._is_sound, number * OBJECT_BYTES + first)
            data = read_sound(self._store, str(number), first, until, is_sound)
            self._last_read.range = number, first, data
        return memoryview(data)[start - first : end - first]

    def _is_sound(self, offset: int, data: memoryview) -> bool:
        found, first = _checksums(data), offset // _BLOCK_BYTES
        return found == self._checksums[first : first + len(found)].tolist()


def _checksums(data: memoryview) -> list[int]:
    return [_core.crc32c(data[at : at + _BLOCK_BYTES]) for at in range(0, len(data), _BLOCK_BYTES)]
