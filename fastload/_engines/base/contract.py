"""What a loader asks of an engine, and what every engine promises. tests/contract/ checks it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch.utils.data import DataLoader

from fastload._device.placement import Placement
from fastload._epoch.index_stream import IndexStream
from fastload._epoch.tasks import TaskQueue
from fastload._stats.meter import Meter

if TYPE_CHECKING:  # It needs torchvision, which a spawned worker may not.
    from fastload._engines.base.pipeline import Pipeline

_SETTINGS = (
    *("dataset", "batch_sampler", "num_workers", "prefetch_factor", "pin_memory"),
    *("collate_fn", "worker_init_fn", "multiprocessing_context"),
)


@dataclass(frozen=True)
class Request:
    """A loader's settings, as they stand for one epoch."""

    # For DataLoader's own arguments, during `check` and `open`. It is a weak proxy, since a loader
    # may keep its own iterator. Its sampler and its generator belong to the `Order`.
    loader: DataLoader[Any]
    # Compiles the dataset, once. An engine that runs it as written need not.
    compile: Callable[[], "Pipeline"]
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
    # The loader's `exact`.
    is_exact: bool = False
    # In a worker, gathers why samples were skipped, for the training process to report.
    skipped: list[str] | None = None

    @property
    def pipeline(self) -> "Pipeline":
        """Its transforms may have compiled only in part. Raises Unsupported if there is none."""
        return self.compile()

    def recompiled(self) -> "Request":
        """For the dataset as it stands now."""
        from fastload._engines.base.pipeline import Pipeline

        return replace(self, compile=cache(partial(Pipeline.of, self.loader.dataset)))

    def detached(self) -> "Request":
        """With a copy of the loader's settings, for use after `open`."""
        loader: Any = SimpleNamespace(**{n: getattr(self.loader, n, None) for n in _SETTINGS})
        return replace(self, loader=loader)


@dataclass(frozen=True)
class Order:
    """Which samples an epoch holds, and what its random draws follow from."""

    # Each batch's indices, from the sampler.
    indices: IndexStream
    # The core's draws for a sample depend on this key and on the sample's position in the epoch.
    key: int
    # The same indices with their positions, for an engine that draws by them. Take from only one.
    tasks: TaskQueue
    # Torch's iterators draw their workers' base seed from this, in place of the loader's generator.
    worker_seeds: torch.Generator

    @classmethod
    def of(cls, indices: IndexStream) -> "Order":
        tasks = TaskQueue(indices, indices.first_position)
        return cls(indices, indices.record.seed.key(), tasks, indices.seed_source)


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

    def check(self, request: Request) -> str | None:
        """Raise Unsupported, with the reason, unless it can give DataLoader's batches.

        It loads no sample, runs none of the user's code and changes nothing. What it returns is a
        remark for `explain()`.
        """

    def open(self, request: Request, order: Order | None) -> Batches:
        """Start an epoch. An IterableDataset has no order."""
