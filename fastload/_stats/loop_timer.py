"""Times the user's loop, and the part of it that is spent waiting for data."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from fastload._stats.gpu_idle import GpuIdle
from fastload._stats.meter import Meter
from fastload._stats.profiler import Profile
from fastload._stats.report import STAGES, Stats


class LoopTimer:
    """One for each loader. The time between epochs is not the loop's, and is left out."""

    def __init__(self) -> None:
        self.gpu = GpuIdle()
        self._metered_before: Counter[str] = Counter()
        self._profile_before = Profile()
        # What no reset touches, for the warning about a slow loader.
        self.all_seconds = 0.0
        self._earlier_batches, self._earlier_wait = 0, 0.0
        self._zero(0.0)

    def __reduce__(self) -> tuple[type["LoopTimer"], tuple[()]]:
        return LoopTimer, ()

    def begin_lap(self, began: float, device: torch.device | None) -> "Lap":
        """Time an epoch whose iter() was called at `began` and is returning now."""
        self.gpu.watch(device)
        return Lap(self, began)

    def in_all(self) -> tuple[int, float, float]:
        """The batches, the seconds and the waiting so far, whatever has been reset."""
        return (
            self._earlier_batches + self.batches,
            self.all_seconds,
            self._earlier_wait + self.waited,
        )

    def report(self, meter: Meter, *, reset: bool) -> Stats:
        totals = Counter(meter.totals())
        metered = totals - self._metered_before
        whole_profile = meter.profile()
        profile = whole_profile.since(self._profile_before)
        self.waited += self.gpu.collect()
        waited = min(self.waited, self.seconds)
        ring_bytes, ring_bytes_in_use = meter.ring_usage()
        stats = Stats(
            engine=meter.engine,
            workers=int(meter.workers),
            batches=self.batches,
            samples=self.samples,
            seconds=self.seconds,
            samples_per_second=self.samples / self.seconds if self.seconds else 0.0,
            wait_seconds=waited,
            wait_fraction=waited / self.seconds if self.seconds else 0.0,
            **{f"{stage}_seconds": float(metered[stage]) for stage in STAGES},
            bytes_read=int(metered["bytes_read"]),
            ring_bytes=ring_bytes,
            ring_bytes_in_use=ring_bytes_in_use,
            skipped=int(metered["skipped"]),
            bytes_fetched=int(metered["bytes_fetched"]),
            cache_hits=int(metered["cache_hits"]),
            cache_misses=int(metered["cache_misses"]),
            network_wait_seconds=float(metered["network_wait"]),
            python_time=profile.python_time(),
            early_pixels=profile.early_pixels(),
        )
        if reset:
            self._metered_before, self._profile_before = totals, whole_profile
            self._earlier_batches, _, self._earlier_wait = self.in_all()
            self.gpu.forget()
            self._zero(time.perf_counter())
        return stats

    def _zero(self, now: float) -> None:
        self.zeroed_at = now
        self.batches = self.samples = 0
        self.seconds = self.waited = 0.0


class Lap:
    """One epoch. `ask` and `answer` bracket each next()."""

    def __init__(self, timer: LoopTimer, began: float) -> None:
        self._timer = timer
        self._counted_to = self._asked = time.perf_counter()
        self._mark: torch.cuda.Event | None = None
        self._finished = False
        timer.seconds += self._counted_to - began
        timer.all_seconds += self._counted_to - began
        if timer.gpu.is_dry():
            timer.waited += self._counted_to - began

    def ask(self) -> None:
        self._asked = time.perf_counter()
        self._mark = self._timer.gpu.mark()

    def answer(self, samples: int | None) -> None:
        """`samples` is None if no batch came."""
        timer, now = self._timer, time.perf_counter()
        if self._counted_to < math.inf:
            timer.seconds += now - max(self._counted_to, timer.zeroed_at)
            timer.all_seconds += now - self._counted_to
            timer.waited += now - self._asked if self._mark is None else timer.gpu.since(self._mark)
            self._counted_to = math.inf if self._finished else now
        if samples is not None:
            timer.batches += 1
            timer.samples += samples

    def finish(self) -> None:
        """The coming answer is the epoch's end, after which no time counts."""
        self._finished = True


def samples_in(batch: Any, batch_size: int | None) -> int:
    """The size of a batch from an IterableDataset, going by its first tensor."""
    if batch_size is None:
        return 1
    while isinstance(batch, list | tuple | Mapping) and len(batch):
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    is_stacked = isinstance(batch, torch.Tensor) and batch.dim() > 0
    return min(batch.size(0), batch_size) if is_stacked else batch_size
