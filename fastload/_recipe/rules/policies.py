"""Rules for torchvision's AutoAugment, RandAugment and TrivialAugmentWide.

The magnitudes and policies are read from the transform, so they match the installed release.
"""

import inspect
from typing import Any

import torch
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.op import NOTHING, Op, choose, sequence, sometimes
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import library_of, need_levels, number, one_of
from fastload._recipe.rules.colour import adjustment
from fastload._recipe.rules.warp import sampling_of
from fastload._torch_private.vision import read_private

_ENHANCEMENTS = {
    "Brightness": "brightness",
    "Color": "saturation",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
}
_AUTO_AUGMENT_BINS = 10

# For each operation: its magnitudes, if it has any, and whether they take a random sign.
Space = dict[str, tuple[list[float], bool]]


def _space(step: Any, bins: int, size: tuple[int, int]) -> Space:
    width, height = size
    with torch.device("cpu"):
        if isinstance(step, v2.Transform):
            makers = read_private(step, "_AUGMENTATION_SPACE").items()
            space = {name: (make(bins, height, width), signed) for name, (make, signed) in makers}
        else:
            make = read_private(step, "_augmentation_space")
            takes_size = "image_size" in inspect.signature(make).parameters
            space = make(bins, (height, width)) if takes_size else make(bins)
    return {
        name: ([] if values is None or values.ndim == 0 else values.tolist(), signed)
        for name, (values, signed) in space.items()
    }


class _Operations:
    """Builds the ops of one policy."""

    def __init__(self, step: Any, recipe: Recipe, bins: int) -> None:
        need_levels(recipe)
        number("num_magnitude_bins", bins, 2, 10_000)
        self._step, self._recipe = step, recipe
        self._sampling = sampling_of(step, recipe)
        # Where the size is unknown, magnitudes that grow with it are kept as fractions of it.
        self.space = _space(step, bins, recipe.size or (1, 1))
        # A magnitude depends on the size if it differs here.
        self._larger = self.space if recipe.size else _space(step, bins, (2, 2))

    def op(self, name: str, index: int | None) -> Op:
        """The operation at one magnitude, or, for None, at one drawn for each image."""
        magnitudes, is_signed = self.space[name]
        if magnitudes and index is not None:
            if not -len(magnitudes) <= index < len(magnitudes):
                raise Unsupported(f"has magnitude={index} of {len(magnitudes)} bins")
            magnitudes = [magnitudes[index]]
        if is_signed:
            magnitudes = magnitudes + [-each for each in magnitudes]
        is_share = self.space[name] != self._larger[name]
        if name in ("TranslateX", "TranslateY"):
            shift = {"axis": name[-1].lower(), "is_share": is_share, "whole_pixels": True}
            return self._warp("shift", [-each for each in magnitudes], shift)
        if is_share:
            raise Unsupported(f"has a {name} that depends on the image's size")
        if name in ("ShearX", "ShearY"):
            return self._warp("shear", magnitudes, {"axis": name[-1].lower()})
        if name == "Rotate":
            return self._warp("rotate", magnitudes, {"expand": False})
        return NOTHING if name == "Identity" else self._colour(name, magnitudes)

    def _warp(self, name: str, amounts: list[float], arguments: dict[str, Any]) -> Op:
        return Op(name, one_of(*amounts) | arguments | self._sampling)

    def _colour(self, name: str, amounts: list[float]) -> Op:
        if name in _ENHANCEMENTS:
            amounts = [number(f"a {name} factor", 1 + each, 0) for each in amounts]
        elif name == "Solarize" and isinstance(self._step, v2.Transform):
            # Torch compares a tensor with the threshold in float32.
            dtype = torch.float64 if self._recipe.form is Form.PIL else torch.float32
            amounts = torch.tensor([255 * a for a in amounts], dtype=dtype, device="cpu").tolist()
        elif name not in ("Solarize", "Posterize", "AutoContrast", "Equalize", "Invert"):
            raise Unsupported(f"has the operation {name!r}")
        library = library_of(self._step, self._recipe)
        op_name = _ENHANCEMENTS.get(name, name.lower())
        return adjustment(op_name, one_of(*amounts), library, self._recipe)


def _rand_augment(step: Any, recipe: Recipe) -> Recipe:
    operations = _Operations(step, recipe, step.num_magnitude_bins)
    ops = [operations.op(name, step.magnitude) for name in operations.space]
    return recipe.then(choose(ops, count=len(range(step.num_ops))))


def _trivial_augment(step: Any, recipe: Recipe) -> Recipe:
    operations = _Operations(step, recipe, step.num_magnitude_bins)
    return recipe.then(choose([operations.op(name, None) for name in operations.space]))


def _auto_augment(step: Any, recipe: Recipe) -> Recipe:
    operations = _Operations(step, recipe, _AUTO_AUGMENT_BINS)
    given = read_private(step, "_policies") if isinstance(step, v2.Transform) else step.policies
    policies = [
        sequence(*(sometimes(chance, operations.op(name, index)) for name, chance, index in policy))
        for policy in given
    ]
    return recipe.then(choose(policies))


RULES: dict[type, Rule] = in_both_versions(
    AutoAugment=_auto_augment, RandAugment=_rand_augment, TrivialAugmentWide=_trivial_augment
)
