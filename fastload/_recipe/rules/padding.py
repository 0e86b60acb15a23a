"""Rules for Pad, and for RandomCrop, which may pad."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._recipe.op import Argument, Op
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import fill_of, fill_pixel, library_of, need_whole_levels
from fastload._recipe.rules.geometry import add_crop, width_and_height

# NumPy 1 loses its place when it reflects a small image many times, and further on one side.
REFLECTS_UNEVENLY = np.pad([0, 1, 2], (1, 8), "reflect")[-2:].tolist() == [1, 2]


def _four_sides(padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    sides = tuple(padding) if isinstance(padding, Sequence) else (padding,)
    if len(sides) not in (1, 2, 4) or not all(type(s) is int and 0 <= s < 1e8 for s in sides):
        raise Unsupported(f"has padding={padding!r}")
    return sides * (4 // len(sides))


def add_padding(
    step: Any,
    recipe: Recipe,
    padding: Any = 0,
    at_least: Sequence[int] = (1, 1),
    *,
    doubles: bool = True,
) -> Recipe:
    """Pad with the step's mode and fill; see the operation `pad` in csrc/ops/geometry.cpp."""
    need_whole_levels(recipe)
    mode, fill = step.padding_mode, fill_of(step, recipe)
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise Unsupported(f"has padding_mode={mode!r}")
    takes_colours = recipe.form is Form.PIL or (
        library_of(step, recipe) == "tensor-v2" and mode == "constant"
    )
    if isinstance(fill, Sequence) and not takes_colours:
        raise Unsupported(f"has fill={fill!r} on a tensor")
    left, top, right, bottom = sides = _four_sides(padding)
    is_uneven = any(0 < min(pair) < max(pair) - 1 for pair in ((left, right), (top, bottom)))
    is_numpys = recipe.form is Form.PIL and mode in ("reflect", "symmetric")
    may_grow_unevenly = tuple(at_least) != (1, 1) and (left != right or top != bottom)
    if is_numpys and (is_uneven or may_grow_unevenly) and not REFLECTS_UNEVENLY:
        raise Unsupported(f"reflects by {sides}, which NumPy {np.__version__} may do otherwise")
    arguments: dict[str, Argument] = {
        **width_and_height(at_least),
        "sides": sides,
        "mode": mode,
        "fill": fill_pixel(fill, recipe) if mode == "constant" else (0, 0, 0),
        "doubles": doubles,
        "is_tensor": recipe.form is not Form.PIL,
    }
    size = None
    if recipe.size is not None and tuple(at_least) == (1, 1):
        size = (left + recipe.size[0] + right, top + recipe.size[1] + bottom)
    return recipe.then(Op("pad", arguments), size=size)


def _pad(step: Any, recipe: Recipe) -> Recipe:
    return add_padding(step, recipe, step.padding)


def _random_crop(step: Any, recipe: Recipe) -> Recipe:
    at_least = step.size if step.pad_if_needed else (1, 1)
    if isinstance(step, v2.Transform):
        left, right, top, bottom = step.padding or (0, 0, 0, 0)
        if step.padding or step.pad_if_needed:
            recipe = add_padding(step, recipe, (left, top, right, bottom), at_least)
    else:
        # v1 pads twice, so the second reflection also mirrors the first padding.
        if step.padding is not None:
            recipe = add_padding(step, recipe, step.padding)
        if step.pad_if_needed:
            recipe = add_padding(step, recipe, 0, at_least)
    return add_crop("random_crop", step.size, recipe)


RULES: dict[type, Rule] = in_both_versions(Pad=_pad, RandomCrop=_random_crop)
