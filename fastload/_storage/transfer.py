"""Fetches some ranges with many requests at once, checks them, and puts them in the cache."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload._platform.per_process import PerProcess
from fastload._storage.cache import Extent
from fastload._storage.errors import MissingObjectError, PastEndError
from fastload._storage.leases import RENEW_SECONDS
from fastload._storage.ranges import Ranges, is_sound, spans_of
from fastload._storage.remote import Remote
from fastload._storage.threads import NetworkThreads

_REQUEST_BYTES = 4 << 20
_REQUESTS_AT_ONCE = 64
# Fewer of the large ones fill the link as well, and their replies take less memory.
_LARGE_BYTES, _LARGE_AT_ONCE = 512 << 10, 16


class Lane:
    """Requests wait only for others in their lane."""

    def __init__(self, gather_seconds: float) -> None:
        # Replies that come within this time are entered in the cache's table together.
        self.gather_seconds = gather_seconds
        self.large = threading.Semaphore(_LARGE_AT_ONCE)
        self._buffers: list[memoryview] = []
        self._threads = weakref.WeakKeyDictionary[Remote, NetworkThreads]()

    def submit(self, remote: Remote, job: Callable[[], object]) -> None:
        """Each pack has its own threads, so that a server that is away holds up no other."""
        if remote not in self._threads:
            self._threads.setdefault(remote, NetworkThreads(_REQUESTS_AT_ONCE))
        self._threads[remote].submit(job)

    @contextmanager
    def buffer(self) -> Iterator[memoryview]:
        try:
            buffer = self._buffers.pop()
        except IndexError:  # A request's last range may reach past the usual size.
            buffer = np.empty(2 * _REQUEST_BYTES, np.uint8).data
        try:
            yield buffer
        finally:
            self._buffers.append(buffer)


# For what a batch is waiting for, and for what is fetched ahead.
URGENT, AHEAD = PerProcess(partial(Lane, 0.005)), PerProcess(partial(Lane, 0.04))


class _Reply(NamedTuple):
    number: int  # Of its span.
    is_sound: list[bool]  # For each of the span's members.
    error: Exception | None = None


class Transfer:
    """Make it with the cache locked, since it reserves space there."""

    def __init__(
        self, remote: Remote, ranges: Ranges, chosen: NDArray[np.intp], extent: Extent
    ) -> None:
        self._remote, self._ranges, self._extent = remote, ranges, extent
        self._cache = cache = remote.cache()
        self._spans = spans_of(ranges, chosen, min(_REQUEST_BYTES, extent.capacity // 16))
        # None if the cache has no room now.
        self.positions = cache.reserve(np.array([span.end - span.start for span in self._spans]))
        self._keys, self._lease = ranges.rows["key"][chosen], 0
        # An item for each turn that it has of its lane's `large`.
        self._turns: list[None] = []
        self._replies: SimpleQueue[_Reply] = SimpleQueue()
        self._has_ended = False

    def claim(self) -> None:
        """Have others wait for these ranges. Call it before `run`, with the cache still locked."""
        self._lease = self._cache.leases.take()
        self._cache.record(self._extent, self._keys, np.full(len(self._keys), self._lease))

    def run(
        self, lane: Lane, is_cancelled: Callable[[], bool], held: dict[int, memoryview] | None
    ) -> list[int]:
        """Returns the rows that came damaged or not at all. `held` gets the others' bytes."""
        failed: list[int] = []
        try:
            for number in range(len(self._spans)):
                lane.submit(self._remote, partial(self._fetch, number, lane, held))
            left = len(self._spans)
            while left and not is_cancelled():
                replies = self._take_replies(left, lane.gather_seconds)
                left -= len(replies)
                failed += self._enter(replies)
        finally:
            self._has_ended = True
            for _ in range(len(self._turns)):  # A stalled request must not keep its turn.
                self._end_turn(lane)
            with suppress(OSError):
                self._cache.leases.end(self._lease)
        return failed

    def _take_replies(self, most: int, gather_seconds: float) -> list[_Reply]:
        self._cache.leases.renew(self._lease)
        try:
            first = self._replies.get(timeout=RENEW_SECONDS)
        except Empty:
            return []
        if 1 + self._replies.qsize() < most:
            time.sleep(gather_seconds)
        return [first, *(self._replies.get() for _ in range(self._replies.qsize()))]

    def _enter(self, replies: list[_Reply]) -> list[int]:
        if not replies:
            return []
        for reply in replies:
            if reply.error is not None:
                raise reply.error
        spans = [self._spans[reply.number] for reply in replies]
        members = np.concatenate([span.members for span in spans])
        sound = np.concatenate([reply.is_sound for reply in replies])
        if self.positions is not None:
            shifts = self.positions[[reply.number for reply in replies]] - [s.start for s in spans]
            rows = self._ranges.rows[members]
            positions = rows["offset"] + shifts.repeat([len(span.members) for span in spans])
            self._cache.record(self._extent, rows["key"][sound], positions[sound])
        return list(members[~sound].tolist())

    def _fetch(self, number: int, lane: Lane, held: dict[int, memoryview] | None) -> None:
        span = self._spans[number]
        try:
            with ExitStack() as stack:
                spare = None
                if span.end - span.start > _LARGE_BYTES and not self._has_ended:
                    lane.large.acquire()
                    self._turns.append(None)
                    stack.callback(self._end_turn, lane)
                    spare = stack.enter_context(lane.buffer()) if held is None else None
                if not self._has_ended:
                    self._replies.put(_Reply(number, self._fetch_span(number, spare, held)))
        except (MissingObjectError, PastEndError):  # The pack may have been replaced.
            self._replies.put(_Reply(number, [False] * len(span.members)))
        except Exception as error:
            self._replies.put(_Reply(number, [], error))

    def _end_turn(self, lane: Lane) -> None:
        with suppress(IndexError):
            self._turns.pop()
            lane.large.release()

    def _fetch_span(
        self, number: int, spare: memoryview | None, held: dict[int, memoryview] | None
    ) -> list[bool]:
        span = self._spans[number]
        data = self._remote.read_range(self._ranges.files[span.file], span.start, span.end, spare)
        sound, rows = [], self._ranges.rows[span.members].tolist()
        for member, (_, _, offset, length, checksum) in zip(span.members, rows, strict=True):
            own = data[offset - span.start : offset - span.start + length]
            sound.append(is_sound(own, length, checksum))
            if held is not None and sound[-1]:
                held[int(member)] = own
        # Long after the transfer's end, its space may be somebody else's.
        if self.positions is not None and not self._has_ended:
            self._cache.write(self._extent, int(self.positions[number]), data)
        return sound
