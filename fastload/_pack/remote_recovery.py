"""Finds out why a record or value from a bucket failed its checksum, and mends what it can.

The reply may have been corrupted, the pack replaced, or the shard compacted. Only when none of
these fits is the sample itself damaged, which is all that `on_error="skip"` may pass over.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from fastload._pack import format as fmt
from fastload._pack.btree import Place, find_values_in
from fastload._pack.remote_files import UPLOAD_AGAIN, attempts, replaced, require_unchanged
from fastload._storage.errors import MissingObjectError, PastEndError, StorageError
from fastload._storage.ranges import is_sound
from fastload._storage.store import Store

# Each attempt asks for this many more bytes around the range, so that a fault on the way falls on
# other bytes of it, as damage in the bucket does not.
_MORE_BEFORE, _MORE_AFTER = 5, 1
_SAME_REPLIES = 3


class Wanted(NamedTuple):
    """A range of a file. `shard` and `record` are None for a field's value."""

    file: str
    offset: int
    length: int
    checksum: int
    shard: fmt.Shard | None
    record: int | None


class Server(Protocol):
    """A pack's folder, read without the cache."""

    @property
    def store(self) -> Store: ...

    def read_range(self, name: str, start: int, end: int) -> memoryview: ...


class Recovery:
    """`moved` is told the new offsets of a shard's records."""

    def __init__(self, remote: Server, split: fmt.Split) -> None:
        self._remote, self._split = remote, split
        self._places: dict[str, dict[bytes, Place]] = {}

    def read(self, wanted: Wanted, moved: Callable[[list[int]], object]) -> bytes | None:
        """The right bytes, or None if the bucket holds wrong ones. Else it raises StorageError."""
        try:
            return self._read(wanted, moved)
        except (MissingObjectError, PastEndError):
            require_unchanged(self._remote.store, self._split)
            raise

    def _read(self, wanted: Wanted, moved: Callable[[list[int]], object]) -> bytes | None:
        store, replies = self._remote.store, list[bytes | None]()
        for attempt in attempts(store):
            offsets = None
            if attempt == 2:
                require_unchanged(store, self._split)
            if attempt >= 2 or wanted.file in self._places:
                offsets = self._offsets(wanted)
            offset = offsets[wanted.record or 0] if offsets else wanted.offset
            data = self._reply(wanted, offset, attempt)
            if data is not None and is_sound(data, wanted.length, wanted.checksum):
                if offsets and offset != wanted.offset:
                    moved(offsets)
                return data
            replies.append(data)
            is_steady = replies[-_SAME_REPLIES:] == [data] * _SAME_REPLIES
            if is_steady and data is not None and (offsets or wanted.shard is None):
                return None
        problem = "is cut short" if data is None else "keeps coming with wrong bytes"
        require_unchanged(store, self._split)
        raise StorageError(f"{store / wanted.file} {problem}. {UPLOAD_AGAIN}")

    def _reply(self, wanted: Wanted, offset: int, attempt: int) -> bytes | None:
        before = min(offset, attempt * _MORE_BEFORE)
        for after in attempt * _MORE_AFTER, 0:
            with suppress(PastEndError):
                end = offset + wanted.length + after
                data = self._remote.read_range(wanted.file, offset - before, end)
                return bytes(data[before : before + wanted.length])
        return None

    def _offsets(self, wanted: Wanted) -> list[int] | None:
        """Where the shard's B-tree has its records, if the tree and the shard's id read well."""
        name, shard, remote = wanted.file, wanted.shard, self._remote
        if shard is None:
            return None

        def read(length: int, offset: int) -> bytes:
            return bytes(remote.read_range(name, offset, offset + length))

        with suppress(ValueError, KeyError, PastEndError):
            if (places := self._places.pop(name, None)) is None:
                entry = remote.store.head(name)
                places = find_values_in(read, entry.size if entry else 0)
            stored = read(len(shard.id), places[fmt.SHARD_ID_KEY][0])
            if stored == shard.id.encode():
                offsets = [places[fmt.record_key(record)][0] for record in range(shard.records)]
                self._places[name] = places
                return offsets
            if (
                re.fullmatch(rb"[0-9a-f]+", stored)
                and stored == read(len(shard.id) + 1, places[fmt.SHARD_ID_KEY][0] - 1)[1:]
            ):
                raise replaced(remote.store, f"{name} is another pack's")
        return None
