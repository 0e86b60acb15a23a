"""The workers engine: the dataset's own code runs in worker processes."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import fastload._lazy  # noqa: F401 (or each forked worker would import it, in every epoch)
from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.mixing import unpatched_mixers
from fastload._engines.base.workers.job import SampleFetcher
from fastload._engines.base.workers.launcher import Launcher
from fastload._engines.python import stock
from fastload._engines.python.fetch import FetchOptions, Samples
from fastload._errors import Unsupported
from fastload._torch_private import requirements


class WorkersEngine:
    def __init__(self) -> None:
        self._launcher = Launcher()

    def check(self, request: Request) -> None:
        if request.loader.num_workers == 0:
            raise Unsupported("it needs num_workers > 0")

    def open(self, request: Request, order: Order | None) -> Batches:
        if order and order.indices.first_position and not request.loader.in_order:
            message = "With in_order=False, batches near the saved place may repeat or be left out."
            warnings.warn(message, stacklevel=2)
        if requirements.are_met(requirements.WORKERS, stock.CONSEQUENCE):
            may_mix = request.custom_collate is not None and not request.is_named
            job = partial(SampleFetcher, as_written(request), may_mix and bool(unpatched_mixers()))
            batches = self._launcher.open(
                request, order, job, (request.is_named, request.skips_errors)
            )
        else:
            batches = stock.StockBatches(request, order)
        return placed(batches, request.placement)


def as_written(request: Request) -> Callable[[Any], Samples]:
    """Makes what runs the dataset's own code, from one of torch's fetchers. It can be pickled."""
    return partial(Samples, options=FetchOptions.of(request))
