"""Running totals of what an engine did."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from fastload._platform.forks import in_forked_children
from fastload._stats.profiler import Profile, Profiler

_lock = threading.Lock()


def _renew_lock() -> None:
    """A forked child may have copied the lock while another thread held it."""
    global _lock
    _lock = threading.Lock()


in_forked_children(_renew_lock)


class Meter:
    """Engines add to it once a batch, from any thread.

    Totals: `read`, `decode`, `transform` and `copy` in seconds, summed over threads or workers;
    `bytes_read`; and `skipped`, in samples. For object storage: `bytes_fetched`; `cache_hits` and
    `cache_misses`, in samples; and `network_wait`, in seconds. `python` is the part of the stages'
    seconds that the core had no hand in.
    """

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        # Each gives up the totals of some work that no engine sees, such as fetching ahead.
        self.others: list[Callable[[], Mapping[str, float]]] = []
        self.profiler, self._profile = Profiler(), Profile()
        self.begin_epoch(None, 0)

    def begin_epoch(self, engine: str | None, workers: int) -> None:
        self.engine = engine
        if engine is not None:
            self.profiler.begin_epoch()
        # The threads or processes at work now. An engine that varies them keeps it current.
        self.workers = workers
        # Gives the bytes of the engine's batch buffers: all, and those being filled or held.
        self.ring_usage: Callable[[], tuple[int, int]] = lambda: (0, 0)

    def __reduce__(self) -> tuple[type["Meter"], tuple[()]]:
        return Meter, ()

    def add(self, **amounts: Any) -> None:
        """Besides numbers it takes `profile`, from a sampled batch."""
        with _lock:
            if profile := amounts.pop("profile", None):
                self._profile.add(profile)
                self.profiler.follow(profile)
            self._totals.update(amounts)

    def take(self) -> dict[str, Any]:
        """The totals, which then begin again from nothing."""
        with _lock:
            totals, self._totals = self._totals, Counter()
            if not self._profile.batches:
                return dict(totals)
            profile, self._profile = self._profile, Profile()
        return {**totals, "profile": profile}

    def profile(self) -> Profile:
        """A copy of all that sampling has found."""
        with _lock:
            (copy := Profile()).add(self._profile)
        return copy

    def totals(self) -> dict[str, float]:
        for take in self.others:
            self.add(**take())
        with _lock:
            return dict(self._totals)
