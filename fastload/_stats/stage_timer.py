"""Splits the time that Python code takes over a batch into the stages that `stats()` shows."""

import math
import time

from fastload._platform.cores import running_and_queued

# Below this, asking the kernel where the time went would cost over 1% of it.
_WORTH_ASKING = 0.003
_LONGEST_TICK = 0.016


class StageTimer:
    """Sums seconds until they are taken. Threads that share an iterator blur the sums, no more."""

    def __init__(self) -> None:
        self._read = self._transform = self._copy = 0.0
        self._began = self._fetched = self._counted_early = 0.0
        # So that the first batch is looked into, and reported.
        self._last_fetch, self._taken = math.inf, -math.inf
        self._before: tuple[float, float] | None = None

    def start(self) -> None:
        self._before = running_and_queued() if self._last_fetch > _WORTH_ASKING else None
        self._began = time.perf_counter()

    def samples_fetched(self) -> None:
        self._fetched = time.perf_counter()
        self._last_fetch = elapsed = self._fetched - self._began
        if (before := self._before) is None:
            self._transform += elapsed
            return
        now = running_and_queued()
        running, queued = max(0.0, now[0] - before[0]), max(0.0, now[1] - before[1])
        self._transform += running
        # Windows counts CPU time in ticks of 16 ms, so what one batch has too much, others lack.
        waited = elapsed - running - queued - self._counted_early
        self._read += max(0.0, waited)
        self._counted_early = min(max(0.0, -waited), _LONGEST_TICK)

    def leave_out(self, seconds: float) -> None:
        """Do not count a wait since `samples_fetched` as copying."""
        self._fetched += seconds

    def stop(self) -> bool:
        """End the batch, and say whether enough has gathered to be worth taking."""
        now = time.perf_counter()
        self._copy += now - self._fetched
        return now - self._taken > _WORTH_ASKING

    def take(self) -> dict[str, float]:
        seconds = {"read": self._read, "transform": self._transform, "copy": self._copy}
        self._read = self._transform = self._copy = 0.0
        self._taken = time.perf_counter()
        return seconds
