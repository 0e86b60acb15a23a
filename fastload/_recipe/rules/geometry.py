"""Rules for crops, resizes and flips."""

import operator
from collections.abc import Sequence
from typing import Any

import PIL
import torch
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.op import Argument, Op, sometimes
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import need_unedited_ratio, need_whole_levels
from fastload._torch_private.vision import v2_resizes_bytes

PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By their codes.


def interpolation_name(interpolation: Any) -> str:
    """Torchvision takes an InterpolationMode, its name, or one of Pillow's codes."""
    if isinstance(interpolation, int) and 0 <= interpolation < len(PILLOW_FILTERS):
        return PILLOW_FILTERS[interpolation]
    return str(getattr(interpolation, "value", interpolation))


def _pillow_passes(version: str) -> str:
    """How this release orders and rounds a resize's two passes; see csrc/pixels/resize.h."""
    if ".post" in version:
        return "tensor-bytes"  # Pillow-SIMD, on which torch's kernels are modelled.
    release = tuple(int(part) for part in version.split(".")[:2])
    if release >= (13, 0):
        return "cheaper-first"
    return "tall-first" if release >= (12, 2) else "horizontal-first"


def pillow_method(name: str) -> dict[str, Argument]:
    """The arguments that make a native resize match Pillow's."""
    name = "nearest" if name == "nearest-exact" else name
    if name not in PILLOW_FILTERS:
        raise Unsupported(f"has interpolation={name!r}")
    return {"filter": name, "passes": _pillow_passes(PIL.__version__)}


def _tensor_method(step: Any, name: str, recipe: Recipe) -> dict[str, Argument]:
    if name in ("nearest", "nearest-exact"):
        return {"filter": f"tensor-{name}", "passes": "tensor-bytes"}
    if name != "bilinear" and not (name == "bicubic" and step.antialias):
        raise Unsupported(f"has interpolation={name!r}, antialias={step.antialias} on a tensor")
    if not recipe.holds_levels and (recipe.dtype != torch.float32 or recipe.formula is None):
        raise Unsupported(f"resizes a {recipe.dtype} tensor; resize before converting")
    on_bytes = recipe.holds_levels and isinstance(step, v2.Transform) and v2_resizes_bytes(name)
    return {
        "filter": name if step.antialias else "aliased-bilinear",
        "passes": "tensor-bytes" if on_bytes else "unrounded",
    }


def add_resize(step: Any, recipe: Recipe, op_name: str, **target: Any) -> Recipe:
    """Add a resizing op, with the filter that the step's `interpolation` means here."""
    if recipe.keeps_fractions:
        raise Unsupported("resizes a float tensor for the second time")
    name = interpolation_name(step.interpolation)
    method = pillow_method(name) if recipe.form is Form.PIL else _tensor_method(step, name, recipe)
    if method["passes"] == "unrounded" and 1 in (target.get("width"), target.get("short_side")):
        raise Unsupported("resizes floats to one column, which older releases of torch garble")
    return recipe.then(
        Op(op_name, {**target, **method}),
        size=(target["width"], target["height"]) if op_name == "resize" else None,
        keeps_fractions=method["passes"] == "unrounded" and not recipe.holds_levels,
    )


def _side(length: Any) -> int:
    if not hasattr(length, "__index__") or length < 1:
        raise Unsupported(f"has a size of {length!r}")
    return operator.index(length)


def width_and_height(size: Sequence[Any]) -> dict[str, int]:
    """Name the two sides of torchvision's (height, width)."""
    height, width = size
    return {"width": _side(width), "height": _side(height)}


def _resize(step: Any, recipe: Recipe) -> Recipe:
    size = step.size if isinstance(step.size, Sequence | None) else [step.size]
    if size is not None and len(size) == 2:
        if step.max_size is not None:
            raise Unsupported("has both max_size and an exact size")
        return add_resize(step, recipe, "resize", **width_and_height(size))
    short_side = 0 if size is None else _side(size[0])
    max_side = 0 if step.max_size is None else _side(step.max_size)
    if 0 < max_side <= short_side:
        raise Unsupported("has a max_size that is not above its size")
    return add_resize(step, recipe, "resize_to_fit", short_side=short_side, max_side=max_side)


def add_crop(op_name: str, size: Sequence[Any], recipe: Recipe) -> Recipe:
    sides = width_and_height(size)
    return recipe.then(Op(op_name, {**sides}), size=(sides["width"], sides["height"]))


def _center_crop(step: Any, recipe: Recipe) -> Recipe:
    # A small image is padded with zeros, which the core can only add as black pixels.
    can_pad = recipe.black_is_zero and not recipe.keeps_fractions and not recipe.erases_values
    if not can_pad and not _always_covers(recipe, step.size):
        raise Unsupported("may have to pad a float tensor; crop before converting")
    return add_crop("center_crop", step.size, recipe)


def _always_covers(recipe: Recipe, crop: Sequence[int]) -> bool:
    if recipe.size is not None:
        return recipe.size[0] >= crop[1] and recipe.size[1] >= crop[0]
    last = recipe.ops[-1].arguments if recipe.ops else {}
    short_side = last.get("short_side")
    return isinstance(short_side, int) and short_side >= max(crop) and not last["max_side"]


def random_area_crop(scale: Sequence[float], ratio: Sequence[float]) -> Op:
    """The crop of RandomResizedCrop."""
    if not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        raise Unsupported(f"has scale={scale}, ratio={ratio}")
    return Op("random_area_crop", {"scale": tuple(scale), "ratio": tuple(ratio)})


def _random_resized_crop(step: Any, recipe: Recipe) -> Recipe:
    cropped = recipe.then(random_area_crop(step.scale, step.ratio))
    if isinstance(step, v2.Transform):
        need_unedited_ratio(step)
    return add_resize(step, cropped, "resize", **width_and_height(step.size))


def _horizontal_flip(step: Any, recipe: Recipe) -> Recipe:
    return recipe.then(Op("horizontal_flip", {"probability": float(step.p)}))


def _vertical_flip(step: Any, recipe: Recipe) -> Recipe:
    need_whole_levels(recipe)
    return recipe.then(sometimes(step.p, Op("vertical_flip")))


RULES: dict[type, Rule] = in_both_versions(
    Resize=_resize,
    CenterCrop=_center_crop,
    RandomResizedCrop=_random_resized_crop,
    RandomHorizontalFlip=_horizontal_flip,
    RandomVerticalFlip=_vertical_flip,
)
