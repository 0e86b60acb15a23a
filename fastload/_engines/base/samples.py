"""Single samples of a batch that the core fills: their size, and those that it leaves to Python."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Request
from fastload._engines.base.repair import with_sample
from fastload._engines.base.user_code import seeded
from fastload._errors import Unsupported, naming
from fastload._recipe.compiler import name_of
from fastload._recipe.recipe import Form
from fastload._storage.errors import storage_fault_in


def check_compiles(request: Request) -> None:
    """Raise Unsupported unless the core can make all of the loader's images."""
    request.pipeline.check_complete(request.loader)
    sizes = {recipe.size for recipe in request.pipeline.recipes}
    if request.custom_collate is not None and (len(sizes) > 1 or None in sizes):
        name = name_of(request.custom_collate)
        raise Unsupported(f"collate_fn {name} may be given images of different sizes")


def size_of(batch: Batch, request: Request) -> tuple[int, int]:
    """The size of the batch's first good sample, which the others must share."""
    fixed_size = request.pipeline.compiled[batch.shares[0].source].recipe.size
    if fixed_size is not None:
        return fixed_size
    for place in range(len(batch) if request.skips_errors else 0):
        try:
            return _measure(batch, place)
        except Exception as error:
            if storage_fault_in(error):
                raise
    return _measure(batch, 0)


def _measure(batch: Batch, place: int) -> tuple[int, int]:
    source, index = batch.sample_at(place)
    measure, position = batch.programs[source].measure, batch.task.first_position + place
    return with_sample(
        source, source.stand_in(index), lambda sample: measure(sample, batch.key, position)
    )


def redone_bytes(batch: Batch, place: int) -> NDArray[np.uint8]:
    data, *size = batch.redone[place]
    if tuple(size) != batch.size:
        source, index = batch.sample_at(place)
        raise RuntimeError(
            f"stack expects each tensor to be equal size, but {source.describe(index)!r} comes "
            f"out {size[0]}x{size[1]} in a batch of {batch.size[0]}x{batch.size[1]}: end the "
            "transform with a crop or a resize to a fixed size"
        )
    return data


def load_own(batch: Batch, place: int) -> Any:
    """The image as the dataset's own code loads it, or None with the failure noted."""
    source, index = batch.sample_at(place)
    try:
        with seeded(batch.key, -1 - batch.task.first_position - place):
            return source.dataset[index][0]
    except Exception as error:
        batch.failures[place] = naming(source.describe(index), error)


def views_of(batch: Batch, images: torch.Tensor, request: Request) -> list[torch.Tensor]:
    """Each image, as the type that its transform would have given."""
    views = list(images.unbind())
    for source, _, places in batch.shares:
        if request.pipeline.compiled[source].recipe.form is Form.TV_IMAGE:
            for place in places.tolist():
                views[place] = tv_tensors.Image(views[place])
    return views
