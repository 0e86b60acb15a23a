"""For `--loader`: reads the settings of the user's loader, and makes passes in its order."""

import statistics
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    default_collate,
    default_convert,
    get_worker_info,
)

from fastload._diagnose.bench.failure import describe_error
from fastload._diagnose.measure.batches import tensors_in
from fastload._diagnose.measure.timing import PassLength
from fastload._loader.loader import DEFAULTS, FastLoader

_STOCK_DEFAULTS = {
    "collate_fn": (default_collate, default_convert),
    "worker_init_fn": (None,),
    "multiprocessing_context": (None,),
    "prefetch_factor": (None, 2),
    "timeout": (0,),
    "in_order": (True,),
}
_BATCHES_LOOKED_AT = 100


def stock_keywords(loader: DataLoader[Any]) -> dict[str, Any]:
    """DataLoader's that the user has set, other than for the order, workers and pinning."""
    given = {name: getattr(loader, name, usual[0]) for name, usual in _STOCK_DEFAULTS.items()}
    return {name: value for name, value in given.items() if value not in _STOCK_DEFAULTS[name]}


def fast_keywords(loader: DataLoader[Any]) -> dict[str, Any]:
    given = {name: getattr(loader, name) for name in DEFAULTS if isinstance(loader, FastLoader)}
    return {name: value for name, value in given.items() if value != DEFAULTS[name]}


def batching_of(loader: DataLoader[Any]) -> dict[str, Any]:
    if loader.batch_size is None and loader.batch_sampler is not None:
        return {"batch_sampler": loader.batch_sampler}
    return {"batch_size": loader.batch_size}


def batch_size_of(loader: DataLoader[Any]) -> int:
    """The samples in a batch: the mean, if a batch sampler varies it."""
    if loader.batch_size is not None:
        return loader.batch_size
    if loader.batch_sampler is not None:
        batches = islice(_endless(loader.batch_sampler), _BATCHES_LOOKED_AT)
        return max(1, round(statistics.mean(map(len, batches))))
    # The dataset may make its own batches.
    return next((len(each) for each in tensors_in(first_batch(loader)) if each.ndim == 4), 1)


def first_batch(loader: DataLoader[Any]) -> Any:
    try:
        return next(iter(loader))
    except StopIteration:
        raise ValueError("Your loader gives no batch. Check its dataset and sampler.") from None
    except Exception as error:
        raise ValueError(f"Your loader cannot make a batch: {describe_error(error)}") from error


def in_order_of(loader: DataLoader[Any], size: int) -> tuple[PassLength, Any, dict[str, Any]]:
    """What sets the length of a pass, with the dataset and the keywords for a loader like this."""
    batching, dataset = batching_of(loader), loader.dataset
    samples_each = size if loader.batch_size is None else 1
    if isinstance(dataset, IterableDataset):
        stream = RepeatingStream(dataset, _SharedLength(), samples_each)
        return stream._bench[1], stream, batching
    key = "batch_sampler" if "batch_sampler" in batching else "sampler"
    order = _Order(getattr(loader, key), samples_each, len(dataset))  # type: ignore[arg-type]
    return order, dataset, batching | {key: order}


def _endless(source: Iterable[Any]) -> Iterator[Any]:
    while True:
        is_empty = True
        for item in source:
            is_empty = False
            yield item
        if is_empty:
            raise ValueError(
                "Your loader, or one of its workers, gets no samples. Check its dataset and "
                "sampler, and give a stream no more workers than it has shards."
            )


class _Order:
    """Goes round a sampler or a batch sampler, and on from where the last pass ended."""

    def __init__(self, source: Iterable[Any], samples_each: int, dataset_size: int) -> None:
        self.length, self.dataset_size = 0, dataset_size
        self._items, self._samples_each = _endless(source), samples_each

    def __len__(self) -> int:
        return self.length // self._samples_each

    def __iter__(self) -> Iterator[Any]:
        return islice(self._items, len(self))


class _SharedLength:
    """A stream is cut short in its workers, so they must see each new length."""

    dataset_size = 0

    def __init__(self) -> None:
        self._shared = torch.zeros((), dtype=torch.int64).share_memory_()

    @property
    def length(self) -> int:
        return int(self._shared)

    @length.setter
    def length(self, samples: int) -> None:
        self._shared.fill_(samples)


class RepeatingStream(IterableDataset[Any]):
    """Goes round an IterableDataset until the pass is long enough.

    Attributes are passed on, for a `worker_init_fn` that sets up `get_worker_info().dataset`.
    """

    _bench: tuple[IterableDataset[Any], _SharedLength, int]

    def __init__(self, dataset: IterableDataset[Any], size: _SharedLength, each: int) -> None:
        vars(self)["_bench"] = dataset, size, each

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_bench":  # Unpickling asks before there is one.
            raise AttributeError(name)
        return getattr(self._bench[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._bench[0], name, value)

    def __iter__(self) -> Iterator[Any]:
        dataset, size, samples_each = self._bench
        workers = info.num_workers if (info := get_worker_info()) else 1
        return islice(_endless(dataset), size.length // samples_each // workers)
