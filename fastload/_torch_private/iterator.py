"""What our two subclasses of torch's iterators share.

Torch's own code goes on doing what defines DataLoader's results: seeding, ordering and errors.
"""

from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

_is_profiling = getattr(torch.autograd, "_profiler_enabled", lambda: True)


class Overridden:
    """A loader with some attributes replaced, and the sampler and generator of an `Order`."""

    def __init__(self, loader: DataLoader[Any], order: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _loader=loader)
        if order is not None:
            self._index_sampler, self.generator = order.indices, order.worker_seeds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class QuickNext(_BaseDataLoaderIter):
    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._index_sampler = loader._index_sampler
        super()._reset(loader, first_iter)

    def __next__(self) -> Any:
        if self._IterableDataset_len_called is not None or _is_profiling():
            return super().__next__()
        # A profiler range that nobody records would cost a third of a tiny batch.
        batch: Any = self._next_data()
        self._num_yielded += 1
        return batch
