"""Running totals of what an engine did."""

import threading
from collections import Counter


class Meter:
    """Engines add to it once a batch, from any thread.

    Totals: `read`, `decode`, `transform` and `copy` in seconds, summed over threads or workers;
    `bytes_read`; and `skipped`, in samples.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        # The engine's batch buffers now: all of them, and those being filled, waiting or held.
        self.ring_bytes = 0
        self.ring_bytes_in_use = 0

    def __reduce__(self) -> tuple[type["Meter"], tuple[()]]:
        return Meter, ()

    def add(self, **amounts: float) -> None:
        with self._lock:
            self._totals.update(amounts)

    def totals(self) -> dict[str, float]:
        with self._lock:
            return dict(self._totals)
