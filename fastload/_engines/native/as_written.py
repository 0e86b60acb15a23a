"""Runs the dataset's own code for a native loader whose pipeline has stopped compiling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from fastload._device.pinning import Pinner
from fastload._engines.base.contract import Order, Request
from fastload._engines.base.repair import note_skipped
from fastload._engines.base.user_code import seeded
from fastload._engines.base.workers.job import Samples
from fastload._epoch.tasks import Task

# Makes a `Samples` from one of torch's fetchers. A spawned worker gets it as a pickle.
SamplesOf = Callable[[Any], Samples]


@dataclass
class _Fetcher:
    """As torch's for a map-style dataset."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    auto_collation = True

    def fetch(self, indices: list[Any]) -> Any:
        in_bulk = getattr(self.dataset, "__getitems__", None)
        return self.collate_fn(in_bulk(indices) if in_bulk else [self.dataset[i] for i in indices])


class AsWritten(Iterator[Any]):
    """A `Stretch`. Each batch is seeded by its position, so that it still resumes exactly."""

    def __init__(self, request: Request, order: Order, samples_of: SamplesOf) -> None:
        self._request, self._order, self._is_open = request, order, True
        collate = request.custom_collate or default_collate
        self._samples = samples_of(_Fetcher(request.loader.dataset, collate))
        self._pin = Pinner() if request.pinned and request.loader.pin_memory else None

    def __len__(self) -> int:
        return len(self._order.indices)

    def __next__(self) -> Any:
        tasks, samples = self._order.tasks, self._samples
        if not self._is_open or (task := tasks.take()) is None:
            raise StopIteration
        try:
            with seeded(self._order.key, task.first_position):
                batch = samples.load(task.indices)
        except BaseException as error:
            if not isinstance(error, Exception):
                tasks.give_back([task])
            raise
        note_skipped(samples.skipped, self._request)
        self._request.meter.add(**samples.totals() or {})
        return batch if self._pin is None else self._pin(batch)

    def unfinished(self) -> list[Task]:
        return []

    def close(self) -> None:
        self._is_open = False
