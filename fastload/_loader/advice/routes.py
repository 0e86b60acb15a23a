"""Says which steps of a pipeline that runs in Python have their pixels deferred.

It follows the table in docs/reference/deferred-pixels.md. A step that is not listed is called
plain Python, even if some of its work is deferred.
"""

from enum import Enum, auto
from typing import Any

import torch
from torchvision.transforms import v2

from fastload._patches.own_code import is_library
from fastload._recipe.rounding import pillow_fuses, torch_fuses
from fastload._recipe.rules.geometry import interpolation_name
from fastload._torch_private import has_hooks


class Held(Enum):
    """What one step hands to the next."""

    IMAGE = auto()  # A PIL image.
    LEVELS = auto()  # A deferred uint8 tensor.
    VALUES = auto()  # Any other deferred tensor.
    REAL = auto()  # A tensor or an image that no step defers again.


_TO_VALUES = {"ToTensor", "MaybeToTensor", "ImageClassification"}
_TO_LEVELS = {"PILToTensor", "MaybePILToTensor", "ToImage"}
_CASTS = {"ToDtype", "ConvertImageDtype"}
_RESIZES = {"Resize", "RandomResizedCrop"}
_ON_ANY = {"Identity", "CenterCrop", "RandomCrop", "RandomHorizontalFlip", "RandomVerticalFlip"}
_ON_VALUES = _ON_ANY | _CASTS | {"Normalize", "ToImage", "ToPureTensor", "RandomErasing"}
_COLOURS = {"ColorJitter", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"}
_ON_LEVELS = _ON_VALUES | _COLOURS | {"Pad"}
_ON_IMAGES = {
    *(_ON_ANY | _COLOURS | _RESIZES | _TO_VALUES | _TO_LEVELS),
    *("Pad", "RandomRotation", "RandomAffine", "RandomPerspective", "FiveCrop", "TenCrop"),
    *("Grayscale", "RandomGrayscale", "RGB", "RandomInvert", "RandomPosterize", "RandomSolarize"),
    *("RandAugment", "TrivialAugmentWide", "AutoAugment"),
    *("RandomResizedCropAndInterpolation", "ResizeKeepRatio", "CenterCropOrPad", "RandomCropOrPad"),
}
# Left to a Pillow that rounds otherwise than the core.
_BLENDS_AND_WARPS = {
    *("ColorJitter", "RandomAdjustSharpness", "RandomRotation", "RandomAffine"),
    *("RandomPerspective", "RandAugment", "TrivialAugmentWide", "AutoAugment"),
}


def is_stock(step: Any) -> bool:
    """Whether it is one of torchvision's or timm's steps, and calls nothing of the user's."""
    kind = type(step)
    is_theirs = kind is torch.nn.Identity or str(kind.__module__).startswith(
        ("torchvision.", "timm.")
    )
    if not (is_theirs and is_library(kind.__module__)) or kind.__name__ == "Lambda":
        return False
    return not has_hooks(step) and "forward" not in vars(step)


def likely_start(steps: list[Any]) -> Held:
    """Steps that cast before any conversion are written for the result of `decode_image`."""
    names = (type(step).__name__ for step in steps)
    first = next((name for name in names if name in _TO_VALUES | _TO_LEVELS | _CASTS), None)
    return Held.LEVELS if first in _CASTS else Held.IMAGE


def after(step: Any, held: Held) -> tuple[bool, Held]:
    """Whether a stock step is deferred, and what it hands on."""
    name = type(step).__name__
    if name == "ToPILImage":
        return held is Held.IMAGE, Held.IMAGE
    if held is Held.IMAGE:
        if name in _TO_VALUES or name in _TO_LEVELS:
            return True, Held.VALUES if name in _TO_VALUES else Held.LEVELS
        if name in _BLENDS_AND_WARPS and pillow_fuses():
            return False, held
        return name in _ON_IMAGES, Held.REAL if name == "ToNumpy" else held
    if held is Held.REAL or not _is_deferred_on_tensor(step, held):
        return False, Held.REAL
    if name == "RandomErasing":  # It paints on the finished tensor.
        return True, Held.REAL
    keeps_levels = name != "Normalize" and (name not in _CASTS or step.dtype is torch.uint8)
    return True, held if keeps_levels else Held.VALUES


def _is_deferred_on_tensor(step: Any, held: Held) -> bool:
    name = type(step).__name__
    if type(step).__module__.startswith("timm."):
        return name in ("MaybeToTensor", "MaybePILToTensor")
    if isinstance(step, v2.Transform) and not torch_fuses() and _needs_fusing_torch(step):
        return False
    if name in _RESIZES and isinstance(step, v2.Transform):
        is_nearest = interpolation_name(step.interpolation).startswith("nearest")
        return is_nearest or (held is Held.LEVELS and step.antialias is True)
    if name == "RandomErasing" and step.inplace:
        return False
    if name == "RandomAdjustSharpness" and type(step.sharpness_factor) is not float:
        return False
    if held is Held.LEVELS:
        return name in _ON_LEVELS
    return name in _ON_VALUES and not (name == "RandomCrop" and step.padding)


def _needs_fusing_torch(step: Any) -> bool:
    name = type(step).__name__
    if name in _RESIZES:
        return interpolation_name(step.interpolation) == "bicubic"
    if name == "ColorJitter":
        return bool(step.contrast or step.saturation)
    return name == "RandomAdjustSharpness"
