"""Lends an epoch's feed to whichever engine is being opened, on the opening thread alone.

Torch's iterators take the sampler and the generator from the loader's attributes. The feed has
already started the one and drawn from the other, so meanwhile the loader gives out stand-ins.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from fastload._epoch.index_stream import Feed


class _Loan(NamedTuple):
    loader: object
    sampler: Any
    feed: Feed


_loan: ContextVar[_Loan | None] = ContextVar("fastload_loan", default=None)


class _Tap:
    """Persistent workers keep it, so it looks for the feed each time that it is started."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        loan = _loan.get()
        return loan.feed if loan and loan.sampler is self._sampler else iter(self._sampler)


@contextmanager
def lending(loader: object, sampler: Any, feed: Feed) -> Iterator[None]:
    token = _loan.set(_Loan(loader, sampler, feed))
    try:
        yield
    finally:
        _loan.reset(token)


def sampler_for(loader: object, own: Any) -> Any:
    loan = _loan.get()
    return _Tap(own) if loan and loan.loader is loader else own


def generator_for(loader: object, own: torch.Generator | None) -> torch.Generator | None:
    loan = _loan.get()
    return loan.feed.seed_source if loan and loan.loader is loader else own
