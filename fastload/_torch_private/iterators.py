"""Torch's own iterators, with seams for another fetcher and another transport.

They keep doing what defines DataLoader's results: seeding, sampling, ordering and errors.
"""

import os
from collections.abc import Callable, Container
from typing import Any, Protocol

from torch._C._autograd import _profiler_enabled
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)


class _Overridden:
    """A loader with some attributes replaced."""

    def __init__(self, loader: DataLoader[Any], **replaced: Any) -> None:
        self.__dict__.update(replaced, _loader=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _QuickNext(_BaseDataLoaderIter):
    def __next__(self) -> Any:
        if self._IterableDataset_len_called is not None or _profiler_enabled():
            return super().__next__()
        # A profiler range that nobody records would cost a third of a tiny batch.
        batch: Any = self._next_data()
        self._num_yielded += 1
        return batch


class InlineIterator(_QuickNext, _SingleProcessDataLoaderIter):
    """`wrap` gets torch's fetcher, and returns the function from indices to a finished batch."""

    def __init__(
        self, loader: DataLoader[Any], wrap: Callable[[Any], Callable[[Any], Any]]
    ) -> None:
        super().__init__(_Overridden(loader, pin_memory=False))
        self._profile_name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        self._fetch = wrap(self._dataset_fetcher)

    def _next_data(self) -> Any:
        return self._fetch(next(self._sampler_iter))


class Transport(Protocol):
    """Also stands for the multiprocessing context, so that it makes the queues and processes."""

    # Whether Ctrl-C has come since the last batch.
    was_interrupted: bool

    def settle(self, undelivered: Container[int]) -> None: ...
    def finish(self, batch: Any) -> Any: ...
    def close(self) -> None: ...


class WorkersIterator(_QuickNext, _MultiProcessingDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], transport: Transport, *, pin_thread: bool) -> None:
        self._transport = transport
        self._getpid, self._owner = os.getpid, os.getpid()
        self._shutdown = True  # Until torch has made something to shut down.
        self._workers_status = [True] * loader.num_workers  # For when one fails to start.
        loader.check_worker_number_rationality()
        super().__init__(
            _Overridden(loader, pin_memory=pin_thread, multiprocessing_context=transport)
        )
        self._profile_name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            self._index_sampler = loader._index_sampler
        super()._reset(loader, first_iter)

    def _next_data(self) -> Any:
        self._transport.settle(self._task_info)
        try:
            batch = super()._next_data()
        except KeyboardInterrupt:
            self._transport.was_interrupted = True
            raise
        self._transport.was_interrupted = False
        self._transport.settle(self._task_info)
        return self._transport.finish(batch)

    def _shutdown_workers(self) -> None:
        # A forked child's copy must leave the workers to their parent.
        if self._shutdown or self._getpid() != self._owner:
            return
        if self._transport.was_interrupted:
            # Torch would give each of them five seconds to finish its batch.
            for worker in self._workers:
                worker.terminate()
        super()._shutdown_workers()
        if self._shutdown:  # Torch does nothing once the interpreter is exiting.
            self._transport.close()


def open_workers(loader: DataLoader[Any], start: Callable[[], WorkersIterator]) -> WorkersIterator:
    """Start workers, or restart persistent ones. Frameworks look for those on the loader."""
    if not loader.persistent_workers:
        return start()
    kept = loader._iterator
    if isinstance(kept, WorkersIterator) and not kept._shutdown:
        kept._reset(loader)
    else:
        kept = loader._iterator = start()
    return kept
