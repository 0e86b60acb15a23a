"""Finds how much of each batch spare cores should decode, by timing the training loop.

Both decoders give the same bytes. The CPU's share leaves the GPU more time for the model, until the
cores fall behind or get in the loop's way.
"""

from collections.abc import Generator
from statistics import median

_SHARES = (0, 1 / 3, 2 / 3, 1)
# With fewer threads, no core is spare.
_FEWEST_THREADS = 6
# In batches: those already on their way when the share changes, those timed, and the wait before
# the next trial, which doubles each time.
_SETTLING, _TIMED, _FIRST_WAIT = 8, 16, 400
# Batches arrive in bursts of up to this many, so the time between two of them says little.
_BURST = 4
# A larger share must cut the time for a batch to this fraction.
_WORTHWHILE = 0.99
# A trial ends at this, and not at a tie: Huffman decoding takes the GPU nearly as long for a few
# files as for many, so a small share may gain nothing where a large one does.
_FALLING_BEHIND = 1.03

# Yields the share for a batch, and is sent the time at which the next one starts.
Shares = Generator[float, float, float]


def cpu_shares(threads: int) -> Shares:
    wait = _FIRST_WAIT
    while threads < _FEWEST_THREADS:
        yield 0
    while True:
        best, least_seconds = 0.0, float("inf")
        for share in _SHARES:
            seconds = yield from _seconds_a_batch(share)
            if seconds > _FALLING_BEHIND * least_seconds:
                break
            if seconds <= _WORTHWHILE * least_seconds:
                best, least_seconds = share, seconds
        for _ in range(wait):
            yield best
        wait *= 2


def _seconds_a_batch(share: float) -> Shares:
    """The median, which a pause for a checkpoint does not move."""
    times = []
    for _ in range(_SETTLING + _TIMED):
        times.append((yield share))
    timed = times[_SETTLING - 1 :]
    return median(last - first for first, last in zip(timed, timed[_BURST:], strict=False)) / _BURST
