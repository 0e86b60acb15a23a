"""The iterator that the user holds. It counts and times the batches that really reach them."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from fastload._epoch.index_stream import Feed
from fastload._epoch.progress import Progress
from fastload._loader import exit_gate
from fastload._stats.loop_timer import LoopTimer, samples_in

# After these errors of torch's, the batch is still due.
_STALLS = ("DataLoader timed out", "DataLoader worker (pid", "Pin memory thread exited")


class Opened(NamedTuple):
    """An epoch under way. An IterableDataset has no `feed`."""

    batches: Iterator[Any]
    feed: Feed | None
    engine: str
    device: torch.device | None
    batch_size: int | None


class Delivery(Iterator[Any]):
    """Other attributes are those of the engine's iterator. Nothing refers back to this one."""

    __slots__ = ("__weakref__", "_lap", "_opened", "_progress", "_reopen")

    def __init__(
        self, open_epoch: Callable[[], Opened], progress: Progress, stopwatch: LoopTimer
    ) -> None:
        began = time.perf_counter()
        self._progress = progress
        exit_gate.pass_through(entering=True)
        try:
            self._opened = open_epoch()
        finally:
            exit_gate.pass_through(entering=False)
        self._reopen = open_epoch if progress.is_resuming else None
        self._lap = stopwatch.begin_lap(began, self._opened.device)

    def __len__(self) -> int:
        return len(self._opened.batches)  # type: ignore[arg-type]

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled")

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:
            raise AttributeError(name)
        return getattr(self._opened.batches, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._opened.batches, name, value)

    def __next__(self) -> Any:
        exit_gate.pass_through(entering=True)
        self._lap.ask()
        samples = None
        try:
            if self._reopen is not None:
                self._settle_resume(self._reopen)
            batch, samples = self._take()
            return batch
        finally:
            self._lap.answer(samples)
            exit_gate.pass_through(entering=False)

    def _take(self) -> tuple[Any, int]:
        batches, feed, engine, _, batch_size = self._opened
        try:
            batch = next(batches)
        except StopIteration:
            self._lap.finish()
            raise
        except Exception as error:
            if feed is not None and not (engine == "workers" and str(error).startswith(_STALLS)):
                self._progress.deliver(feed)
            raise
        return batch, samples_in(batch, batch_size) if feed is None else self._progress.deliver(
            feed
        )

    def _settle_resume(self, reopen: Callable[[], Opened]) -> None:
        self._reopen = None
        # When it resumes, Lightning calls iter() first and set_epoch() afterwards.
        if self._progress.epoch_was_set_late(self._opened.feed):
            self._opened = reopen()
        self._progress.end_resume()
