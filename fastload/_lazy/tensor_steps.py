"""Deferred forms of torchvision's kernels for tensors, in v1 and v2.

Each takes the scope and the kernel that it stands for, and then that kernel's arguments. It raises
if it does not understand them, and the kernel then runs, which makes its input real.
"""

import marshal
import math
from collections.abc import Callable, Iterator
from operator import index
from typing import Any

import torch
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from fastload._errors import Unsupported
from fastload._lazy import steps, tensors
from fastload._lazy.checks import require_match, test_images
from fastload._lazy.forms import SIDE, Form
from fastload._lazy.pixels import Pixels
from fastload._lazy.scope import Scope
from fastload._lazy.tensor_sources import from_image, new_tensor
from fastload._lazy.tensors import State
from fastload._recipe.op import Op
from fastload._recipe.rounding import needs_fusing_torch, torch_fuses
from fastload._recipe.rules.geometry import interpolation_name
from fastload._torch_private.deferred import has_modes, resized_size

_Function = Callable[..., Any]
_BILINEAR = v1.InterpolationMode.BILINEAR
# So many levels still add up without rounding in a float32.
_MOST_SUMMED_EXACTLY = 2**24 // 255


def _state_of(scope: Scope, tensor: Any) -> State:
    scope.history.sites.reached_step(tensor)
    state = tensors.state_of(tensor)
    if state is None or state.real is not None or has_modes():
        raise Unsupported("is real")
    if state.is_inference != torch.is_inference_mode_enabled():
        raise Unsupported("comes from another mode")
    return state


def _levels_of(scope: Scope, tensor: Any) -> State:
    if not (state := _state_of(scope, tensor)).form.holds_levels:
        raise Unsupported("works on converted values")
    return state


def _frozen(value: Any) -> Any:
    """An argument as a key. Equal keys mean equal results, so types count, and the sign of 0."""
    if type(value) in (list, tuple):
        if set(map(type, value)) == {float}:
            return marshal.dumps(value, 2)  # The usual mean or std, several times as quickly.
        return type(value), *map(_frozen, value)
    if type(value) is torch.Tensor and value.numel() <= 3 and not value.requires_grad:
        return value.dtype, value.device, _frozen(value.tolist())
    if isinstance(value, float):
        return type(value), value.hex()
    if type(value) in (int, bool, str, torch.dtype, type(None)):
        return type(value), value
    raise Unsupported(f"has the argument {value!r}")


def _viewing(scope: Scope, tensor: Any, pixels: Pixels, form: Form, take: _Function) -> Any:
    if min(pixels.size) < 2:
        raise Unsupported("is one pixel wide")
    return _handed_on(scope, "view", tensors.view(scope, tensor, pixels, form, take), form)


def _handed_on(scope: Scope, step: str, tensor: Any, form: Form) -> Any:
    """As `new_tensor`, for a result that lies in the memory of its input."""
    if scope.stock_tensors is None:
        sites = scope.history.sites
        if not sites.may_defer(site := sites.site((step, form))):
            sites.follow(site, tensors.make_real(tensor))
    return tensor


# Steps that map each value to another.


def _mapped(
    scope: Scope, original: _Function, tensor: Any, arguments: tuple[Any, ...], **more: Any
) -> Any:
    state = _state_of(scope, tensor)
    key = original, *map(_frozen, arguments)
    form, is_input, shares_memory, writes = state.form.after_mapping(
        key, lambda stand_in: original(stand_in, *arguments), **more
    )
    if not shares_memory:
        return new_tensor(scope, "map", state.pixels, form)
    if writes:
        if state.base is not None or state.views:
            raise Unsupported("writes to memory that another tensor shares")
        state.form = form.viewed(state.form.kind, False, False)
    if is_input:
        return _handed_on(scope, "map", tensor, form)
    return _viewing(scope, tensor, state.pixels, form, lambda real: real.as_subclass(form.kind))


def convert_dtype(scope: Scope, original: _Function, image: Any, dtype: Any = torch.float) -> Any:
    return _mapped(scope, original, image, (dtype,))


def to_dtype(
    scope: Scope, original: _Function, image: Any, dtype: Any = torch.float, scale: bool = False
) -> Any:
    return _mapped(scope, original, image, (dtype, scale))


def normalize(
    scope: Scope, original: _Function, tensor: Any, mean: Any, std: Any, inplace: bool = False
) -> Any:
    return _mapped(scope, original, tensor, (mean, std, inplace), normalises=(mean, std))


def to_image(scope: Scope, original: _Function, inpt: Any) -> Any:
    if isinstance(inpt, torch.Tensor):
        return _mapped(scope, original, inpt, ())
    return from_image(scope, original, inpt)


