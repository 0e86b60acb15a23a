"""Gets one batch's samples from a dataset, for the engines that run it in Python."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from fastload._engines.base.contract import Request
from fastload._engines.base.repair import causes_of, next_good_places
from fastload._engines.base.worker_init import workers_alter_data
from fastload._engines.python.leading_steps import Head
from fastload._errors import EpochFailed, Unsupported, naming
from fastload._platform import interrupts
from fastload._sources import Node, Source, recognise


@dataclass(frozen=True)
class FetchOptions:
    """The part of a request that a worker needs."""

    # Whether the core may run a recognised dataset's leading steps.
    uses_core: bool
    skips_errors: bool

    @classmethod
    def of(cls, request: Request) -> "FetchOptions":
        return cls(_may_use_core(request), request.skips_errors)


def _may_use_core(request: Request) -> bool:
    """Only on a dataset that plainly opens RGB images, and never if the engine was named."""
    try:
        return not (request.is_named or workers_alter_data(request.loader)) and not any(
            source.channels != 3 or source.loads_tensors or source.replaces_unreadable
            for source in request.pipeline.compiled
        )
    except Unsupported:
        return False


class _Failure(NamedTuple):
    sample: str
    error: Exception


class Samples:
    """Takes over one of torch's fetchers: `fetch` stops short of `collate`."""

    def __init__(self, fetcher: Any, options: FetchOptions) -> None:
        self.collate: Callable[[Any], Any] = fetcher.collate_fn
        # Why each sample was skipped. The caller empties it before each batch.
        self.skipped: list[str] = []
        fetcher.collate_fn = _unchanged
        self._fetcher, self._dataset = fetcher, fetcher.dataset
        self._skips = options.skips_errors and fetcher.auto_collation
        self._root: Node | None = None
        if options.uses_core:
            with suppress(Unsupported):
                self._root = recognise(self._dataset)
        sources = self._root.sources() if self._root else []
        self._heads = {source: Head.of(source) for source in sources}
        self.is_stream = hasattr(fetcher, "dataset_iter")
        if self.is_stream and self._skips:
            fetcher.dataset_iter = _Surviving(fetcher.dataset_iter)
        # What a stream has given towards the next batch, and how the last try at it ended.
        self._taken: list[Any] = []
        self._was_interrupted = self._has_ended = False

    def fetcher(self) -> Callable[[Any], Any]:
        """The function from a sampler's indices to what `collate` takes."""
        if self._root is not None:
            return self._images
        if self.is_stream:
            return self._from_stream
        if _has_known_files(self._dataset):
            return self._in_python
        return self._by_index if self._skips else self._fetcher.fetch

    def take_bytes_read(self) -> int:
        """Known only for what the core has decoded."""
        total = 0
        for head in filter(None, self._heads.values()):
            total, head.bytes_read = total + head.bytes_read, 0
        return total

    def _images(self, indices: Any) -> Any:
        assert self._root is not None
        is_batch = self._fetcher.auto_collation
        try:
            shares = self._root.shares(indices if is_batch else [indices])
        except (TypeError, IndexError):  # The dataset will understand, or say what is wrong.
            return self._by_index(indices) if self._skips else self._fetcher.fetch(indices)
        loads = {
            place: partial(self._image, source, index)
            for source, numbers, places in shares
            for place, index in zip(places.tolist(), numbers.tolist(), strict=True)
        }
        samples = [loads[place]() for place in range(len(loads))]
        return self._mended(samples) if is_batch else samples[0]

    def _image(self, source: Source, index: int) -> Any:
        head = self._heads[source]
        try:
            if head is None or head.transform is not source.dataset.transform:
                return source.dataset[index]
            return head(index), source.targets(np.array([index], np.int64))[0]
        except Exception as error:
            named = naming(source.describe(index), error)
            if self._skips:
                return _Failure(f"index {index}", named)
            raise named  # noqa: B904 (`naming` sets the cause)

    def _in_python(self, indices: Any) -> Any:
        if not self._fetcher.auto_collation:
            return self._own_sample(indices)
        return self._mended([self._own_sample(index) for index in indices])

    def _own_sample(self, index: Any) -> Any:
        """What the dataset itself gives, except that an error names the file."""
        try:
            return self._dataset[index]
        except Exception as error:
            path = _path_of(self._dataset, index)
            named = naming(path, error) if path else error
            if self._skips:
                return _Failure(f"index {index}", named)
            raise named  # noqa: B904 (`naming` sets the cause)

    def _from_stream(self, indices: Any) -> Any:
        """As torch's fetcher, except that samples taken before a Ctrl-C stay for the next try."""
        fetcher = self._fetcher
        count, before = len(indices) if fetcher.auto_collation else 1, len(self._taken)
        try:
            if not self._has_ended:
                self._taken.extend(islice(fetcher.dataset_iter, count - before))
        except Exception:
            self._taken = []
            raise
        except BaseException as interrupt:
            self._was_interrupted = True
            interrupts.mark_retryable(interrupt)
            raise
        if self._was_interrupted and len(self._taken) == before:
            raise EpochFailed(RuntimeError("the interrupt ended the dataset's generator"))
        samples, self._taken, self._was_interrupted = self._taken, [], False
        self._has_ended = len(samples) < count
        if not samples or (self._has_ended and fetcher.drop_last):
            raise StopIteration
        if not fetcher.auto_collation:
            return samples[0]
        return self._mended(samples) if self._skips else samples

    def _by_index(self, indices: Any) -> Any:
        in_bulk = getattr(self._dataset, "__getitems__", None)
        if in_bulk:
            with suppress(Exception):
                return in_bulk(indices)
        samples = []
        for index in indices:
            try:
                samples.append(_only(in_bulk([index])) if in_bulk else self._dataset[index])
            except Exception as error:
                samples.append(_Failure(f"index {index!r}", error))
        return self._mended(samples)

    def _mended(self, samples: list[Any]) -> list[Any]:
        """Put the next good sample, cyclically, in the place of each failure."""
        failures = {at: each for at, each in enumerate(samples) if isinstance(each, _Failure)}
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
            return _Failure(f"item {self._count - 1} of the stream", error)


def _has_known_files(dataset: Any) -> bool:
    try:
        recognise(dataset, any_loader=True)
    except Exception:  # Unsupported, or a subclass that lacks its base's attributes.
        return False
    return True


def _path_of(dataset: Any, index: Any) -> str | None:
    """Looked up afresh, since the dataset may have changed during the epoch."""
    try:
        ((source, numbers, _),) = recognise(dataset, any_loader=True).shares([index])
        return source.describe(int(numbers[0]))
    except Exception:  # Such as a bad index, of which the dataset's own error says enough.
        return None


def _only(samples: Any) -> Any:
    if not isinstance(samples, list | tuple) or len(samples) != 1:
        raise TypeError("on_error='skip' needs __getitems__ to return a list of samples")
    return samples[0]


def _unchanged(samples: Any) -> Any:
    return samples
