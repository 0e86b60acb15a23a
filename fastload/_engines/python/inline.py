"""The inline engine: the dataset runs on the calling thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastload._device.pinning import Pinner
from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.repair import report_skipped
from fastload._engines.python import stock
from fastload._engines.python.fetch import FetchOptions, Samples
from fastload._errors import Unsupported
from fastload._platform import interrupts
from fastload._stats.stage_timer import StageTimer
from fastload._torch_private import requirements


class InlineEngine:
    def check(self, request: Request) -> None:
        if request.loader.num_workers > 0:
            raise Unsupported("it needs num_workers=0")

    def open(self, request: Request, order: Order | None) -> Batches:
        is_ours = requirements.are_met(requirements.INLINE, stock.CONSEQUENCE)
        batches = _open(request, order) if is_ours else stock.StockBatches(request, order)
        return placed(batches, request.placement, may_look_ahead=False)


def _open(request: Request, order: Order | None) -> Batches:
    # Imported only once the private names that they use are known to be there.
    from fastload._torch_private.inline_iterator import InlineIterator
    from fastload._torch_private.iterator import Overridden

    indices, seeds = (order.indices, order.worker_seeds) if order else (None, None)
    loader = Overridden(request.loader, indices, seeds, pin_memory=False)
    return InlineIterator(loader, partial(_batch_maker, request))


def _batch_maker(request: Request, fetcher: Any) -> Callable[[Any], Any]:
    samples, timer = Samples(fetcher, FetchOptions.of(request)), StageTimer()
    fetch, collate, meter = samples.fetcher(), samples.collate, request.meter
    # Pinning here is a copy on the training thread, so `device` alone is no reason to.
    pin = Pinner() if request.pinned and request.loader.pin_memory else None

    def load(indices: Any) -> Any:
        fetched = fetch(indices)
        timer.samples_fetched()
        return collate(fetched)

    def make_batch(indices: Any) -> Any:
        timer.start()
        samples.skipped = []
        if samples.is_stream:  # What is taken from it cannot be fetched again.
            batch = load(indices)
        else:
            with interrupts.allowed:
                batch = load(indices)
        if samples.skipped:
            report_skipped(samples.skipped, meter)
        batch = batch if pin is None else pin(batch)
        if timer.stop():
            meter.add(**timer.take(), bytes_read=samples.take_bytes_read())
        return batch

    return make_batch
