"""Torch's single-process iterator, with our fetcher in it."""

from collections.abc import Callable
from typing import Any

from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from fastload._torch_private.iterator import Overridden, QuickNext


class InlineIterator(QuickNext, _SingleProcessDataLoaderIter):
    """`wrap` gets torch's fetcher, and returns the function from indices to a finished batch."""

    def __init__(
        self, loader: Any, order: Any, wrap: Callable[[Any], Callable[[Any], Any]]
    ) -> None:
        super().__init__(Overridden(loader, order, pin_memory=False))
        self._profile_name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        self._fetch = wrap(self._dataset_fetcher)
        # The indices of a batch that Ctrl-C cut short.
        self._interrupted: list[Any] = []

    def _next_data(self) -> Any:
        indices = self._interrupted.pop() if self._interrupted else next(self._sampler_iter)
        try:
            return self._fetch(indices)
        except BaseException as error:
            if not isinstance(error, Exception):
                self._interrupted.append(indices)
            raise

    def close(self) -> None:
        """It holds no thread or process."""
