"""Turns the native engine's filled buffer into the batch that DataLoader would have given."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate
from torchvision import tv_tensors

from fastload._device.placement import Placement
from fastload._engines.base.contract import Request
from fastload._engines.base.pipeline import sample_at, targets_of
from fastload._engines.base.repair import stand_ins
from fastload._engines.native.buffer_layout import BatchLayout
from fastload._engines.native.collate import Stacked, only_default_collates, seeded
from fastload._epoch.seeds import EpochSeed
from fastload._epoch.tasks import Task
from fastload._errors import naming
from fastload._recipe.recipe import Form
from fastload._sources import Share
from fastload._torch_private import pin


@dataclass
class Batch:
    task: Task
    shares: list[Share]
    size: tuple[int, int]
    buffer: torch.Tensor
    targets: list[Any] = field(default_factory=list)
    # `targets`, collated while the threads work. None if that is yet to be done.
    labels: Any = None
    # The places that the core could not fill: bad, of another size, or for Python to load.
    failures: dict[int, Exception] = field(default_factory=dict)
    misfits: dict[int, str] = field(default_factory=dict)
    left_to_dataset: set[int] = field(default_factory=set)

    def rows(self) -> NDArray[np.uint8]:
        return self.buffer.numpy().reshape(len(self.task.indices), -1)

    def relabel(self, place: int, target: Any) -> None:
        self.targets[place], self.labels = target, None


class Assembler:
    """Runs on the consumer's thread: the global generators can be lent to no other."""

    def __init__(self, request: Request, key: int) -> None:
        assert request.pipeline is not None
        self._pipeline = request.pipeline
        self._request = request
        self._key = key
        self._collate = request.custom_collate
        self._takes_stacked = self._collate is not None and only_default_collates(self._collate)
        sources = self._pipeline.compiled
        meets_python = self._collate is not None or any(each.loads_tensors for each in sources)
        placement = Placement() if meets_python else request.placement
        self.layout = BatchLayout(self._pipeline.recipes, placement)

    def begin(
        self, task: Task, shares: list[Share], size: tuple[int, int], buffer: torch.Tensor
    ) -> Batch:
        batch = Batch(task, shares, size, buffer)
        try:
            batch.targets = targets_of(shares, self._key, task.first_position)
        except Exception:
            if not self._request.skips_errors:
                raise
            batch.targets = [self._target_at(batch, place) for place in range(len(task.indices))]
        if self._collate is None and not batch.failures:
            batch.labels = self._pinned(batch, default_collate(batch.targets))
        return batch

    def finish(self, batch: Batch) -> Any:
        loaded = {place: self._load(batch, place) for place in sorted(batch.left_to_dataset)}
        order = self._replace_failures(batch)
        images = self.layout.images(batch.buffer, batch.size)
        if loaded:
            assert isinstance(images, torch.Tensor)
            own = {place: loaded[taken] for place, taken in enumerate(order) if taken in loaded}
            if not all(_fits(image, images[0]) for image in own.values()):
                return self._collated(batch, self._samples(batch, images, own))
            for place, image in own.items():
                images[place] = image
        if self._collate is not None:
            assert isinstance(images, torch.Tensor)
            stacked = [Stacked(images, batch.targets)]
            samples = stacked if self._takes_stacked else self._samples(batch, images, {})
            return self._collated(batch, samples)
        if batch.labels is None:
            batch.labels = self._pinned(batch, default_collate(batch.targets))
        return [images, batch.labels]

    def _target_at(self, batch: Batch, place: int) -> Any:
        source, index = sample_at(batch.shares, place)
        try:
            return source.targets(np.array([index]))[0]
        except Exception as error:
            batch.failures[place] = naming(source.describe(index), error)

    def _load(self, batch: Batch, place: int) -> Any:
        source, index = sample_at(batch.shares, place)
        try:
            with seeded(self._seed(-1 - batch.task.first_position - place)):
                return source.dataset[index][0]
        except Exception as error:
            batch.failures[place] = naming(source.describe(index), error)

    def _replace_failures(self, batch: Batch) -> list[int]:
        """Raise the batch's first error, or with `skips_errors` give each place a good sample."""
        if not (batch.failures or batch.misfits or batch.left_to_dataset):
            return []
        try:
            if batch.failures and not self._request.skips_errors:
                raise batch.failures[min(batch.failures)]
            if batch.misfits:
                raise RuntimeError(batch.misfits[min(batch.misfits)])
            order = stand_ins(len(batch.targets), batch.failures, self._request.meter)
            rows = batch.rows()
            for place in batch.failures:
                rows[place] = rows[order[place]]
                batch.relabel(place, batch.targets[order[place]])
            return order
        finally:
            batch.failures.clear()  # Or their tracebacks and the batch would keep each other alive.

    def _samples(self, batch: Batch, images: torch.Tensor, own: dict[int, Any]) -> list[Any]:
        views = list(images.unbind())
        for source, _, places in batch.shares:
            if self._pipeline.compiled[source].recipe.form is Form.TV_IMAGE:
                for place in places.tolist():
                    views[place] = tv_tensors.Image(views[place])
        return [(own.get(place, views[place]), each) for place, each in enumerate(batch.targets)]

    def _collated(self, batch: Batch, samples: list[Any]) -> Any:
        began = time.perf_counter()
        with seeded(self._seed(batch.task.first_position)):
            result = (self._collate or default_collate)(samples)
        self._request.meter.add(transform=time.perf_counter() - began)
        return self._pinned(batch, result)

    def _seed(self, position: int) -> int:
        return EpochSeed(self._key, position).key()

    def _pinned(self, batch: Batch, data: Any) -> Any:
        return pin(data) if self._request.pinned and batch.buffer.is_pinned() else data


def _fits(image: torch.Tensor, place: torch.Tensor) -> bool:
    return image.shape == place.shape and image.dtype == place.dtype
