"""Splits the time that Python code takes over a batch into the stages that `stats()` shows."""

import math
import os
import time

# Below this, asking the kernel where the time went would cost over 1% of it.
_WORTH_ASKING = 0.003
_SCHEDULER_STATISTICS = "/proc/thread-self/schedstat"


class StageTimer:
    """Sums seconds until they are taken. Threads that share an iterator blur the sums, no more."""

    def __init__(self) -> None:
        self._read = self._transform = self._copy = 0.0
        self._began = self._fetched = 0.0
        # So that the first batch is looked into, and reported.
        self._last_fetch, self._taken = math.inf, -math.inf
        self._before: tuple[float, float] | None = None

    def start(self) -> None:
        self._before = _running_and_queued() if self._last_fetch > _WORTH_ASKING else None
        self._began = time.perf_counter()

    def samples_fetched(self) -> None:
        self._fetched = time.perf_counter()
        self._last_fetch = elapsed = self._fetched - self._began
        if (before := self._before) is None:
            self._transform += elapsed
            return
        now = _running_and_queued()
        running, queued = max(0.0, now[0] - before[0]), max(0.0, now[1] - before[1])
        self._transform += running
        self._read += max(0.0, elapsed - running - queued)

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


def _running_and_queued() -> tuple[float, float]:
    """The seconds that this thread has spent on a CPU, and waiting for one."""
    try:
        descriptor = os.open(_SCHEDULER_STATISTICS, os.O_RDONLY)
    except OSError:
        return time.thread_time(), 0.0
    try:
        return time.thread_time(), int(os.read(descriptor, 128).split()[1]) / 1e9
    finally:
        os.close(descriptor)
