"""The inline engine: the dataset runs on the calling thread."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from fastload._device.pinning import Pinner
from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.repair import report_skipped
from fastload._engines.python import stock
from fastload._engines.python.fetch import FetchOptions, Samples
from fastload._engines.python.inline_collate import InlineCollate
from fastload._errors import Unsupported
from fastload._platform import interrupts
from fastload._torch_private import requirements


class InlineEngine:
    def check(self, request: Request) -> None:
        if request.loader.num_workers > 0:
            raise Unsupported("it needs num_workers=0")

    def open(self, request: Request, order: Order | None) -> Batches:
        if not requirements.are_met(requirements.INLINE, stock.CONSEQUENCE):
            batches: Batches = stock.StockBatches(request, order)
        else:
            # Imported only once the private names that it uses are known to be there.
            from fastload._torch_private.inline_iterator import InlineIterator

            batches = InlineIterator(request.loader, order, partial(_batch_maker, request))
        return placed(batches, request.placement, may_look_ahead=False)


def _batch_maker(request: Request, fetcher: Any) -> Callable[[Any], Any]:
    samples = Samples(fetcher, FetchOptions.of(request))
    collate = InlineCollate()
    samples.allocate = collate.allocate
    if samples.collate is default_collate:
        samples.collate = collate
    # Pinning here is a copy on the training thread, so `device` alone is no reason to.
    pin = Pinner() if request.pinned and request.loader.pin_memory else None
    # What is taken from a stream cannot be loaded again.
    interruptible = nullcontext() if samples.is_stream else interrupts.allowed

    def make_batch(indices: Any) -> Any:
        try:
            batch = samples.load(indices, interruptible)
        finally:
            collate.end_batch()
        if samples.skipped:
            report_skipped(samples.skipped, request.meter)
        batch = batch if pin is None else pin(batch)
        if totals := samples.totals():
            request.meter.add(**totals)
        return batch

    return make_batch
