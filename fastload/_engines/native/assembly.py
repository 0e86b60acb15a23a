"""Turns the native engine's filled buffer into the batch that DataLoader would have given."""

import time
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils.data import default_collate, get_worker_info
from torchvision import tv_tensors

from fastload._device.pinning import Pinner
from fastload._device.placement import Placement
from fastload._engines.base import repair
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Request
from fastload._engines.base.user_code import seeded
from fastload._engines.native.buffer_layout import BatchLayout
from fastload._engines.native.restacking import Restacking
from fastload._errors import naming
from fastload._memory.buffers import BufferRing
from fastload._recipe.recipe import Form


class Assembler:
    """Runs on the consumer's thread, since the user's code needs the global generators."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._collate, self._stacks = request.custom_collate, BufferRing()
        self._pin = Pinner(is_optional=not request.loader.pin_memory)
        sources = request.pipeline.compiled
        meets_python = self._collate is not None or any(each.loads_tensors for each in sources)
        placement = Placement() if meets_python else request.placement
        self.layout = BatchLayout(request.pipeline.recipes, placement)

    def finish(self, batch: Batch) -> Any:
        own = {place: _load(batch, place) for place in sorted(batch.left_to_dataset)}
        targets = repair.targets_of(batch)
        stand_ins = repair.stand_ins(batch, self._request)
        rows = batch.images.numpy().reshape(len(batch), -1)
        for place in sorted(batch.redone.keys() - stand_ins.keys()):
            rows[place] = _fitting(batch, place)
        for place, good in stand_ins.items():
            rows[place], targets[place], own[place] = rows[good], targets[good], own.get(good)
        own = {place: image for place, image in own.items() if image is not None}
        result = self._collated(batch, self.layout.images(batch.images, batch.size), targets, own)
        return self._pin(result) if self._request.pinned and batch.images.is_pinned() else result

    def _collated(self, batch: Batch, images: Any, targets: list[Any], own: dict[int, Any]) -> Any:
        """`own` holds the images that the dataset itself loaded, by place."""
        if all(it.shape == images.shape[1:] and it.dtype == images.dtype for it in own.values()):
            for place in list(own):
                images[place] = own.pop(place)
        if self._collate is None and not own:
            return [images, default_collate(targets)]
        began = time.perf_counter()
        views = self._views(batch, images)
        samples = [(own.get(place, views[place]), each) for place, each in enumerate(targets)]
        # A worker has a way of its own to stack.
        restacking = nullcontext() if get_worker_info() else Restacking(images, views, self._stacks)
        with restacking, seeded(batch.key, batch.task.first_position):
            result = (self._collate or default_collate)(samples)
        self._request.meter.add(transform=time.perf_counter() - began)
        return result

    def _views(self, batch: Batch, images: torch.Tensor) -> list[torch.Tensor]:
        views = list(images.unbind())
        for source, _, places in batch.shares:
            if self._request.pipeline.compiled[source].recipe.form is Form.TV_IMAGE:
                for place in places.tolist():
                    views[place] = tv_tensors.Image(views[place])
        return views


def _load(batch: Batch, place: int) -> Any:
    source, index = batch.sample_at(place)
    try:
        with seeded(batch.key, -1 - batch.task.first_position - place):
            return source.dataset[index][0]
    except Exception as error:
        batch.failures[place] = naming(source.describe(index), error)


def _fitting(batch: Batch, place: int) -> Any:
    data, *size = batch.redone[place]
    if tuple(size) != batch.size:
        source, index = batch.sample_at(place)
        raise RuntimeError(
            f"stack expects each tensor to be equal size, but {source.describe(index)!r} comes "
            f"out {size[0]}x{size[1]} in a batch of {batch.size[0]}x{batch.size[1]}: end the "
            "transform with a crop or a resize to a fixed size"
        )
    return data
