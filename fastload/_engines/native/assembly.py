"""Turns the native engine's filled buffer into the batch that DataLoader would have given."""

import time
from contextlib import nullcontext
from typing import Any

from torch.utils.data import default_collate, get_worker_info

from fastload._device.pinning import Pinner
from fastload._device.placement import Placement
from fastload._engines.base import repair
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Request
from fastload._engines.base.samples import load_own, redone_bytes, views_of
from fastload._engines.base.user_code import seeded
from fastload._engines.native.buffer_layout import BatchLayout
from fastload._engines.native.restacking import Restacking
from fastload._memory.buffers import BufferRing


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
        own = {place: load_own(batch, place) for place in sorted(batch.left_to_dataset)}
        targets = repair.targets_of(batch)
        stand_ins = repair.stand_ins(batch, self._request)
        rows = batch.images.numpy().reshape(len(batch), -1)
        for place in sorted(batch.redone.keys() - stand_ins.keys()):
            rows[place] = redone_bytes(batch, place)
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
        views = views_of(batch, images, self._request)
        samples = [(own.get(place, views[place]), each) for place, each in enumerate(targets)]
        # A worker has a way of its own to stack.
        restacking = nullcontext() if get_worker_info() else Restacking(images, views, self._stacks)
        with restacking, seeded(batch.key, batch.task.first_position):
            result = (self._collate or default_collate)(samples)
        self._request.meter.add(transform=time.perf_counter() - began)
        return result
