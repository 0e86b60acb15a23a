"""The gpu engine: a decoder makes each batch's images in GPU memory, from the core's draws."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Protocol

import torch
from torch.utils.data import default_collate

from fastload._device.transfer import Pacer
from fastload._engines.base import repair
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.edits import Stretch, open_epoch, up_to_date
from fastload._engines.base.prefetch import Poll, Prefetcher
from fastload._engines.base.rehearsal import Rehearsal
from fastload._engines.base.samples import load_own, redone_bytes, size_of, views_of
from fastload._engines.base.user_code import seeded
from fastload._engines.gpu.checks import check_machine, check_pipeline
from fastload._engines.gpu.output import Output
from fastload._errors import EpochFailed, Unsupported


class Decoder(Protocol):
    """Made by `open_decoder(request)`, in the module that has the decoder's name."""

    batches_in_flight: int

    @property
    def output(self) -> Output: ...

    def submit(self, batch: Batch) -> Poll:
        """Once polled successfully, `batch.images` is complete but for the refused places."""

    def close(self) -> None: ...


class GpuEngine:
    def __init__(self, decoder: str) -> None:
        self._decoder, self._rehearsal = decoder, Rehearsal()

    def check(self, request: Request) -> None:
        check_pipeline(self._decoder, request)
        check_machine(self._decoder, request.placement.device)

    def open(self, request: Request, order: Order | None) -> Batches:
        assert order is not None
        try:
            self._rehearsal.check(request)
        except Unsupported as why:
            raise self._refusal(why) from None
        return open_epoch(up_to_date(request), order, self._open_stretch)

    def _open_stretch(self, request: Request, order: Order) -> Stretch:
        try:
            check_pipeline(self._decoder, request)  # It may have been edited since the plan.
        except Unsupported as why:
            raise EpochFailed(self._refusal(why)) from None
        return _GpuBatches(request, order, self._decoder)

    def _refusal(self, why: Unsupported) -> ValueError:
        return ValueError(
            f"decode={self._decoder!r} cannot serve this loader: {why}. Change that, or use "
            "decode='cpu'"
        )


class _GpuBatches(Prefetcher):
    def __init__(self, request: Request, order: Order, decoder: str) -> None:
        # Imported only now, since a decoder may need an optional package.
        module = import_module(f"{__package__}.{decoder}")
        self._decoder: Decoder = module.open_decoder(request)
        self._output, self._pacer = self._decoder.output, Pacer()
        compiled = request.pipeline.compiled
        programs = {source: self._output.program(compiled[source].recipe) for source in compiled}
        super().__init__(request, order, programs)

    def _wants_more(self, batches: int, samples: int) -> bool:
        return batches < self._decoder.batches_in_flight

    def _submit(self, batch: Batch) -> Poll:
        batch.size = size_of(batch, self._request)
        return self._decoder.submit(batch)

    def _stop(self) -> None:
        self._decoder.close()

    def _finish(self, batch: Batch, decoded: Decoded, seconds_waited: float) -> Any:
        images, request = batch.images, self._request
        if images.is_cuda:
            consumer = torch.cuda.current_stream(images.device)
            images.record_stream(consumer)
            self._pacer.step(consumer)
        if batch.decode_failure:
            message = f"The CPU decoded a batch that the GPU could not: {batch.decode_failure}"
            warnings.warn(message, stacklevel=2)
        own = {place: load_own(batch, place) for place in sorted(batch.left_to_dataset)}
        targets = repair.targets_of(batch)
        stand_ins = repair.stand_ins(batch, request)
        for place in sorted(batch.redone.keys() - stand_ins.keys()):
            image = self._output.image(redone_bytes(batch, place), batch.size)
            images[place].copy_(image, non_blocking=True)
        for place, good in stand_ins.items():
            images[place], targets[place], own[place] = images[good], targets[good], own.get(good)
        own = {place: image for place, image in own.items() if image is not None}
        if request.custom_collate is None and not own:
            return request.placement.apply([images, default_collate(targets)])
        return request.placement.apply(self._collated(batch, targets, own))

    def _collated(self, batch: Batch, targets: list[Any], own: dict[int, torch.Tensor]) -> Any:
        """`own` holds the images that the dataset itself loaded, by place."""
        request, began = self._request, time.perf_counter()
        images = views_of(batch, batch.images, request)
        for place, image in own.items():
            images[place] = self._output.placement.place(image)
        collate = request.custom_collate or default_collate
        with seeded(batch.key, batch.task.first_position), _seeded_too(self._output.device):
            result = collate(list(zip(images, targets, strict=True)))
        request.meter.add(transform=time.perf_counter() - began)
        return result


@contextmanager
def _seeded_too(device: torch.device) -> Iterator[None]:
    """Give the GPU's generator the CPU's seed, so that draws there repeat and spare the model's."""
    if device.type != "cuda":
        yield
        return
    generator = torch.cuda.default_generators[device.index]
    state = generator.get_state()
    try:
        generator.manual_seed(torch.initial_seed())
        yield
    finally:
        generator.set_state(state)
