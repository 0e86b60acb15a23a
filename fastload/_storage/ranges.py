"""The ranges of a bucket's objects that are wanted, and the requests that will fetch them."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core

RANGE = np.dtype(
    [
        ("key", np.int64),  # In the cache.
        ("file", np.int64),
        ("offset", np.int64),
        ("length", np.int64),
        ("checksum", np.int64),  # Or UNCHECKED.
    ]
)
UNCHECKED = -1

_LONGEST_GAP = 256 << 10
# Besides `Ranges.padding`, this share of unwanted bytes may be fetched to save requests.
_WASTE = 0.02


class Ranges(NamedTuple):
    """One `RANGE` for each of them. A row's `file` is a position in `files`."""

    files: Sequence[str]
    rows: NDArray[np.void]
    # Given the number of a row that could not be fetched, it returns its bytes or says why not.
    recover: Callable[[int], bytes]
    # The bytes between ranges that may be fetched too, for each byte within them.
    padding: float = 0.0


class Span(NamedTuple):
    """One request, and the numbers of the rows that lie within it."""

    file: int
    start: int
    end: int
    members: NDArray[np.intp]


def first_key(*identity: object) -> int:
    """Where the keys of some content begin. Copies of it, at any URL, get the same."""
    digest = hashlib.blake2b(ascii(identity).encode(), digest_size=8).digest()
    return 1 + (int.from_bytes(digest, "little") >> 2)


def is_sound(data: bytes | memoryview, length: int, checksum: int) -> bool:
    return len(data) == length and (checksum == UNCHECKED or _core.crc32c(data) == checksum)


def spans_of(ranges: Ranges, chosen: NDArray[np.intp], most_bytes: int) -> list[Span]:
    """Join neighbours into requests of about `most_bytes` at most, across the smallest gaps."""
    rows = ranges.rows[chosen]
    order = np.lexsort((rows["offset"], rows["file"]))
    rows, chosen = rows[order], chosen[order]
    starts, ends = rows["offset"], rows["offset"] + rows["length"]
    gaps = np.maximum(starts[1:] - ends[:-1], 0)
    gaps[np.diff(rows["file"]) != 0] = _LONGEST_GAP + 1
    allowed = (ranges.padding + _WASTE) * rows["length"].sum()
    smallest = gaps.argsort()
    is_joined = np.zeros(len(rows), bool)
    is_joined[1 + smallest] = (gaps[smallest].cumsum() <= allowed) & (
        gaps[smallest] <= _LONGEST_GAP
    )
    run_starts = starts[~is_joined][(~is_joined).cumsum() - 1]
    is_joined[1:] &= np.diff((starts - run_starts) // most_bytes) == 0
    firsts = np.flatnonzero(~is_joined)
    columns = rows["file"][firsts], starts[firsts], np.maximum.reduceat(ends, firsts)
    return list(map(Span, *(each.tolist() for each in columns), np.split(chosen, firsts[1:])))
