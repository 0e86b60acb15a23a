"""A hash table in a file, from one 64-bit number to another. A full bucket forgets an entry.

Consecutive keys lie in consecutive buckets, so a run of records costs one read. It is read and
written, never mapped: a mapped file raises SIGBUS once its disk is full.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from fastload._platform.files import read_at, write_at

Numbers = NDArray[np.int64]

ABSENT = -1
_WAYS = 4
_BUCKET = struct.Struct(f"<{2 * _WAYS}q")  # The keys, then their values.
BUCKET_BYTES = _BUCKET.size
# Buckets this close are read in one call.
_LONGEST_GAP = 16
_BUCKETS_AT_ONCE = 1 << 16


class CacheTable:
    """Keys are above 0. Writers must exclude each other."""

    def __init__(self, fd: int, start: int, buckets: int) -> None:
        self._fd, self._start, self._buckets = fd, start, buckets

    @property
    def end(self) -> int:
        """The size that the file may reach."""
        return self._start + self._buckets * BUCKET_BYTES

    def get_one(self, key: int) -> int:
        bucket = _BUCKET.unpack(self._read(key % self._buckets, 1))
        return int(bucket[_WAYS + bucket.index(key)]) if key in bucket[:_WAYS] else ABSENT

    def get(self, keys: Numbers) -> Numbers:
        buckets, rows, _ = self._load(keys)
        matches = buckets[rows, 0] == keys[:, None]
        return np.where(matches.any(1), buckets[rows, 1, matches.argmax(1)], ABSENT)

    def set(self, keys: Numbers, values: Numbers, worth: Callable[[Numbers], Numbers]) -> None:
        """A new key takes the place of the entry whose value has the least `worth`."""
        buckets, rows, runs = self._load(keys)
        left = np.arange(len(keys))
        while len(left):  # One key for each bucket in a round.
            own, firsts = np.unique(rows[left], return_index=True)
            chosen, left = left[firsts], np.delete(left, firsts)
            worths = np.where(buckets[own, 0] == 0, -1, worth(buckets[own, 1]))
            ways = np.where(buckets[own, 0] == keys[chosen, None], -2, worths).argmin(1)
            buckets[own, 0, ways], buckets[own, 1, ways] = keys[chosen], values[chosen]
        data, at = buckets.data.cast("B"), 0
        for first, count in runs:
            size = count * BUCKET_BYTES
            write_at(self._fd, data[at : at + size], self._start + first * BUCKET_BYTES)
            at += size

    def entries(self) -> Iterator[tuple[Numbers, Numbers]]:
        """All keys and their values, some at a time."""
        for first in range(0, self._buckets, _BUCKETS_AT_ONCE):
            data = self._read(first, min(_BUCKETS_AT_ONCE, self._buckets - first))
            buckets = np.frombuffer(data, "<i8").reshape(-1, 2, _WAYS)
            is_used = buckets[:, 0] > 0
            yield buckets[:, 0][is_used], buckets[:, 1][is_used]

    def _load(self, keys: Numbers) -> tuple[Numbers, Numbers, list[tuple[int, int]]]:
        """The buckets that were read, each key's row among them, and their runs in the file."""
        numbers = keys % self._buckets
        wanted = np.sort(numbers)
        is_first = np.diff(wanted, prepend=-2 * _LONGEST_GAP) > _LONGEST_GAP
        firsts = wanted[is_first]
        counts = wanted[np.roll(is_first, -1)] + 1 - firsts
        runs = list(zip(firsts.tolist(), counts.tolist(), strict=True))
        data = bytearray().join([self._read(*run) for run in runs])
        run = firsts.searchsorted(numbers, "right") - 1
        rows = (counts.cumsum() - counts - firsts)[run] + numbers
        return np.frombuffer(data, "<i8").reshape(-1, 2, _WAYS), rows, runs

    def _read(self, first: int, count: int) -> bytes:
        size = count * BUCKET_BYTES
        return read_at(self._fd, size, self._start + first * BUCKET_BYTES).ljust(size, b"\0")
