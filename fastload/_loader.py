"""FastLoader: DataLoader's interface in front of the engines."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from fastload._cores import core_share
from fastload._engines import native
from fastload._engines.epoch import Epoch, EpochSeed
from fastload._engines.prefetch import PrefetchIterator
from fastload._memory.buffers import BufferRing
from fastload._memory.pinning import can_pin
from fastload._plan import Plan, make_plan
from fastload._torch_private import stock_iterator

T_co = TypeVar("T_co", covariant=True)


class _AutoWorkers(int):
    """`num_workers="auto"` as the number that other libraries expect to find in the attribute."""


class FastLoader(DataLoader[T_co]):
    """A DataLoader that runs the dataset and its transforms in native code where it can.

    Every DataLoader argument keeps its position, default and meaning. On the native engine
    `num_workers` counts threads, and 0 or "auto" lets the loader choose.

    Args:
        engine: "auto" picks the fastest engine that gives DataLoader's results. "native",
            "workers" or "inline" insists on one, with an error if it cannot serve.
    """

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        engine: str = "auto",
    ) -> None:
        if isinstance(num_workers, str):
            if num_workers != "auto":
                raise ValueError(f"num_workers must be a number or 'auto', not {num_workers!r}")
            num_workers = _AutoWorkers(core_share())
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.engine = engine
        self._ring = BufferRing()
        self._last_seed: EpochSeed | None = None
        if engine != "auto":
            self.explain()  # An engine that cannot serve should fail here, not an hour later.

    def explain(self) -> Plan:
        """The engine that the next epoch will use, and why. Print it, or read its fields."""
        return make_plan(self, self.engine)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Planned each time, since people change transforms and samples between epochs.
        plan = self.explain()
        if plan.engine != "native" or plan._pipeline is None:
            return stock_iterator(self)
        epoch = Epoch(self, self._last_seed)
        self._last_seed = epoch.seed
        settings = native.Settings(
            threads=self.num_workers or core_share(),
            batches_ahead=max(2, self.prefetch_factor or 0),
            pinned=self.pin_memory and can_pin(),
            timeout=self.timeout,
        )
        engine = native.NativeEngine(plan._pipeline, settings, self._ring, epoch.seed.key())
        return PrefetchIterator(self, epoch, engine)
