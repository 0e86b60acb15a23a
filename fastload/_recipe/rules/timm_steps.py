"""Rules for timm's crops, conversions and erasing, found by class name: timm is optional."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torchvision import transforms as v1

from fastload._errors import Unsupported
from fastload._recipe.op import Argument, Op
from fastload._recipe.recipe import Form, Recipe, Rule
from fastload._recipe.rules import conversion
from fastload._recipe.rules.arguments import interval, number
from fastload._recipe.rules.containers import add_one_of
from fastload._recipe.rules.erasing import add_erasing
from fastload._recipe.rules.geometry import add_crop, add_resize, random_area_crop, width_and_height
from fastload._recipe.rules.padding import add_padding


def _add_resize(step: Any, recipe: Recipe, op_name: str, **target: Any) -> Recipe:
    """timm's `interpolation` may be several, of which each image draws one."""
    modes = step.interpolation
    branches = [
        add_resize(SimpleNamespace(interpolation=mode, antialias=True), recipe, op_name, **target)
        for mode in (modes if isinstance(modes, tuple | list) else [modes])
    ]
    return branches[0] if len(branches) == 1 else add_one_of(recipe, branches)


def _random_resized_crop(step: Any, recipe: Recipe) -> Recipe:
    cropped = recipe.then(random_area_crop(step.scale, step.ratio))
    return _add_resize(step, cropped, "resize", **width_and_height(step.size))


def _resize_keep_ratio(step: Any, recipe: Recipe) -> Recipe:
    return _add_resize(
        step,
        recipe,
        "resize_keeping_ratio",
        **width_and_height(step.size),
        longest=number("longest", step.longest, 0, 1),
        zoom_chance=number("random_scale_prob", step.random_scale_prob),
        zoom=interval("random_scale_range", step.random_scale_range, 1e-8),
        zooms_area=bool(step.random_scale_area),
        warp_chance=number("random_aspect_prob", step.random_aspect_prob),
        ratio=interval("random_aspect_range", step.random_aspect_range, 1e-8),
    )


def _center_crop_or_pad(step: Any, recipe: Recipe) -> Recipe:
    padded = add_padding(step, recipe, at_least=step.size, doubles=False)
    return add_crop("center_crop", step.size, padded)


def _random_crop_or_pad(step: Any, recipe: Recipe) -> Recipe:
    return add_crop("random_crop", step.size, add_padding(step, recipe, at_least=step.size))


def _trim_border(step: Any, recipe: Recipe) -> Recipe:
    border = step.border_size
    if not isinstance(border, int) or not 0 <= border < 1e8:
        raise Unsupported(f"has border_size={border!r}")
    return recipe.then(Op("trim", {"border": border}), size=None)


def _unless_tensor(make_step: Callable[[], Any]) -> Rule:
    def rule(_step: Any, recipe: Recipe) -> Recipe:
        return conversion.convert(make_step(), recipe) if recipe.form is Form.PIL else recipe

    return rule


def _random_erasing(step: Any, recipe: Recipe) -> Recipe:
    if recipe.form is Form.PIL:
        raise Unsupported("needs a tensor, and is given a PIL image")
    if str(step.device) != "cpu":
        raise Unsupported(f"has device={step.device!r}")
    shape: dict[str, Argument] = {
        "scale": interval("min_area, max_area", (step.min_area, step.max_area), 0),
        "log_ratio": interval("log_aspect_ratio", step.log_aspect_ratio),
        "count": interval("min_count, max_count", (step.min_count, step.max_count), 0),
    }
    noise = "pixel" if step.per_pixel else "patch" if step.rand_color else None
    return add_erasing(recipe, step.probability, shape, noise or [0])


RULES: dict[str, Rule] = {
    "timm.data.transforms.RandomResizedCropAndInterpolation": _random_resized_crop,
    "timm.data.transforms.ResizeKeepRatio": _resize_keep_ratio,
    "timm.data.transforms.CenterCropOrPad": _center_crop_or_pad,
    "timm.data.transforms.RandomCropOrPad": _random_crop_or_pad,
    "timm.data.transforms.TrimBorder": _trim_border,
    "timm.data.transforms.MaybeToTensor": _unless_tensor(v1.ToTensor),
    "timm.data.transforms.MaybePILToTensor": _unless_tensor(v1.PILToTensor),
    "timm.data.random_erasing.RandomErasing": _random_erasing,
}
