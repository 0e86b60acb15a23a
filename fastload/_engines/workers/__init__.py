"""The workers engine: the dataset runs in worker processes."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from fastload._engines.request import Request
from fastload._torch_private import stock_iterator


class WorkersEngine:
    """One for each loader, kept from epoch to epoch."""

    def open_epoch(self, loader: DataLoader[Any], request: Request) -> Iterator[Any]:
        return stock_iterator(loader)
