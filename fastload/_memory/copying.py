"""Copies large blocks on several threads: one thread reaches a fraction of the memory's speed."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from fastload._platform.shared_memory import HUGE_PAGE, round_up

_MOST_THREADS = 16
_LEAST_BYTES_A_THREAD = 8 << 20


class Copier:
    """Its threads start with the first large block."""

    def __init__(self, cores: int) -> None:
        self._threads = min(cores, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, "fastload-copy")

    def in_parts(self, work: Callable[[int, int], object], start: int, stop: int) -> None:
        """Call `work(start, stop)` on parts of a range of bytes, side by side."""
        threads = max(1, min(self._threads, (stop - start) // _LEAST_BYTES_A_THREAD))
        step = round_up(-(-(stop - start) // threads), HUGE_PAGE)
        cuts = range(round_up(start, HUGE_PAGE) + step, stop, step)
        first, *others = zip([start, *cuts], [*cuts, stop], strict=True)
        started = [self._pool.submit(work, *part) for part in others]
        try:
            work(*first)
        finally:
            for part in started:
                part.result()

    def gather(self, target: int, sources: Sequence[int], size: int) -> None:
        """Copy `size` bytes from each address in `sources`, end to end, to `target`."""

        def copy(start: int, stop: int) -> None:
            while start < stop:
                source, within = divmod(start, size)
                count = min(size - within, stop - start)
                ctypes.memmove(target + start, sources[source] + within, count)
                start += count

        self.in_parts(copy, 0, size * len(sources))
