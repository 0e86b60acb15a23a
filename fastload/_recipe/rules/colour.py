"""Rules for colour adjustments and blur."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from PIL import Image
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.op import NOTHING, Op, choose, sometimes
from fastload._recipe.recipe import Recipe, Rule, all_levels, in_both_versions
from fastload._recipe.rules.arguments import (
    Magnitude,
    interval,
    library_of,
    need_levels,
    number,
    one_of,
)


@cache
def _turns_hue_backwards() -> bool:
    """Older torchvisions cast a negative float to a byte, which gives 0 on Arm."""
    with np.errstate(invalid="ignore"):
        if np.array(-64.0).astype(np.uint8) == 192:
            return True
    red = Image.new("RGB", (1, 1), "red")
    return bool(v2.functional.adjust_hue(red, -0.25).tobytes() != red.tobytes())


def adjustment(name: str, amount: Magnitude, library: str, recipe: Recipe) -> Op:
    """An op of csrc/ops/colour.cpp, or "invert"."""
    need_levels(recipe)
    if recipe.channels == 1 and name in ("grey", "saturation", "hue"):
        return NOTHING
    if name == "hue" and library == "pillow" and not _turns_hue_backwards():
        raise Unsupported("turns the hue, which this torchvision does only one way on this CPU")
    if name == "invert":
        name, amount = "solarize", one_of(0)
    return Op(name, {**amount, "library": library, "channels": recipe.channels})


def _maybe(name: str, amount: Magnitude, step: Any, recipe: Recipe) -> Recipe:
    return recipe.then(
        sometimes(step.p, adjustment(name, amount, library_of(step, recipe), recipe))
    )


def _without_amount(name: str) -> Rule:
    return lambda step, recipe: _maybe(name, {}, step, recipe)


def _posterize(step: Any, recipe: Recipe) -> Recipe:
    # The libraries and their releases disagree on whether 0 bits is black or an error.
    if not isinstance(step.bits, int) or not 1 <= step.bits <= 8:
        raise Unsupported(f"has bits={step.bits!r}")
    return _maybe("posterize", one_of(step.bits), step, recipe)


def _solarize(step: Any, recipe: Recipe) -> Recipe:
    limits = () if library_of(step, recipe) == "pillow" else (0, 255)
    return _maybe("solarize", one_of(number("threshold", step.threshold, *limits)), step, recipe)


def _sharpness(step: Any, recipe: Recipe) -> Recipe:
    factor = number("sharpness_factor", step.sharpness_factor, 0)
    return _maybe("sharpness", one_of(factor), step, recipe)


def _colour_jitter(step: Any, recipe: Recipe) -> Recipe:
    ops = []
    for name in ("brightness", "contrast", "saturation", "hue"):
        if (ends := getattr(step, name)) is not None:
            limits = (-0.5, 0.5) if name == "hue" else (0,)
            amount: Magnitude = {"between": interval(name, ends, *limits)}
            ops.append(adjustment(name, amount, library_of(step, recipe), recipe))
    return recipe.then(choose(ops, count=len(ops), repeats=False)) if ops else recipe


def _grayscale(step: Any, recipe: Recipe) -> Recipe:
    channels, library = step.num_output_channels, library_of(step, recipe)
    if channels not in (1, 3):
        raise Unsupported(f"has num_output_channels={channels!r}")
    grey = adjustment("grey", {}, library, recipe)
    if library == "tensor-v1":
        channels = min(channels, recipe.channels)  # It never adds channels to a tensor.
    return recipe.then(grey, table=all_levels(channels))


def _rgb(_step: Any, recipe: Recipe) -> Recipe:
    if recipe.channels == 3:
        return recipe
    need_levels(recipe)
    return replace(recipe, table=all_levels(3))


def _gaussian_blur(step: Any, recipe: Recipe) -> Recipe:
    need_levels(recipe)
    kernel = tuple(step.kernel_size)
    if len(kernel) != 2 or any(number("kernel_size", side, 1) % 2 != 1 for side in kernel):
        raise Unsupported(f"has kernel_size={kernel}")
    sigma = interval("sigma", step.sigma, 1e-8)
    return recipe.then(Op("blur", {"kernel": kernel, "between": sigma}))


RULES: dict[type, Rule] = {
    v2.RGB: _rgb,
    **in_both_versions(
        ColorJitter=_colour_jitter,
        Grayscale=_grayscale,
        RandomGrayscale=_without_amount("grey"),
        RandomInvert=_without_amount("invert"),
        RandomAutocontrast=_without_amount("autocontrast"),
        RandomEqualize=_without_amount("equalize"),
        RandomPosterize=_posterize,
        RandomSolarize=_solarize,
        RandomAdjustSharpness=_sharpness,
        GaussianBlur=_gaussian_blur,
    ),
}
