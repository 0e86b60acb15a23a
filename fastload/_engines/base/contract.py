"""What a loader asks of an engine for one epoch, beyond DataLoader's own arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastload._device.placement import Placement
from fastload._engines.base.pipeline import Pipeline
from fastload._stats.meter import Meter


@dataclass(frozen=True)
class Request:
    # The compiled dataset, where it was recognised. Its transforms may have compiled only in part.
    pipeline: Pipeline | None
    threads: int
    batches_ahead: int
    # Stands for `pin_memory`: false if nothing can be pinned, and true if `device` is a GPU.
    pinned: bool
    timeout: float
    skips_errors: bool
    placement: Placement
    meter: Meter
    # `threads` is then the most to use, and fewer will do while they keep the consumer fed.
    adapts_threads: bool = False
    # The loader's `collate_fn`, unless that is the default.
    custom_collate: Callable[[Any], Any] | None = None
