"""Steps on deferred pixels that images and tensors share, given arguments that a user passed.

Each raises, for arguments that it does not understand, so that the library takes the call.
"""

import math
from operator import index
from typing import Any

import numpy as np

from fastload._errors import Unsupported
from fastload._lazy.pixels import Pixels
from fastload._recipe.op import Argument, Op

MIRROR = Op("horizontal_flip", {"probability": 1.0})
FLIP = Op("vertical_flip")
BLACK = (0, 0, 0)


def real_number(value: Any) -> float:
    """Only plain numbers: reading any other object as one could run its code an extra time."""
    if not isinstance(value, int | float | np.floating | np.integer) or not math.isfinite(value):
        raise Unsupported(f"has the argument {value!r}")
    return float(value)


def crop(pixels: Pixels, left: int, top: int, right: int, bottom: int) -> Pixels:
    """What lies outside the image is black."""
    width, height = pixels.size
    if (left, top, right, bottom) == (0, 0, width, height):
        return pixels
    x, y = max(left, 0), max(top, 0)
    size = min(right, width) - x, min(bottom, height) - y
    place: dict[str, Argument] = {"left": x, "top": y, "width": size[0], "height": size[1]}
    inside = pixels.then(Op("crop", place), size=size)
    sides = (x - left, y - top, right - x - size[0], bottom - y - size[1])
    return pad(inside, sides, "constant", BLACK) if any(sides) else inside


def resize(pixels: Pixels, width: Any, height: Any, method: dict[str, Argument]) -> Pixels:
    size = index(width), index(height)
    return pixels.then(Op("resize", {"width": size[0], "height": size[1], **method}), size=size)


def four_sides(padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom, from one, two or four widths."""
    sides = tuple(map(index, padding if type(padding) in (tuple, list) else [padding]))
    if len(sides) not in (1, 2, 4) or min(sides) < 0:
        raise Unsupported(f"has padding={padding!r}")
    return sides * (4 // len(sides))


def pad(pixels: Pixels, sides: tuple[int, ...], mode: str, fill: tuple[int, ...]) -> Pixels:
    left, top, right, bottom = sides
    width, height = pixels.size
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise Unsupported(f"has padding_mode={mode!r}")
    # The libraries, and their releases, differ on reflecting more than once.
    if mode in ("reflect", "symmetric") and (
        max(sides[::2]) >= width or max(sides[1::2]) >= height
    ):
        raise Unsupported("reflects more than the image")
    arguments: dict[str, Argument] = {"sides": sides, "mode": mode, "fill": fill}
    op = Op("pad", arguments | {"width": 1, "height": 1, "doubles": False, "is_tensor": False})
    return pixels.then(op, size=(left + width + right, top + height + bottom))


def colour_op(name: str, amount: float = 0, library: str = "pillow", channels: int = 3) -> Op:
    """An op of csrc/ops/colour.cpp."""
    return Op(name, {"one_of": (amount,), "library": library, "channels": channels})