def to_pure_tensor(scope: Scope, original: _Function, step: Any, inpt: Any, params: Any) -> Any:
    return _mapped(scope, _as_pure_tensor, inpt, ())


def _as_pure_tensor(tensor: Any) -> Any:
    return tensor.as_subclass(torch.Tensor)


def erase(
    scope: Scope,
    original: _Function,
    tensor: Any,
    i: int,
    j: int,
    h: int,
    w: int,
    v: Any,
    inplace: bool = False,
) -> Any:
    """Paints on a real result, which saves the copy that the kernel would make first."""
    state = _state_of(scope, tensor)
    if inplace:
        raise Unsupported("makes no copy")
    form = state.form.after_moving(original, lambda x: original(x, 0, 0, 1, 1, 0))
    return original(tensors.compute(state.pixels, form), i, j, h, w, v, inplace=True)


# Steps that move pixels.


def flip(op: Op) -> _Function:
    def flipped(scope: Scope, original: _Function, tensor: Any) -> Any:
        state = _state_of(scope, tensor)
        require_match(_moved)
        form = state.form.after_moving(original, original)
        return new_tensor(scope, op.name, state.pixels.then(op), form)

    return flipped


def _inside(state: State, top: int, left: int, height: int, width: int) -> tuple[Pixels, Form]:
    """A crop, which is a view unless it has to be padded."""
    top, left, height, width = map(index, (top, left, height, width))
    whole_width, whole_height = state.pixels.size
    if min(top, left) < 0 or left + width > whole_width or top + height > whole_height:
        raise Unsupported("crops outside the image")
    if min(width, height) < 2:
        raise Unsupported("is one pixel wide")
    require_match(_moved)
    pixels = steps.crop(state.pixels, left, top, left + width, top + height)
    return pixels, state.form.viewed(state.form.kind, width < whole_width, height < whole_height)


def crop(
    scope: Scope, original: _Function, tensor: Any, top: int, left: int, height: int, width: int
) -> Any:
    box = tuple(map(index, (top, left, height, width)))
    pixels, form = _inside(_state_of(scope, tensor), *box)
    # v1 gives a plain tensor for any input.
    form = form.viewed(form.kind_after(original, lambda x: original(x, 0, 0, 2, 2)), False, False)
    return _viewing(scope, tensor, pixels, form, lambda real: original(real, *box))


