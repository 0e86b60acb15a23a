"""FastLoader: DataLoader's interface in front of the engines."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate

from fastload._device.pinning import can_pin
from fastload._device.placement import Placement
from fastload._device.transfer import placed
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Engine, PrefetchIterator
from fastload._engines.gpu.checks import DECODERS, check_machine
from fastload._engines.native.engine import NativeEngine
from fastload._engines.python import inline
from fastload._engines.python.workers.engine import WorkersEngine
from fastload._epoch import handover
from fastload._epoch.index_stream import Feed
from fastload._epoch.progress import Progress
from fastload._epoch.tasks import Epoch
from fastload._loader.iterator import Delivery, Opened
from fastload._loader.plan import Plan, make_plan
from fastload._memory.buffers import BufferRing
from fastload._platform.cores import core_share
from fastload._stats.loop_timer import LoopTimer
from fastload._stats.meter import Meter
from fastload._stats.report import Stats
from fastload._torch_private import index_sampler

T_co = TypeVar("T_co", covariant=True)


class _AutoWorkers(int):
    """`num_workers="auto"` as the number that other libraries expect to find in the attribute."""


class FastLoader(DataLoader[T_co]):
    """A DataLoader that runs the dataset and its transforms in native code where it can.

    Every DataLoader argument keeps its position, default and meaning. On the native engine
    `num_workers` counts threads, and 0 or "auto" lets the loader choose.

    Args:
        device: Batches arrive there, ready on the current stream.
        dtype: Floating-point tensors of two or more dimensions arrive as this type.
        memory_format: For example `torch.channels_last`, for the tensors that it fits.
        decode: "dali" or "nvjpeg" decodes on the GPU. Neither is ever chosen for you.
        on_error: "skip" replaces a bad sample with another from its batch, and warns.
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
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        decode: Literal["cpu", "dali", "nvjpeg"] = "cpu",
        on_error: Literal["raise", "skip"] = "raise",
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
        self.device = device
        self.dtype = dtype
        self.memory_format = memory_format
        self.decode = decode
        self.on_error = on_error
        self.engine = engine
        self._ring = BufferRing()
        self._workers_engine = WorkersEngine()
        self._meter = Meter()
        self._stopwatch = LoopTimer()
        self._progress = Progress()
        # What cannot work should fail here, not an hour later.
        if engine != "auto" or decode != "cpu":
            self.explain()
        self._check_keywords()

    def explain(self) -> Plan:
        """The engine that the next epoch will use, and why. Print it, or read its fields."""
        return make_plan(self, self.engine, self.decode)

    def stats(self, *, reset: bool = False) -> Stats:
        """Where the time has gone. Print it, read its fields, or log `dict(loader.stats())`.

        It covers every epoch so far, or those since the last call with `reset=True`.
        """
        if self._stopwatch.engine == "native":
            self._meter.ring_bytes, self._meter.ring_bytes_in_use = self._ring.usage()
        return self._stopwatch.report(self._meter, reset=reset)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as a few kilobytes of plain values."""
        return self._progress.save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from a saved place.

        That `iter()` also puts the generators that the order depends on, which may include torch's
        global one, back as they stood at the save.
        """
        self._progress.load(self, state_dict)

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves persistent workers to the original."""
        return vars(self) | {"_iterator": None}

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return Delivery(self._open, self._progress, self._stopwatch)

    @property
    def _index_sampler(self) -> Any:
        return handover.sampler_for(self, super()._index_sampler)

    @property
    def generator(self) -> torch.Generator | None:
        return handover.generator_for(self, vars(self)["generator"])

    @generator.setter
    def generator(self, generator: torch.Generator | None) -> None:
        vars(self)["generator"] = generator

    def _open(self) -> Opened:
        # Planned each time, since people change transforms and samples between epochs.
        plan = self.explain()
        placement = self._check_keywords().fixed()
        request = Request(
            pipeline=plan._pipeline,
            threads=self.num_workers or core_share(),
            batches_ahead=max(2, self.prefetch_factor or 0),
            pinned=placement.on_gpu or (self.pin_memory and can_pin()),
            timeout=self.timeout,
            skips_errors=self.on_error == "skip",
            placement=placement,
            meter=self._meter,
            adapts_threads=self.num_workers == 0 or isinstance(self.num_workers, _AutoWorkers),
            custom_collate=None if self.collate_fn is default_collate else self.collate_fn,
        )
        self._meter.workers = None
        self._stopwatch.note_engine(plan.engine, self.num_workers)
        with self._progress.opening(self, plan.engine) as feed, placement.guard():
            batches = self._open_epoch(plan.engine, request, feed)
            batches = batches if plan.engine in DECODERS else placed(batches, placement)
        return Opened(batches, feed, plan.engine, placement.device, self.batch_size)

    def _check_keywords(self) -> Placement:
        if self.on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        device = self.device
        for decoder in {self.decode, self.engine} & set(DECODERS):
            check_machine(decoder, device)
            device = "cuda" if device is None else device
        return Placement.of(device, self.dtype, self.memory_format)

    def _open_epoch(self, engine: str, request: Request, feed: Feed | None) -> Iterator[Any]:
        if engine == "workers":
            return self._workers_engine.open_epoch(self, request)
        if engine == "inline":
            return inline.open_epoch(self, request)
        assert feed is not None
        epoch = Epoch(index_sampler(self), feed.first_position)
        key = feed.ledger.seed.key()
        return PrefetchIterator(self, epoch, self._decoding_engine(engine, request, key))

    def _decoding_engine(self, engine: str, request: Request, key: int) -> Engine:
        if engine == "native":
            return NativeEngine(request, self._ring, key)
        # Imported only now, since each needs an optional package.
        opened: Engine = import_module(f"fastload._engines.gpu.{engine}").open_engine(request, key)
        return opened
