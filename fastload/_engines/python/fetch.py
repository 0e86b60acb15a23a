"""Gets one batch's samples from a dataset, for the engines that run it in Python.

A spawned worker imports this module, so all that needs torchvision is imported where it is used.
"""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import repeat
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

from fastload._engines.base.arrival import Arrival, is_remote, network_totals
from fastload._engines.base.contract import Request
from fastload._engines.python.libraries import is_deferral_due, may_be_known
from fastload._errors import naming
from fastload._platform import interrupts
from fastload._stats.profiler import Profiler, Sampling
from fastload._stats.stage_timer import StageTimer
from fastload._storage.errors import storage_fault_in

if TYPE_CHECKING:
    from fastload._lazy import Deferral
    from fastload._sources import Node, Source

_UNINTERRUPTED = nullcontext()


@dataclass(frozen=True)
class FetchOptions:
    """The part of a request that a worker needs."""

    defers_pixels: bool
    skips_errors: bool
    profiler: Profiler

    @classmethod
    def of(cls, request: Request) -> "FetchOptions":
        # An engine that the user has named runs everything as written.
        return cls(not request.is_named, request.skips_errors, request.meter.profiler)


class _Failure(NamedTuple):
    sample: str
    error: Exception


class Samples:
    """Takes over one of torch's fetchers, to name, skip and time its samples."""

    def __init__(self, fetcher: Any, options: FetchOptions) -> None:
        self.collate: Callable[[Any], Any] = fetcher.collate_fn
        self.allocate: Callable[[int], Any] | None = None
        self.timer, self._profiler = StageTimer(), options.profiler
        # Why each of the latest batch's samples was skipped.
        self.skipped: list[str] = []
        self.is_stream = hasattr(fetcher, "dataset_iter")
        fetcher.collate_fn = lambda samples: samples
        self._fetcher, self._dataset = fetcher, fetcher.dataset
        self._skips = options.skips_errors and fetcher.auto_collation
        self._deferral: Deferral | None = None
        self._may_defer = options.defers_pixels
        root = _recognised(self._dataset)
        self._has_known_files = root is not None
        self._is_remote = root is not None and is_remote(root)
        self._network_wait = 0.0
        self._own_stream = getattr(fetcher, "dataset_iter", None)
        if self.is_stream and self._skips:
            fetcher.dataset_iter = _Surviving(fetcher.dataset_iter)
        # What a stream has given towards the next batch.
        self._taken: list[Any] = []
        self._has_ended = False

    def load(self, indices: Any, interruptible: Any = _UNINTERRUPTED) -> Any:
        """The collated batch. Call `totals` when it has been passed on.

        The user's code runs within `interruptible`.
        """
        if self._may_defer and self._deferral is None and is_deferral_due():
            from fastload._lazy import Deferral

            self._deferral = Deferral()
        with self._profiler.sampling() as sampling:
            return self._load(indices, interruptible, sampling)

    def _load(self, indices: Any, interruptible: Any, sampling: Sampling | None) -> Any:
        note_early = sampling.note_early if sampling else None
        self.timer.start()
        self.skipped = []
        fetch = self._deferral.begin(self.allocate, note_early) if self._deferral else None
        try:
            with interruptible:
                samples = self._samples(indices)
                if fetch:
                    fetch.make_tensors_real()
                self.timer.samples_fetched()
                batch = self.collate(samples)
                # Images that only the samples hold need never be made.
                del samples
                return batch
        finally:
            if fetch and self._deferral:
                self._deferral.end(fetch)

    def totals(self) -> dict[str, Any] | None:
        """For the meter, once enough has gathered. Only what the core decodes counts as bytes."""
        on_network = self._network_wait
        network, self._network_wait = network_totals(self._network_wait), 0.0
        profile = self._profiler.take()
        if not self.timer.stop() and not network and not profile:
            return None
        stages = self.timer.take()
        totals: dict[str, Any] = stages | {"bytes_read": 0, "profile": profile} | network
        totals["python"] = max(0.0, sum(stages.values()) - on_network)
        if self._deferral:
            totals["bytes_read"], decoding, in_core = self._deferral.take_totals()
            totals["python"] -= min(in_core, totals["python"])
            totals["decode"] = min(decoding, totals["transform"])
            totals["transform"] -= totals["decode"]
        return totals

    def _samples(self, indices: Any) -> Any:
        if self.is_stream:
            return self._from_stream(indices)
        if self._has_known_files or self._skips:
            return self._by_index(indices)
        return self._fetcher.fetch(indices)

    def _by_index(self, indices: Any) -> Any:
        if not self._fetcher.auto_collation:
            return self._sample(indices)
        if in_bulk := self._bulk_loader():
            try:
                return in_bulk(indices)
            except Exception as error:
                if storage_fault_in(error):
                    raise
        if self._is_remote and (root := _recognised(self._dataset)):
            arrival = Arrival(root, indices, for_core=False)
            self._network_wait += arrival.wait()
            with arrival.loading():
                return self._mended([self._sample(index) for index in indices])
        return self._mended([self._sample(index) for index in indices])

    def _bulk_loader(self) -> Any:
        return None if self._has_known_files else getattr(self._dataset, "__getitems__", None)

    def _sample(self, index: Any) -> Any:
        """What the dataset gives, except that an error names the file."""
        try:
            in_bulk = self._bulk_loader()
            return _only(in_bulk([index])) if in_bulk else self._dataset[index]
        except Exception as error:
            if storage_fault_in(error):
                raise
            # Looked up afresh, since the dataset may have changed during the epoch.
            found = _find(_recognised(self._dataset), index)
            named = naming(found[0].describe(found[1]), error) if found else error
            if self._skips:
                return _Failure(f"index {index!r}", named)
            raise named  # noqa: B904 (`naming` sets the cause)

    def _from_stream(self, indices: Any) -> Any:
        """As torch's fetcher, except that samples taken before a Ctrl-C stay for the next try."""
        fetcher = self._fetcher
        count, before = len(indices) if fetcher.auto_collation else 1, len(self._taken)
        try:
            if not self._has_ended:
                # Only next(): many a stream rewinds when iter() is called on it again.
                self._taken.extend(map(next, repeat(fetcher.dataset_iter, count - before)))
        except Exception:
            self._taken = []
            raise
        except BaseException as interrupt:
            if _survives(self._own_stream, interrupt):
                interrupts.mark_retryable(interrupt)
            raise
        samples, self._taken = self._taken, []
        self._has_ended = len(samples) < count
        if not samples or (self._has_ended and fetcher.drop_last):
            raise StopIteration
        if not fetcher.auto_collation:
            return samples[0]
        return self._mended(samples) if self._skips else samples

    def _mended(self, samples: list[Any]) -> list[Any]:
        """Put the next good sample, cyclically, in the place of each failure."""
        failures = {at: each for at, each in enumerate(samples) if isinstance(each, _Failure)}
        if not failures:
            return samples
        from fastload._engines.base.repair import causes_of, next_good_places

        errors = {place: failure.error for place, failure in failures.items()}
        for place, good in next_good_places(len(samples), errors).items():
            samples[place] = samples[good]
        for failure, cause in zip(failures.values(), causes_of(errors), strict=True):
            self.skipped.append(f"{failure.sample}: {cause}")
        return samples


