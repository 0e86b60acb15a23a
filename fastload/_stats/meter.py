"""Running totals of what an engine did."""

import os
import threading
from collections import Counter

_lock = threading.Lock()


def _renew_lock() -> None:
    """A forked child may have copied the lock while another thread held it."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Meter:
    """Engines add to it once a batch, from any thread.

    Totals: `read`, `decode`, `transform` and `copy` in seconds, summed over threads or workers;
    `bytes_read`; and `skipped`, in samples.
    """

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        # The engine's batch buffers now: all of them, and those being filled, waiting or held.
        self.ring_bytes = 0
        self.ring_bytes_in_use = 0
        # The threads or processes at work now, for an engine that varies them.
        self.workers: int | None = None

    def __reduce__(self) -> tuple[type["Meter"], tuple[()]]:
        return Meter, ()

    def add(self, **amounts: float) -> None:
        with _lock:
            self._totals.update(amounts)

    def totals(self) -> dict[str, float]:
        with _lock:
            return dict(self._totals)
