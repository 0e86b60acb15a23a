"""What the native engine writes into a batch's buffer, given where the batch is going."""

import torch

from fastload import _core
from fastload._device.placement import Levels, Placement
from fastload._recipe.recipe import Recipe


class BatchLayout:
    """`recipes` must agree on dtype and channels."""

    def __init__(self, recipes: list[Recipe], placement: Placement) -> None:
        first = recipes[0]
        self._channels = first.channels
        self._interleaved = placement.channels_last
        self._gain_and_offset: torch.Tensor | None = None
        one_formula = all(each.ends_as_levels and each.formula == first.formula for each in recipes)
        if placement.on_gpu and one_formula and first.formula is not None:
            self._gain_and_offset = first.formula.gain_and_offset().pin_memory()
            self._dtype = torch.uint8
            return
        wanted = placement.dtype_for(first.dtype)
        all_can_cast = all(each.as_dtype(wanted).dtype == wanted for each in recipes)
        self._dtype = wanted if all_can_cast else first.dtype

    def program(self, recipe: Recipe) -> _core.Program:
        sends_levels = self._gain_and_offset is not None
        recipe = recipe.as_levels() if sends_levels else recipe.as_dtype(self._dtype)
        return recipe.program(interleaved=self._interleaved)

    def sample_bytes(self, size: tuple[int, int]) -> int:
        return size[0] * size[1] * self._channels * self._dtype.itemsize

    def images(self, buffer: torch.Tensor, size: tuple[int, int]) -> torch.Tensor | Levels:
        """A filled buffer as samples x channels x height x width."""
        (width, height), values = size, buffer.view(self._dtype)
        if self._interleaved:
            images = values.view(-1, height, width, self._channels).permute(0, 3, 1, 2)
        else:
            images = values.view(-1, self._channels, height, width)
        return images if self._gain_and_offset is None else Levels(images, *self._gain_and_offset)
