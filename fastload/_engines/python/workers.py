"""The workers engine: the dataset's own code runs in worker processes."""

import warnings
from functools import partial

from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.workers.job import Job, SampleFetcher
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
        if order and order.first_position and not request.loader.in_order:
            message = "With in_order=False, batches near the saved place may repeat or be left out."
            warnings.warn(message, stacklevel=2)
        if requirements.are_met(requirements.WORKERS, stock.CONSEQUENCE):
            batches = self._launcher.open(request, order, job_as_written(request))
        else:
            batches = stock.StockBatches(request, order)
        return placed(batches, request.placement)


def job_as_written(request: Request) -> Job:
    """What a worker needs in order to run the dataset's own code."""
    return partial(SampleFetcher, partial(Samples, options=FetchOptions.of(request)))
