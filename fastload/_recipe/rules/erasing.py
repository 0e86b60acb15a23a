"""Rules for RandomErasing, and what may follow it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.erased_values import ErasedValue
from fastload._recipe.op import Argument, Op, every_op, sometimes
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import interval, numbers
from fastload._torch_private.vision import read_private

_CONTROL = {"sequence", "sometimes", "choose"}
_MOVES_PATCHES = {"horizontal_flip", "vertical_flip", "center_crop", "random_crop", "trim"}


def check_erased_values_survive(before: Recipe, after: Recipe) -> None:
    """The core paints erased values last, so only ops that move the patch may follow them."""
    added = {op.name for op in every_op(after.ops[len(before.ops) :])}
    if before.erases_values and added - _CONTROL - _MOVES_PATCHES - {"erase_values"}:
        raise Unsupported("follows RandomErasing, which only crops, flips and conversions may")


def add_erasing(
    recipe: Recipe, probability: float, shape: dict[str, Argument], value: Sequence[float] | str
) -> Recipe:
    """`value` is a colour, or names noise that is drawn for each "pixel" or each "patch"."""
    is_noise = isinstance(value, str)
    colour = numbers("value", [0] if is_noise else value)
    on_levels = recipe.holds_levels and not is_noise and 0 <= min(colour) <= max(colour) <= 255
    if len(colour) not in (1, recipe.channels) or not (on_levels or recipe.dtype.is_floating_point):
        shown = "random" if is_noise else value
        raise Unsupported(f"has value={shown!r} for {recipe.channels} channels of {recipe.dtype}")
    if on_levels:
        op = Op("erase_levels", {**shape, "fill": colour * (3 // len(colour))})
    else:
        values = torch.tensor(colour, dtype=torch.float32, device="cpu").expand(recipe.channels)
        erased = ErasedValue.of(values.to(recipe.dtype), spread=float(is_noise))
        op = Op("erase_values", {**shape, **erased.arguments(), "per_pixel": value == "pixel"})
    return recipe.then(sometimes(probability, op))


def _random_erasing(step: Any, recipe: Recipe) -> Recipe:
    if recipe.form is Form.PIL and not isinstance(step, v2.Transform):
        raise Unsupported("needs a tensor, and is given a PIL image")
    shape: dict[str, Argument] = {
        "scale": interval("scale", step.scale, 0),
        "log_ratio": tuple(map(math.log, interval("ratio", step.ratio, 1e-8))),
        "count": (1, 1),
    }
    if isinstance(step, v2.Transform):
        shape["log_ratio"] = interval("ratio", read_private(step, "_log_ratio").tolist())
    value = step.value
    if value is None or isinstance(value, str):
        return add_erasing(recipe, step.p, shape, "pixel")
    return add_erasing(recipe, step.p, shape, value if isinstance(value, Sequence) else [value])


RULES: dict[type, Rule] = in_both_versions(RandomErasing=_random_erasing)
