"""The gpu engine: a decoder makes each batch's images in GPU memory, from the core's draws."""

import warnings
from dataclasses import replace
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
from fastload._engines.gpu.checks import check_machine, check_pipeline
from fastload._errors import EpochFailed, Unsupported


class Output:
    """The form of a finished image: level * gain + offset, as `dtype`, `size` wide and high."""

    def __init__(self, request: Request) -> None:
        recipe = request.pipeline.recipes[0]  # `check_pipeline` saw to it that all agree.
        assert recipe.size is not None and request.placement.device is not None
        self.placement, self.device = request.placement, request.placement.device
        self.size, self.dtype = recipe.size, request.placement.dtype_for(recipe.dtype)
        unchanged = torch.tensor([[1.0] * 3, [0.0] * 3], device="cpu")[..., None, None]
        self.gain, self.offset = recipe.formula.gain_and_offset() if recipe.formula else unchanged

    def allocate(self, count: int) -> torch.Tensor:
        """Room for a batch, from the current stream's memory."""
        shape, form = (count, 3, *self.size[::-1]), self.placement.image_format
        return torch.empty(shape, dtype=self.dtype, device=self.device, memory_format=form)


class Decoder(Protocol):
    """Made by `open_decoder(request, output)`, in the module that has the decoder's name."""

    batches_in_flight: int

    def submit(self, batch: Batch) -> Poll:
        """Once polled successfully, `batch.images` is complete but for the refused places."""

    def close(self) -> None: ...


class GpuEngine:
    def __init__(self, decoder: str) -> None:
        self._decoder, self._rehearsal = decoder, Rehearsal()

    def check(self, request: Request) -> None:
        check_pipeline(request)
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
            check_pipeline(request)  # It may have been edited since the plan.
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
        self._output, self._pacer = Output(request), Pacer()
        # Imported only now, since each decoder needs an optional package.
        module = import_module(f"{__package__}.{decoder}")
        self._decoder: Decoder = module.open_decoder(request, self._output)
        # For the samples that the CPU decodes. They give interleaved bytes.
        programs = {
            source: replace(each.recipe.as_levels(), keeps_fractions=False).program(
                interleaved=True
            )
            for source, each in request.pipeline.compiled.items()
        }
        super().__init__(request, order, programs)

    def _wants_more(self, batches: int, samples: int) -> bool:
        return batches < self._decoder.batches_in_flight

    def _submit(self, batch: Batch) -> Poll:
        return self._decoder.submit(batch)

    def _stop(self) -> None:
        self._decoder.close()

    def _finish(self, batch: Batch, decoded: Decoded, seconds_waited: float) -> list[Any]:
        images, output = batch.images, self._output
        if images.is_cuda:
            consumer = torch.cuda.current_stream(images.device)
            images.record_stream(consumer)
            self._pacer.step(consumer)
        if batch.decode_failure:
            message = f"The CPU decoded a batch that the GPU could not: {batch.decode_failure}"
            warnings.warn(message, stacklevel=2)
        for place, (data, width, height) in batch.redone.items():
            levels = torch.from_numpy(data).view(height, width, 3).permute(2, 0, 1)
            images[place].copy_(levels * output.gain + output.offset, non_blocking=True)
        targets = repair.targets_of(batch)
        for place, good in repair.stand_ins(batch, self._request).items():
            images[place], targets[place] = images[good], targets[good]
        return [images, output.placement.apply(default_collate(targets))]
