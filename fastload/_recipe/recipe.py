"""A compiled transform: ops on 8-bit pixels, then a lookup table from levels to output values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload import _core
from fastload._errors import Unsupported
from fastload._patches.own_code import is_library_own
from fastload._recipe.erased_values import convert_erased_values
from fastload._recipe.op import Op, every_op


class Form(Enum):
    """The type that the image would have at this point in Python. Transforms differ by type."""

    PIL = "a PIL image"
    TENSOR = "a tensor"
    TV_IMAGE = "a tv_tensors.Image"


class Formula(NamedTuple):
    """value = (level * scale - mean) / std, with a mean and a std for each channel."""

    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def gain_and_offset(self) -> torch.Tensor:
        """The same as value = level * gain + offset, in a 2 x channels x 1 x 1 tensor."""
        gains = [self.scale / std for std in self.std]
        offsets = [-mean / std for mean, std in zip(self.mean, self.std, strict=True)]
        return torch.tensor([gains, offsets], dtype=torch.float32, device="cpu")[..., None, None]


def all_levels(channels: int) -> torch.Tensor:
    """A channels x 1 x 256 image that holds each level once."""
    return torch.arange(256, dtype=torch.uint8, device="cpu").repeat(channels, 1, 1)


@dataclass(frozen=True, eq=False)
class Recipe:
    ops: tuple[Op, ...] = ()
    form: Form = Form.PIL
    # Width and height of the result, when they are the same for every image.
    size: tuple[int, int] | None = None
    # What the user's own conversion steps make of `all_levels`.
    table: torch.Tensor = field(default_factory=lambda: all_levels(3))
    # The arithmetic behind the table, if it has this simple a form.
    formula: Formula | None = None
    # The last resize works on floats, so its result is not rounded to levels.
    keeps_fractions: bool = False

    @property
    def channels(self) -> int:
        return self.table.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.table.dtype

    @property
    def holds_levels(self) -> bool:
        """Whether the values are still the image's own 8-bit levels."""
        return self.dtype == torch.uint8 and torch.equal(self.table, all_levels(self.channels))

    @property
    def black_is_zero(self) -> bool:
        """Whether padding with black pixels is the same as padding with zeros."""
        return not self.table[..., 0].any()

    @property
    def erases_values(self) -> bool:
        """Whether parts of the result are painted over with values that bypass the table."""
        return any(op.name == "erase_values" for op in every_op(self.ops))

    @property
    def ends_as_levels(self) -> bool:
        """Whether the result is 8-bit pixels put through `formula`, which a GPU can then apply."""
        is_linear = self.dtype == torch.float32 and self.formula is not None
        return is_linear and not self.keeps_fractions and not self.erases_values

    def as_levels(self) -> "Recipe":
        """This recipe without its conversions. It must not erase values."""
        return replace(self, table=all_levels(self.channels), formula=None)

    def as_dtype(self, dtype: torch.dtype) -> "Recipe":
        """This recipe with a cast at its end, if the core can do that; else unchanged."""
        if dtype == self.dtype or self.keeps_fractions:
            return self
        try:
            ops = convert_erased_values(self.ops, lambda erased: erased.to(dtype))
        except Unsupported:
            return self
        return replace(self, ops=ops, table=self.table.to(dtype))

    def then(self, *ops: Op, **changes: Any) -> "Recipe":
        """This recipe with more ops at its end."""
        return replace(self, ops=(*self.ops, *ops), **changes)

    def program(self, *, interleaved: bool = False) -> _core.Program:
        """Build the native program. `interleaved` puts the channels last."""
        return _core.Program(
            self.ops,
            self.table.contiguous().view(torch.uint8).numpy().tobytes(),
            self.channels,
            interleaved,
            self.formula,
            self.keeps_fractions,
            int(min(Image.MAX_IMAGE_PIXELS or 2**62, 2**62)),
        )


def common_dtype(recipes: list[Recipe], wanted: torch.dtype) -> torch.dtype:
    """`wanted`, if the core can cast to it in all of these; else the dtype that they share."""
    can_cast = all(each.as_dtype(wanted).dtype == wanted for each in recipes)
    return wanted if can_cast else recipes[0].dtype


# Adds one transform to a recipe, or raises Unsupported.
Rule = Callable[[Any, Recipe], Recipe]


def in_both_versions(**rules: Callable[..., Recipe]) -> dict[type, Callable[..., Recipe]]:
    """Rules for the classes of these names in torchvision's v1 and v2, unless replaced by now."""
    found = ((getattr(version, name), name) for version in (v1, v2) for name in rules)
    return {
        kind: rules[name] for kind, name in found if is_library_own(kind) and kind.__name__ == name
    }
