"""Rules for timm's RandAugment and AutoAugment, found by class name: timm is optional.

Here "level" is timm's word for a strength from 0 to 10, which an op's `level_fn` scales.
"""

import math
import sys
from functools import partial
from typing import Any

from fastload._errors import Unsupported
from fastload._patches.own_code import is_library_own
from fastload._recipe.op import Argument, Op, choose, sequence, sometimes
from fastload._recipe.recipe import Form, Recipe, Rule
from fastload._recipe.rules.arguments import Magnitude, fill_pixel, number, weights
from fastload._recipe.rules.colour import adjustment
from fastload._recipe.rules.warp import pillow_sampling
from fastload._torch_private.vision import read_private

_MODULE = "timm.data.auto_augment"

# By the name of an AugmentOp's `aug_fn`.
_COLOUR_OPS = {
    "auto_contrast": "autocontrast",
    "color": "saturation",
    "desaturate": "saturation",
    "gaussian_blur": "box_blur",
    "gaussian_blur_rand": "box_blur",
    **{name: name for name in ("equalize", "invert", "posterize", "solarize", "solarize_add")},
    **{name: name for name in ("contrast", "brightness", "sharpness")},
}
_WARPS: dict[str, tuple[str, dict[str, Argument]]] = {
    "rotate": ("rotate", {"expand": False}),
    **{f"shear_{axis}": ("shear", {"axis": axis}) for axis in "xy"},
    **{
        f"translate_{axis}_{unit}": (
            "shift",
            {"axis": axis, "is_share": unit == "rel", "whole_pixels": False},
        )
        for axis in "xy"
        for unit in ("rel", "abs")
    },
}


def _linear(
    gain: float,
    offset: float = 0,
    limits: tuple[float, float] = (-math.inf, math.inf),
    *,
    is_signed: bool = False,
    is_whole: bool = False,
) -> Magnitude:
    """offset + gain * level / 10; see `by_level` in csrc/ops/magnitude.cpp."""
    linear: Magnitude = {"gain": gain, "offset": offset, "limits": limits}
    return linear | {"is_signed": is_signed, "is_whole": is_whole}


# By the name of an AugmentOp's `level_fn`.
_LEVEL_FUNCTIONS = {
    "_rotate_level_to_arg": _linear(30, is_signed=True),
    "_shear_level_to_arg": _linear(0.3, is_signed=True),
    "_enhance_level_to_arg": _linear(1.8, 0.1),
    "_enhance_increasing_level_to_arg": _linear(0.9, 1, (0.1, math.inf), is_signed=True),
    "_posterize_level_to_arg": _linear(4, is_whole=True),
    "_posterize_increasing_level_to_arg": _linear(-4, 4, is_whole=True),
    "_posterize_original_level_to_arg": _linear(4, 4, is_whole=True),
    "_solarize_level_to_arg": _linear(256, is_whole=True),
    "_solarize_increasing_level_to_arg": _linear(-256, 256, is_whole=True),
    "_solarize_add_level_to_arg": _linear(110, 0, (0, 128), is_whole=True),
}
# These depend on the op's own options too.
_MINMAX, _PIXELS, _SHARE = (
    f"_{name}_level_to_arg" for name in ("minmax", "translate_abs", "translate_rel")
)


def _name_in_timm(function: Any) -> str:
    """The name of a function or class of timm's, or an empty string for any other."""
    is_timms = getattr(function, "__module__", None) == _MODULE and is_library_own(function)
    return function.__name__ if is_timms else ""


