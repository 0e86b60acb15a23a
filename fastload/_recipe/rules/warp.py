"""Rules for rotations and other affine maps."""

from typing import Any

from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.op import Argument, Op
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import (
    fill_of,
    fill_pixel,
    interval,
    need_levels,
    need_whole_levels,
    numbers,
)
from fastload._recipe.rules.geometry import interpolation_name


def pillow_sampling(interpolation: Any) -> str:
    name = interpolation_name(interpolation)
    if name not in ("nearest", "bilinear", "bicubic"):
        raise Unsupported(f"has interpolation={name!r}")
    return name


def sampling_of(step: Any, recipe: Recipe) -> dict[str, Argument]:
    """The arguments that every op of csrc/ops/warp.cpp takes, for a step of torchvision."""
    need_whole_levels(recipe)
    name, fill = pillow_sampling(step.interpolation), fill_of(step, recipe)
    if name != "nearest":
        need_levels(recipe)
    if recipe.form is not Form.PIL:
        if name == "bicubic":
            raise Unsupported("has interpolation='bicubic' on a tensor")
        name = f"tensor-{name}" + ("-filled" if name == "bilinear" and fill is not None else "")
    return {"sampling": name, "fill": fill_pixel(fill, recipe)}


def _centre_of(step: Any) -> dict[str, Argument]:
    return {} if step.center is None else {"centre": numbers("center", step.center)}


def _rotation(step: Any, recipe: Recipe) -> Recipe:
    if step.expand and recipe.form is not Form.PIL:
        raise Unsupported("has expand=True on a tensor")
    rotation: dict[str, Argument] = {
        "between": interval("degrees", step.degrees),
        "expand": bool(step.expand),
    }
    return recipe.then(
        Op("rotate", rotation | _centre_of(step) | sampling_of(step, recipe)),
        size=None if step.expand else recipe.size,
    )


def _affine(step: Any, recipe: Recipe) -> Recipe:
    shear = tuple(step.shear or ())
    ranges: dict[str, Argument] = {
        "degrees": interval("degrees", step.degrees),
        "translate": numbers("translate", step.translate or (0, 0), 0, 1),
        "scale": interval("scale", step.scale or (1, 1), 1e-8),
        "shear_x": interval("shear", shear[:2] or (0, 0)),
        "shear_y": interval("shear", shear[2:] or (0, 0)),
        "is_v2": isinstance(step, v2.Transform),
    }
    return recipe.then(Op("random_affine", ranges | _centre_of(step) | sampling_of(step, recipe)))


RULES: dict[type, Rule] = in_both_versions(RandomRotation=_rotation, RandomAffine=_affine)
