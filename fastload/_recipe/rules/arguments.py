"""Reads arguments that many transforms share, or raises Unsupported with the argument's name."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastload._errors import Altered, Unsupported
from fastload._recipe.op import Argument
from fastload._recipe.recipe import Form, Recipe
from fastload._torch_private.vision import read_private, transformed_types

# The arguments that say how strongly an op acts; see csrc/ops/magnitude.cpp.
Magnitude = dict[str, Argument]

_TYPES = {Form.PIL: Image.Image, Form.TENSOR: torch.Tensor, Form.TV_IMAGE: tv_tensors.Image}


def number(name: str, value: Any, low: float = -1e8, high: float = 1e8) -> float:
    """A real number from `low` to `high`. NaN is refused."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise Unsupported(f"has {name}={value!r}")
    return float(value)


def numbers(name: str, values: Any, low: float = -1e8, high: float = 1e8) -> tuple[float, ...]:
    try:
        return tuple(number(name, value, low, high) for value in values)
    except Unsupported:
        raise Unsupported(f"has {name}={values!r}") from None


def interval(name: str, values: Any, low: float = -1e8, high: float = 1e8) -> tuple[float, ...]:
    """Two numbers in rising order."""
    ends = numbers(name, values, low, high)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise Unsupported(f"has {name}={values!r}")
    return ends


def weights(name: str, values: Any, count: int) -> tuple[float, ...]:
    """The relative probabilities of `count` choices. None makes them equal."""
    odds = (1.0,) * count if values is None else numbers(name, values, 0, 1e300)
    if len(odds) != count or not 0 < sum(odds) < math.inf:
        raise Unsupported(f"has {name}={values!r} for {count} choices")
    return odds


def one_of(*values: float) -> Magnitude:
    return {"one_of": values}


def library_of(step: Any, recipe: Recipe) -> str:
    """The library that would run the step on this form of image. Each rounds in its own way."""
    if recipe.form is Form.PIL:
        return "pillow"
    return "tensor-v2" if isinstance(step, v2.Transform) else "tensor-v1"


def is_transformed(step: Any, recipe: Recipe) -> bool:
    """Whether the step acts on this form of image. v2 passes over types that it does not list."""
    kind = _TYPES[recipe.form]
    return any(not isinstance(t, type) or issubclass(kind, t) for t in transformed_types(step))


def need_levels(recipe: Recipe) -> None:
    """For steps that compute with the values, which the core holds only as 8-bit levels."""
    if not recipe.holds_levels:
        raise Unsupported(f"works on a {recipe.dtype} tensor; move it before the conversion")
    if recipe.erases_values:
        raise Unsupported("follows a RandomErasing of converted values")


def need_whole_levels(recipe: Recipe) -> None:
    """For steps that the core cannot run after a float resize, whose result is not 8-bit."""
    if recipe.keeps_fractions:
        raise Unsupported("follows the resize of a float tensor; move it before the conversion")


def need_unedited_ratio(step: Any) -> None:
    """v2 draws from logarithms that it took at construction, and falls back on `ratio` itself."""
    ends = zip(read_private(step, "_log_ratio").tolist(), step.ratio, strict=True)
    if any(abs(cached - math.log(end)) > 1e-5 for cached, end in ends):
        raise Altered(f"{type(step).__name__} still draws from the ratio that it was made with")


def fill_of(step: Any, recipe: Recipe) -> Any:
    """The step's `fill`. In v2 it may depend on the type of the input."""
    if not isinstance(step, v2.Transform):
        return step.fill
    get_fill = read_private(read_private(v2, "_utils"), "_get_fill")
    return get_fill(read_private(step, "_fill"), _TYPES[recipe.form])


def fill_pixel(fill: Any, recipe: Recipe) -> tuple[float, ...]:
    """The 8-bit RGB pixel that the recipe's table turns into `fill`."""
    given = [0] if fill is None else fill if isinstance(fill, Sequence) else [fill]
    values = numbers("fill", given, 0, 255)
    is_whole = recipe.form is Form.PIL or all(value.is_integer() for value in values)
    if len(values) not in (1, recipe.channels) or not is_whole:
        raise Unsupported(
            f"has fill={fill!r} for {recipe.channels} channels of {recipe.form.value}"
        )
    if not recipe.holds_levels and (any(values) or not recipe.black_is_zero):
        raise Unsupported(f"has fill={fill!r} on converted values; move it before the conversion")
    return values * (3 // len(values))