def _level_function_of(op: Any) -> Magnitude:
    is_partial = isinstance(op.level_fn, partial) and not op.level_fn.args
    name = _name_in_timm(op.level_fn.func if is_partial else op.level_fn)
    options = op.level_fn.keywords if is_partial else {}
    if name == _MINMAX and options.get("clamp", True):
        low, high = options.get("min_val", 0), options.get("max_val", 1)
        return _linear(high - low, low, (low, high))
    if name == _PIXELS:
        return _linear(number("translate_const", op.hparams["translate_const"]), is_signed=True)
    if name == _SHARE:
        return _linear(
            number("translate_pct", op.hparams.get("translate_pct", 0.45)), is_signed=True
        )
    if name in _LEVEL_FUNCTIONS:
        return _LEVEL_FUNCTIONS[name]
    if name:  # It is timm's own, so it may be one that we know under a new name.
        for known in (*_LEVEL_FUNCTIONS, _MINMAX, _PIXELS, _SHARE):
            read_private(sys.modules[_MODULE], known)
    raise Unsupported(f"has its own level_fn for {op.name}")


def _amount_of(op: Any) -> Magnitude:
    if op.level_fn is None:
        return {}
    return _level_function_of(op) | {
        "level": number("magnitude", op.magnitude),
        "noise": max(0, number("magnitude_std", op.magnitude_std, high=math.inf)),
        "top_level": number("magnitude_max", op.magnitude_max or 10, 0, 1000),
    }


def _sampling_of(op: Any, recipe: Recipe) -> dict[str, Argument]:
    modes, fill = op.kwargs["resample"], op.kwargs["fillcolor"]
    names = [pillow_sampling(m) for m in (modes if isinstance(modes, tuple | list) else [modes])]
    if len(names) not in (1, 2):
        raise Unsupported(f"has interpolation={modes!r}")
    # Pillow reads a single number as a packed RGB value, not as a grey level.
    is_colour = isinstance(fill, tuple) and all(isinstance(level, int) for level in fill)
    if not is_colour or len(fill) != recipe.channels or len(op.kwargs) != 2:
        raise Unsupported(f"has img_mean={fill!r} for {recipe.channels} channels")
    return {"sampling": names[0], "or_sampling": names[-1], "fill": fill_pixel(fill, recipe)}


def _compile_op(op: Any, recipe: Recipe) -> Op:
    if recipe.form is not Form.PIL:
        raise Unsupported("needs a PIL image, and is given a tensor")
    if _name_in_timm(type(op)) != "AugmentOp":
        raise Unsupported(f"holds a {type(op).__name__}, which is not timm's AugmentOp")
    name, amount = _name_in_timm(op.aug_fn), _amount_of(op)
    if name in _WARPS:
        op_name, arguments = _WARPS[name]
        return sometimes(op.prob, Op(op_name, amount | arguments | _sampling_of(op, recipe)))
    if name not in _COLOUR_OPS:
        raise Unsupported(f"has its own aug_fn for {op.name}")
    if name == "desaturate":
        amount = _complement(amount)
    elif name == "gaussian_blur_rand":
        amount = amount | {"then_up_to": (0.1, 2)}
    return sometimes(op.prob, adjustment(_COLOUR_OPS[name], amount, "pillow", recipe))


def _complement(amount: dict[str, Any]) -> Magnitude:
    """One minus the amount, kept from 0 to 1."""
    low, high = (min(max(1 - limit, 0), 1) for limit in reversed(amount["limits"]))
    return amount | {"gain": -amount["gain"], "offset": 1 - amount["offset"], "limits": (low, high)}


def _rand_augment(step: Any, recipe: Recipe) -> Recipe:
    ops = [_compile_op(op, recipe) for op in step.ops]
    odds = weights("choice_weights", step.choice_weights, len(ops))
    repeats = step.choice_weights is None
    most = 1e8 if repeats else sum(each > 0 for each in odds)
    count = int(number("num_layers", step.num_layers, 0, most))
    return recipe.then(choose(ops, odds, count=count, repeats=repeats))


def _auto_augment(step: Any, recipe: Recipe) -> Recipe:
    policies = [sequence(*(_compile_op(op, recipe) for op in policy)) for policy in step.policy]
    return recipe.then(choose(policies))


RULES: dict[str, Rule] = {
    f"{_MODULE}.RandAugment": _rand_augment,
    f"{_MODULE}.AutoAugment": _auto_augment,
    f"{_MODULE}.AugmentOp": lambda step, recipe: recipe.then(_compile_op(step, recipe)),
}
