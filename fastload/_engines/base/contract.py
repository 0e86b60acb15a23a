"""What a loader asks of an engine, and what every engine promises. tests/contract/ checks it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader

from fastload._device.placement import Placement
from fastload._engines.base.pipeline import Pipeline
from fastload._epoch.index_stream import IndexStream
from fastload._stats.meter import Meter


@dataclass(frozen=True)
class Request:
    """A loader's settings, as they stand for one epoch."""

    # For DataLoader's own arguments, during `check` and `open`. It is a weak proxy, since a loader
    # may keep its own iterator. Its sampler and its generator belong to the `Order`.
    loader: DataLoader[Any]
    # Compiles the dataset, once. An engine that runs it as written need not.
    compile: Callable[[], Pipeline]
    placement: Placement
    meter: Meter
    # Whether the user named the engine. It then serves even where another would be faster.
    is_named: bool
    skips_errors: bool
    timeout: float
    # The loader's `collate_fn`, unless that is the default.
    custom_collate: Callable[[Any], Any] | None
    threads: int
    # `threads` is then the most to use, and fewer will do while they keep the consumer fed.
    adapts_threads: bool
    # Stands for `pin_memory`: false if nothing can be pinned, and true if `device` is a GPU.
    pinned: bool = False

    @property
    def pipeline(self) -> Pipeline:
        """Its transforms may have compiled only in part. Raises Unsupported if there is none."""
        return self.compile()


@dataclass(frozen=True)
class Order:
    """Which samples an epoch holds, and what its random draws follow from."""

    # Each batch's indices, from the sampler.
    indices: IndexStream
    # The core's draws for a sample depend on this key and on the sample's position in the epoch.
    key: int
    # The position of the first sample, which is not 0 in a resumed epoch.
    first_position: int
    # Torch's iterators draw their workers' base seed from this, in place of the loader's generator.
    worker_seeds: torch.Generator

    @classmethod
    def of(cls, indices: IndexStream) -> "Order":
        return cls(indices, indices.record.seed.key(), indices.first_position, indices.seed_source)


class Batches(Protocol):
    """One epoch. Dropping it closes it."""

    def __len__(self) -> int: ...

    def __next__(self) -> Any:
        """Use up one batch: return it, or raise its error.

        A batch has DataLoader's structure, is placed as requested, and never changes while held.
        `StillDue` and `EpochFailed` use up none. Ctrl-C is postponed during the call, so waits and
        the user's code belong in `interrupts.allowed`, and must lose nothing when cut short.
        """

    def close(self) -> None: ...


class Engine(Protocol):
    """One for each loader. It may keep buffers and workers between epochs.

    It reports only through the request's meter, and handles bad samples only through `repair`.
    """

    def check(self, request: Request) -> None:
        """Raise Unsupported, with the reason, unless it can give DataLoader's batches.

        It loads no sample and changes nothing.
        """

    def open(self, request: Request, order: Order | None) -> Batches:
        """Start an epoch. An IterableDataset has no order."""
