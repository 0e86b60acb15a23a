"""Rules for steps that map each level to a value: to a tensor, to a dtype, Normalize.

Such a step is compiled by running it on an image of all 256 levels. The result is a lookup table
that rounds exactly as the step does.
"""

from dataclasses import replace
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.functional import to_pil_image

from fastload._errors import Unsupported
from fastload._recipe.erased_values import convert_erased_values
from fastload._recipe.recipe import Form, Formula, Recipe, Rule, in_both_versions


def run_on_table(step: Any, recipe: Recipe) -> Recipe:
    """Put the recipe's table through a step that treats every pixel alike."""
    as_form = {Form.PIL: to_pil_image, Form.TENSOR: torch.clone, Form.TV_IMAGE: tv_tensors.Image}
    result = step(as_form[recipe.form](recipe.table.clone()))
    if not isinstance(result, torch.Tensor):
        return recipe  # v2 passes a PIL image through steps meant for tensors.
    table = result.as_subclass(torch.Tensor)
    if table.shape != recipe.table.shape or table.element_size() > 8 or table.requires_grad:
        raise Unsupported(f"gives a {table.dtype} tensor that the core cannot write")
    if recipe.keeps_fractions and table.dtype != torch.float32:
        raise Unsupported(f"converts a resized float tensor to {table.dtype}")
    form = Form.TV_IMAGE if isinstance(result, tv_tensors.Image) else Form.TENSOR
    ops = convert_erased_values(
        recipe.ops, lambda erased: step(as_form[recipe.form](erased)).as_subclass(torch.Tensor)
    )
    return replace(recipe, ops=ops, table=table, form=form)


def convert(step: Any, recipe: Recipe) -> Recipe:
    """The rule for a step that changes the type or the dtype."""
    converted = run_on_table(step, recipe)
    if not converted.dtype.is_floating_point:
        return replace(converted, formula=None)
    if not recipe.holds_levels:
        return converted
    scale = scale_of(converted.table)
    return replace(
        converted, formula=Formula(scale, (0,) * recipe.channels, (1,) * recipe.channels)
    )


def scale_of(table: torch.Tensor) -> float:
    if table[0, 0, 255] == 255:
        return 1.0
    # v1 divides by 255; v2 multiplies by the float32 nearest to 1/255, which rounds differently.
    divided = torch.arange(256, device="cpu") / 255
    return 1 / 255 if torch.equal(table[0, 0], divided) else torch.tensor(1 / 255).item()


def _normalize(step: Any, recipe: Recipe) -> Recipe:
    mean, std = (_per_channel(values, recipe.channels) for values in (step.mean, step.std))
    normalized = run_on_table(step, recipe)
    if recipe.formula is None:
        return normalized
    scale, old_mean, old_std = recipe.formula
    combined = Formula(
        scale,
        tuple(
            before + now * unit for before, now, unit in zip(old_mean, mean, old_std, strict=True)
        ),
        tuple(before * now for before, now in zip(old_std, std, strict=True)),
    )
    return replace(normalized, formula=combined)


def _per_channel(values: Any, channels: int) -> list[float]:
    numbers = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    if numbers.shape not in {(), (1,), (channels,), (channels, 1, 1)}:
        raise Unsupported(f"has a mean or std of shape {tuple(numbers.shape)}")
    return numbers.flatten().expand(channels).tolist()


def _to_pil_image(step: Any, recipe: Recipe) -> Recipe:
    if step.mode not in (None, "RGB" if recipe.channels == 3 else "L"):
        raise Unsupported(f"has mode={step.mode!r}")
    if recipe.form is Form.PIL and not isinstance(step, v2.Transform):
        raise Unsupported("needs a tensor, and is given a PIL image")
    if not recipe.holds_levels or recipe.erases_values:
        raise Unsupported("is given converted values")
    return replace(recipe, form=Form.PIL)


RULES: dict[type, Rule] = {
    **dict.fromkeys([v2.ToImage, v2.ToPureTensor, v2.ToDtype], convert),
    **in_both_versions(ToTensor=convert, PILToTensor=convert, ConvertImageDtype=convert),
    **in_both_versions(Normalize=_normalize, ToPILImage=_to_pil_image),
}
