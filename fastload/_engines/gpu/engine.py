"""The gpu engine: a decoder makes each batch's images in GPU memory, from the core's draws."""

import warnings
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from fastload._device.transfer import Pacer
from fastload._engines.base import repair
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.prefetch import Job, Prefetcher
from fastload._engines.gpu.checks import check_machine, check_pipeline
from fastload._engines.gpu.decoder import Decoder, Decoding, Output


class GpuEngine:
    def __init__(self, decoder: str) -> None:
        self._decoder = decoder

    def check(self, request: Request) -> None:
        check_pipeline(request)
        check_machine(self._decoder, request.placement.device)

    def open(self, request: Request, order: Order | None) -> Batches:
        assert order is not None
        output = Output(request)
        # Imported only now, since each decoder needs an optional package.
        decoder = import_module(f"{__package__}.{self._decoder}").open_decoder(request, output)
        return Prefetcher(request, order, _Producer(request, output, decoder))


class _Producer:
    def __init__(self, request: Request, output: Output, decoder: Decoder) -> None:
        self.request, self.output, self._decoder = request, output, decoder
        self.pacer = Pacer()
        # For the samples that the CPU decodes. They give interleaved bytes.
        self.programs = {
            source: replace(compiled.recipe.as_levels(), keeps_fractions=False).program(
                interleaved=True
            )
            for source, compiled in request.pipeline.compiled.items()
        }

    def wants_more(self, batches: int, samples: int) -> bool:
        return batches < self._decoder.batches_in_flight

    def start(self, batch: Batch) -> Job:
        return _Job(self, batch, self._decoder.start(batch))

    def close(self) -> None:
        self._decoder.close()


class _Job:
    def __init__(self, producer: _Producer, batch: Batch, decoding: Decoding) -> None:
        self._producer, self._batch, self._decoding = producer, batch, decoding
        self._redone: dict[int, torch.Tensor] = {}
        self.wait = decoding.wait

    def put(self, place: int, data: NDArray[np.uint8], width: int, height: int) -> None:
        output, levels = self._producer.output, data.reshape(height, width, 3).transpose(2, 0, 1)
        self._redone[place] = torch.from_numpy(levels * output.gain.numpy() + output.offset.numpy())

    def finish(self, seconds_waited: float) -> list[Any]:
        request, images = self._producer.request, self._decoding.images
        if images.is_cuda:
            consumer = torch.cuda.current_stream(images.device)
            images.record_stream(consumer)
            self._producer.pacer.step(consumer)
        if failure := self._decoding.failure:
            message = f"The CPU decoded a batch that the GPU could not: {failure}"
            warnings.warn(message, stacklevel=2)
        targets = repair.targets_of(self._batch)
        stand_ins = repair.stand_ins(self._batch, request)
        for place, values in self._redone.items():
            images[place].copy_(values, non_blocking=True)
        for place, good in stand_ins.items():
            images[place], targets[place] = images[good], targets[good]
        return [images, request.placement.apply(default_collate(targets))]
