"""The inline engine: the dataset runs on the calling thread."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from fastload._device.pinning import Pinner
from fastload._engines.base.contract import Request
from fastload._engines.base.repair import report_skipped
from fastload._engines.python.fetch import FetchOptions, Samples
from fastload._stats.stage_timer import StageTimer
from fastload._torch_private.iterators import InlineIterator


def open_epoch(loader: DataLoader[Any], request: Request) -> Iterator[Any]:
    # Pinning here would be a copy on the training thread, so `device` alone is no reason to.
    request = replace(request, pinned=request.pinned and loader.pin_memory)
    request.meter.ring_bytes = request.meter.ring_bytes_in_use = 0
    return InlineIterator(loader, partial(_batch_maker, request))


def _batch_maker(request: Request, fetcher: Any) -> Callable[[Any], Any]:
    samples, watch = Samples(fetcher, FetchOptions.of(request)), StageTimer()
    fetch, collate, meter = samples.fetcher(), samples.collate, request.meter
    pin = Pinner() if request.pinned else None

    def make_batch(indices: Any) -> Any:
        watch.start()
        fetched = fetch(indices)
        watch.samples_fetched()
        if samples.skipped:
            report_skipped(samples.take_skipped(), meter)
        batch = collate(fetched) if pin is None else pin(collate(fetched))
        if watch.stop():
            meter.add(**watch.take(), bytes_read=samples.take_bytes_read())
        return batch

    return make_batch
