"""What the engines that decode on the GPU do alike, before and after the decode."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from fastload import _core
from fastload._device.transfer import Pacer
from fastload._engines.base.contract import Request
from fastload._engines.base.pipeline import sample_at, targets_of, with_sample
from fastload._engines.base.repair import stand_ins
from fastload._epoch.tasks import Task
from fastload._sources import Share
from fastload._storage.records import Records


@dataclass(frozen=True)
class Batch:
    task: Task
    shares: list[Share]
    # For the core. The programs give interleaved bytes.
    parts: list[tuple[_core.Program, Records, NDArray[np.int64]]]
    targets: list[Any]


class GpuBatches:
    """A finished image is level * gain + offset, as `dtype`, in the placement's memory format."""

    def __init__(self, request: Request, key: int) -> None:
        assert request.pipeline is not None
        self._root = request.pipeline.root
        self._request = request
        self._key = key
        self._programs = {
            source: replace(each.recipe.as_levels(), keeps_fractions=False).program(
                interleaved=True
            )
            for source, each in request.pipeline.compiled.items()
        }
        recipe = request.pipeline.recipes[0]  # The plan saw to it that all agree.
        assert recipe.size is not None
        self.size = recipe.size
        self.dtype = request.placement.dtype_for(recipe.dtype)
        unchanged = torch.tensor([[1.0] * 3, [0.0] * 3], device="cpu")[..., None, None]
        self.gain, self.offset = recipe.formula.gain_and_offset() if recipe.formula else unchanged
        self._pacer = Pacer()

    def prepare(self, task: Task) -> Batch:
        if not task.indices:
            raise IndexError("the batch sampler gave an empty batch")
        shares = self._root.shares(task.indices)
        parts = [
            (self._programs[source], source.locate(indices), places)
            for source, indices, places in shares
        ]
        return Batch(task, shares, parts, targets_of(shares, self._key, task.first_position))

    def new_images(self, count: int) -> torch.Tensor:
        """Room for a batch, from the current stream's memory."""
        (width, height), placement = self.size, self._request.placement
        return torch.empty(
            (count, 3, height, width),
            dtype=self.dtype,
            device=placement.device,
            memory_format=placement.image_format,
        )

    def deliver(
        self, batch: Batch, images: torch.Tensor, refused: list[int], decode_failure: str
    ) -> list[Any]:
        """Hand complete `images` to the caller's stream, with the places in `refused` redone."""
        if images.is_cuda:
            consumer = torch.cuda.current_stream(images.device)
            images.record_stream(consumer)
            self._pacer.step(consumer)
        if decode_failure:
            message = f"The CPU decoded a batch that the GPU could not: {decode_failure}"
            warnings.warn(message, stacklevel=2)
        targets = self._mend(batch, images, refused) if refused else batch.targets
        return [images, self._request.placement.apply(default_collate(targets))]

    def _mend(self, batch: Batch, images: torch.Tensor, refused: list[int]) -> list[Any]:
        """Put Pillow's pixels or a stand-in in each refused place. Returns the labels to match."""
        places, redo = sorted(refused), partial(self._redo, batch)
        if len(places) > 1:
            with ThreadPoolExecutor(self._request.threads, "fastload") as helpers:
                results = dict(zip(places, helpers.map(redo, places), strict=True))
        else:
            results = {places[0]: redo(places[0])}
        errors = {place: each for place, each in results.items() if isinstance(each, Exception)}
        if errors and not self._request.skips_errors:
            raise errors[min(errors)]
        for place, values in results.items():
            if isinstance(values, torch.Tensor):
                images[place].copy_(values, non_blocking=True)
        if not errors:
            return batch.targets
        order = stand_ins(len(images), errors, self._request.meter)
        for place in errors:
            images[place] = images[order[place]]
        return [batch.targets[place] for place in order]

    def _redo(self, batch: Batch, place: int) -> torch.Tensor | Exception:
        source, index = sample_at(batch.shares, place)
        run, position = self._programs[source].run, batch.task.first_position + place
        try:
            data, width, height = with_sample(
                source, index, lambda sample: run(sample, self._key, position)
            )
        except Exception as error:
            return error
        levels = data.reshape(height, width, 3).transpose(2, 0, 1)
        return torch.from_numpy(levels * self.gain.numpy() + self.offset.numpy())
