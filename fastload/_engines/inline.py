"""The inline engine: the dataset runs on the calling thread."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from fastload._engines.request import Request
from fastload._torch_private import stock_iterator


def open_epoch(loader: DataLoader[Any], request: Request) -> Iterator[Any]:
    return stock_iterator(loader)
