"""What the native engine writes into a batch's buffer, given where the batch is going."""

import torch

from fastload import _core
from fastload._device.placement import Levels, Placement
from fastload._recipe.recipe import Recipe, all_levels, common_dtype


class BatchLayout:
    """`recipes` must agree on dtype and channels."""

    def __init__(self, recipes: list[Recipe], placement: Placement) -> None:
        first = recipes[0]
        self._channels = first.channels
        self._interleaved = placement.channels_last
        self._conversion: list[torch.Tensor] = []  # The rest of `Levels`, if those are sent.
        if placement.on_gpu and all(_converts_as(each, first) for each in recipes):
            conversion = _conversion(first, placement.dtype_for(first.dtype))
            self._conversion = [each.pin_memory() for each in conversion]
            self._dtype = torch.uint8
            return
        self._dtype = common_dtype(recipes, placement.dtype_for(first.dtype))

    def program(self, recipe: Recipe) -> _core.Program:
        recipe = recipe.as_levels() if self._conversion else recipe.as_dtype(self._dtype)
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
        return Levels(images, *self._conversion) if self._conversion else images


def _converts_as(recipe: Recipe, other: Recipe) -> bool:
    return recipe.ends_as_levels and torch.equal(recipe.table, other.table)


def _conversion(recipe: Recipe, dtype: torch.dtype) -> list[torch.Tensor]:
    """The table, and its gain and offset if they give it whether or not a GPU fuses the two."""
    assert recipe.formula is not None
    table, line = recipe.table.to(dtype).contiguous(), recipe.formula.gain_and_offset()
    (gain, offset), levels = line, all_levels(recipe.channels)
    results = levels * gain + offset, (levels * gain.double() + offset).float()
    is_exact = all(torch.equal(each.to(dtype), table) for each in results)
    return [table, line] if is_exact else [table]
