"""Runs every step's trial, to say in advance which steps this process will leave to the libraries.

A loader runs only the trials that its dataset needs, and does so in its workers.
"""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any

import torch
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from fastload import _core
from fastload._lazy import (
    checks,
    draws,
    eager_sources,
    image_sources,
    image_steps,
    images,
    targets,
    tensor_sources,
    tensor_steps,
    tensors,
)
from fastload._lazy.scope import History, Scope, using
from fastload._recipe.rules.geometry import PILLOW_FILTERS
from fastload._torch_private.deferred import has_modes

# A step as its user would call it, then its trial and that trial's arguments.
_Entry = tuple[str, checks.Trial, tuple[Hashable, ...]]


def _in_pillow() -> Iterator[_Entry]:
    yield "JPEG decoding", image_sources._decoded, ()
    if "PNG" in _core.formats():
        yield "PNG decoding", eager_sources._loaded_pngs, ()
    if "WEBP" in _core.formats():
        yield "WebP decoding", eager_sources._loaded_webps, ()
    yield "frombytes", checks.test_images, ()
    yield "convert", images._converted, ()
    yield "crop", images._cropped, ()
    yield "transpose", images._transposed, ()
    yield "point", images._looked_up, ()
    yield "GaussianBlur", images._blurred, ()
    yield "SMOOTH", images._smoothed, ()
    for code, name in enumerate(PILLOW_FILTERS):
        yield f"{name} resize", images._resized, (code,)
    for method, (name, _) in image_steps._MAPS.items():
        for sampling in "nearest", "bilinear", "bicubic":
            code = PILLOW_FILTERS.index(sampling)
            yield f"{sampling} {name}", image_steps._warped, (method, code)
    yield "padding", image_steps._padded, ()
    for name in "brightness", "contrast", "saturation", "sharpness":
        yield name, image_steps._enhanced, (name,)
    for name in "autocontrast", "equalize":
        yield name, image_steps._levelled, (name,)
    yield "hue", image_steps._hue_turned, ()
    yield "grayscale", image_steps._greyed, ()


def _in_torchvision() -> Iterator[_Entry]:
    yield "RandomResizedCrop's draws", draws._drawn, ()
    yield "conversion to a tensor", tensor_sources._converted, ()
    yield "decode_image", tensor_sources._decoded, ()
    yield "a tensor's crops, flips and padding", tensor_steps._moved, ()
    for mode in v1.InterpolationMode:
        if _has_tensor_kernel(mode):
            yield f"a tensor's {mode.value} resize", tensor_steps._scaled, (mode,)
    for label, version in ("v1", v1), ("v2", v2):
        for name, (_, limits) in targets.COLOUR_STEPS.items():
            yield f"{label}'s {name} of a tensor", tensor_steps._adjusted, (version, name, limits)


def _has_tensor_kernel(mode: v1.InterpolationMode) -> bool:
    try:
        v2.resize(torch.zeros(1, 2, 2, device="cpu"), [1, 1], mode)
    except Exception:
        return False
    return True


def by_library() -> dict[str, list[_Entry]]:
    in_torchvision = [] if setting_against_tensors() else list(_in_torchvision())
    return {"Pillow": list(_in_pillow()), "torchvision": in_torchvision}


def setting_against_tensors() -> str | None:
    """A setting of the user's under which some or all steps on tensors are not deferred."""
    if has_modes():
        return "a mode is active, such as that of torch.set_default_device"
    if torch.get_default_dtype() != torch.float32 or torch.is_autocast_enabled("cpu"):
        return "autocast or the default dtype changes their precision"
    return None


def steps_off() -> dict[str, list[str]]:
    """For each library, the steps whose results differ from ours, or that we cannot take over."""
    patches = targets.image_access(), targets.functions()
    are_in_place = [each.acquire() for each in patches]
    try:
        if not all(are_in_place):
            return {}
        return {
            library: [name for name, *trial in entries if not _is_on(*trial)]
            for library, entries in by_library().items()
        }
    finally:
        for each in patches:
            each.release()


@cache
def _is_on(trial: checks.Trial, arguments: tuple[Hashable, ...]) -> bool:
    """A trial also passes if every call falls back on the library, so this gives no verdict."""
    if not checks.agrees(trial, arguments):
        return False
    with using(Scope(History(), stock_tensors=[], is_checking=True)):
        return trial is draws._drawn or any(map(_is_deferred, trial(*arguments)))


def _is_deferred(result: Any) -> bool:
    if isinstance(result, torch.Tensor):
        return tensors.state_of(result) is not None
    result.load()
    return images.is_deferred(result)
