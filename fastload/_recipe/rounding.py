"""Finds the builds of Pillow and torch that round otherwise than the core.

The core follows their wheels for Linux on x86-64. Builds differ in whether they fuse a
multiplication with the addition after it. Blends and warps round down, so a sum that should be a
whole level may then lose one. That takes a round factor or angle, which a short comparison of
outputs could easily miss.
"""

from collections.abc import Iterable
from functools import cache

import torch
from PIL import Image

from fastload._recipe.op import Op, every_op

# Brightness is a blend with black, which leaves nothing to add.
_BLENDS = ("contrast", "saturation", "sharpness")


@cache
def pillow_fuses() -> bool:
    """Builds for Arm do, and those with `-march=native` may.

    100 + 0.8 * (0 - 100) in floats is 20 if the product is rounded, and else just under.
    """
    blended = Image.blend(Image.new("L", (1, 1), 100), Image.new("L", (1, 1), 0), 0.8)
    return blended.tobytes()[0] != 20


@cache
def torch_fuses() -> bool:
    """Without AVX2 it never does. On Windows it does only where values fill a whole vector."""
    level = torch.full((1,), 100, dtype=torch.float32, device="cpu")
    return level.add(level, alpha=-0.8).item() != 20


def needs_fusing_torch(name: str, library: object) -> bool:
    """Whether the core's colour op gives torchvision's bytes only if torch fuses."""
    return library == "tensor-v2" and name in (*_BLENDS, "grey")


def rounded_otherwise(ops: Iterable[Op]) -> list[str]:
    """Those of the ops whose bytes may not be the installed libraries', by their usual names."""
    in_pillow, in_torch = set(), set()
    for op in every_op(ops):
        get = op.arguments.get
        if op.name in _BLENDS and get("library") == "pillow":
            in_pillow.add(op.name)
        for sampling in get("sampling"), get("or_sampling"):
            if sampling in ("bilinear", "bicubic"):
                in_pillow.add(f"{sampling} warps")
        if needs_fusing_torch(op.name, get("library")):
            in_torch.add(op.name)
        if (get("filter"), get("passes")) == ("bicubic", "tensor-bytes"):
            in_torch.add("bicubic resize")
    return sorted((in_pillow if pillow_fuses() else set()) | (set() if torch_fuses() else in_torch))