def center_crop(scope: Scope, original: _Function, tensor: Any, output_size: Any) -> Any:
    state = _state_of(scope, tensor)
    sides = [*map(index, output_size if type(output_size) in (list, tuple) else [output_size])]
    height, width = sides * (2 // len(sides))
    if width > state.pixels.size[0] or height > state.pixels.size[1]:
        raise Unsupported("crops outside the image")
    left, top = (
        round((state.pixels.size[0] - width) / 2),
        round((state.pixels.size[1] - height) / 2),
    )
    pixels, form = _inside(state, top, left, height, width)
    return _viewing(scope, tensor, pixels, form, lambda real: original(real, [height, width]))


def _resized(
    scope: Scope, pixels: Pixels, form: Form, size: list[int], interpolation: Any, antialias: Any
) -> Any:
    name, (height, width) = interpolation_name(interpolation), size
    if type(interpolation) is not v1.InterpolationMode and type(interpolation) is not int:
        v2.InterpolationMode(interpolation)  # Raises for all but a mode's name.
    if (width, height) == pixels.size:
        raise Unsupported("gives its input")
    if name.startswith("nearest"):
        method = {"filter": f"tensor-{name}", "passes": "tensor-bytes"}
    elif name in ("bilinear", "bicubic", "lanczos") and antialias is True and form.holds_levels:
        method = {"filter": name, "passes": "tensor-bytes"}
    else:
        raise Unsupported("resizes through floats")
    mode = v1.InterpolationMode(name)
    require_match(_scaled, mode)
    trial_size = [SIDE - 3 * (height != pixels.size[1]), SIDE - 5 * (width != pixels.size[0])]
    form = form.after_moving((mode, *trial_size), lambda x: v2.resize(x, trial_size, mode))
    return new_tensor(scope, "resize", steps.resize(pixels, width, height, {**method}), form)


def resize(
    scope: Scope,
    _original: _Function,
    tensor: Any,
    size: Any,
    interpolation: Any = _BILINEAR,
    max_size: Any = None,
    antialias: Any = True,
) -> Any:
    state = _state_of(scope, tensor)
    target = resized_size(*state.shape[1:], size, max_size)
    return _resized(scope, state.pixels, state.form, target, interpolation, antialias)


def resized_crop(
    scope: Scope,
    _original: _Function,
    tensor: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = _BILINEAR,
    antialias: Any = True,
) -> Any:
    pixels, form = _inside(_state_of(scope, tensor), top, left, height, width)
    target = resized_size(index(height), index(width), size, None)
    return _resized(scope, pixels, form, target, interpolation, antialias)


def pad(
    scope: Scope,
    original: _Function,
    tensor: Any,
    padding: Any,
    fill: Any = 0,
    padding_mode: str = "constant",
) -> Any:
    state, sides = _levels_of(scope, tensor), steps.four_sides(padding)
    widths = padding if type(padding) in (tuple, list) else [padding]
    fill = 0 if fill is None else fill
    if type(fill) is not int or not 0 <= fill <= 255 or not all(type(w) is int for w in widths):
        raise Unsupported(f"has fill={fill!r}, padding={padding!r}")
    if not any(sides):
        raise Unsupported("adds nothing")
    pixels = steps.pad(state.pixels, sides, padding_mode, (fill,) * 3)
    require_match(_moved)
    trial_sides = [min(side, 1) for side in sides]
    form = state.form.after_moving(
        (original, padding_mode, *trial_sides), lambda x: original(x, trial_sides, 0, padding_mode)
    )
    return new_tensor(scope, "pad", pixels, form)


# Steps that change colours. They round differently in each version.


def adjust(
    name: str, version: Any, functional: str, limits: tuple[float, float] | None
) -> _Function:
    """The op `name` for a kernel that takes one number within `limits`, or none."""
    library = "tensor-v1" if version is v1 else "tensor-v2"
    trial_amounts = () if limits is None else (limits[1] / 4,)

    def adjusted(scope: Scope, original: _Function, tensor: Any, *given: Any, **named: Any) -> Any:
        state, amounts = _levels_of(scope, tensor), (*given, *named.values())
        if (named and named.keys() != {f"{name}_factor"}) or len(amounts) != len(trial_amounts):
            raise Unsupported("has other arguments")
        if limits and not (type(amounts[0]) is float and limits[0] <= amounts[0] <= limits[1]):
            raise Unsupported(f"has the argument {amounts[0]!r}")
        if state.form.channels != 3 or min(state.pixels.size) < 3:
            raise Unsupported("may give its input")
        if name == "contrast" and math.prod(state.pixels.size) > _MOST_SUMMED_EXACTLY:
            raise Unsupported("has a mean that depends on the order of torch's sum")
        # The core works in float32, and a trial's verdict outlasts these settings.
        if torch.get_default_dtype() != torch.float32 or torch.is_autocast_enabled("cpu"):
            raise Unsupported("works in another precision")
        require_match(_adjusted, version, functional, limits)
        form = state.form.after_moving(original, lambda x: original(x, *trial_amounts))
        op = steps.colour_op(name, amounts[0] if amounts else 0, library)
        return new_tensor(scope, name, state.pixels.then(op), form)

    return adjusted


# Trials, for `require_match`.


def _test_tensors() -> list[Any]:
    return [
        convert(image) for image in test_images() for convert in (v1.pil_to_tensor, v2.to_image)
    ]


def _moved() -> Iterator[torch.Tensor]:
    for version in v1, v2:
        for tensor in _test_tensors():
            yield from (version.hflip(tensor), version.vflip(tensor))
            for mode in ("constant", "edge", "reflect", "symmetric"):
                yield version.pad(tensor, [3, 0, 9, 5], 40, mode)
            yield version.hflip(version.center_crop(tensor, [20, 25]))
            yield version.crop(tensor, 3, 5, 20, 25)


def _require_fusing() -> None:
    if not torch_fuses():
        raise Unsupported("rounds otherwise in this build")


def _scaled(mode: v1.InterpolationMode) -> Iterator[torch.Tensor]:
    if mode is v1.InterpolationMode.BICUBIC:
        _require_fusing()
    for tensor in _test_tensors():
        for size in [24, 24], [13, 90], [83, 11], [97, 101], [45, 38]:
            yield v2.resize(tensor, size, mode)
            yield v2.resized_crop(tensor, 3, 5, 20, 25, size, mode)


def _adjusted(version: Any, functional: str, limits: tuple[float, float] | None) -> Iterator[Any]:
    if version is v2 and needs_fusing_torch(functional.removeprefix("adjust_"), "tensor-v2"):
        _require_fusing()
    amounts = (
        [[limits[0] + share * (limits[1] - limits[0])] for share in (0.01, 0.09, 0.73)]
        if limits
        else [[]]
    )
    for tensor in _test_tensors()[:2]:
        yield from [getattr(version, functional)(tensor, *amount) for amount in amounts]