class _Surviving(Iterator[Any]):
    """An iterable dataset's samples, with a failure in the place of each error."""

    def __init__(self, samples: Iterator[Any]) -> None:
        self._samples = samples
        self._count = 0

    def __next__(self) -> Any:
        self._count += 1
        try:
            return next(self._samples)
        except Exception as error:
            # An error ends a generator, so going on would lose the rest of the data.
            if isinstance(error, StopIteration) or isinstance(self._samples, GeneratorType):
                raise
            if storage_fault_in(error):
                raise
            return _Failure(f"item {self._count - 1} of the stream", error)


def _survives(stream: Any, interrupt: BaseException) -> bool:
    """An interrupt ends a generator, and makes `map` and its kin pass over a sample."""
    frames = (frame for frame, _ in traceback.walk_tb(interrupt.__traceback__))
    in_generator = any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames)
    return inspect.isfunction(type(stream).__next__) and not in_generator


def _recognised(dataset: Any) -> "Node | None":
    try:
        if not may_be_known(dataset):
            return None
        from fastload._sources import recognise

        return recognise(dataset, any_loader=True)
    except Exception:  # Unsupported, or a subclass that lacks its base's attributes.
        return None


def _find(root: "Node | None", index: Any) -> "tuple[Source, int] | None":
    """None for an odd index, which the dataset will either understand or explain."""
    with suppress(Exception):
        if root is not None:
            ((source, numbers, _),) = root.shares([index])
            return source, int(numbers[0])
    return None


def _only(samples: Any) -> Any:
    if not isinstance(samples, list | tuple) or len(samples) != 1:
        raise TypeError("on_error='skip' needs __getitems__ to return a list of samples")
    return samples[0]
