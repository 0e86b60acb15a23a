"""The form in which a GPU decoder writes its images, and the memory that it writes them to."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.placement import Placement
from fastload._engines.base.contract import Request
from fastload._recipe.recipe import Recipe, common_dtype


class Output:
    """Images with the very values that the CPU engine writes."""

    def __init__(self, request: Request) -> None:
        recipes, asked = request.pipeline.recipes, request.placement
        assert asked.device is not None
        # A `collate_fn` sees what the transform gives. Its result is converted afterwards.
        self.placement = asked if request.custom_collate is None else Placement(asked.device)
        self.device, self.channels = asked.device, recipes[0].channels
        self.dtype = common_dtype(recipes, self.placement.dtype_for(recipes[0].dtype))

    def program(self, recipe: Recipe) -> _core.Program:
        return recipe.as_dtype(self.dtype).program(interleaved=self.placement.channels_last)

    def image(self, data: NDArray[np.uint8], size: tuple[int, int]) -> torch.Tensor:
        """From what `program` made of one sample on the CPU."""
        values, (width, height) = torch.from_numpy(data).view(self.dtype), size
        if self.placement.channels_last:
            return values.view(height, width, -1).permute(2, 0, 1)
        return values.view(-1, height, width)

    def allocate(self, count: int, size: tuple[int, int]) -> torch.Tensor:
        """Room for a batch, from the current stream's memory."""
        shape, form = (count, self.channels, *size[::-1]), self.placement.image_format
        return torch.empty(shape, dtype=self.dtype, device=self.device, memory_format=form)


class LinearOutput(Output):
    """For NVIDIA's decoders, which give levels: value = level * gain + offset, all of one size."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        recipe = request.pipeline.recipes[0]  # `check_pipeline` saw to it that all agree.
        assert recipe.size is not None
        self.size, self.dtype = recipe.size, self.placement.dtype_for(recipe.dtype)
        unchanged = torch.tensor([[1.0] * 3, [0.0] * 3], device="cpu")[..., None, None]
        self.gain, self.offset = recipe.formula.gain_and_offset() if recipe.formula else unchanged

    def program(self, recipe: Recipe) -> _core.Program:
        return replace(recipe.as_levels(), keeps_fractions=False).program(interleaved=True)

    def image(self, data: NDArray[np.uint8], size: tuple[int, int]) -> torch.Tensor:
        levels = torch.from_numpy(data).view(*size[::-1], 3).permute(2, 0, 1)
        return torch.addcmul(self.offset, levels, self.gain)


@cache
def allocation_stream(device: torch.device) -> torch.cuda.Stream:
    """The stream that the core's memory comes from, and that the core waits for before writing.

    It has work only if torch gives it some, such as filling new memory in deterministic mode.
    Torch's own streams come from a small pool, so someone else might be working on one of those.
    """
    return torch.cuda.ExternalStream(_core.new_stream(device.index), device)
