"""Walks a transform and compiles its leading steps, up to the first that must stay in Python."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload._errors import Altered, Unsupported
from fastload._recipe.recipe import Recipe, Rule
from fastload._recipe.rules import (
    colour,
    containers,
    conversion,
    erasing,
    geometry,
    padding,
    policies,
    timm_policies,
    timm_steps,
    warp,
)
from fastload._recipe.rules.arguments import is_transformed
from fastload._torch_private import has_hooks


@dataclass(frozen=True)
class Compiled:
    """`recipe` does the work of `native_steps`. `obstacle` says why `python_steps[0]` cannot."""

    recipe: Recipe
    native_steps: tuple[Any, ...]
    python_steps: tuple[Any, ...] = ()
    obstacle: str | None = None


def compile_transform(transform: Any, start: Recipe | None = None) -> Compiled:
    """Compile as much of `transform` as provably gives the same result.

    `start` describes what the dataset hands to the transform: by default an RGB PIL image.
    Raises Altered for a step whose private copy of a parameter no longer agrees with it.
    """
    recipe = start or Recipe()
    steps = tuple(flatten(transform))
    for position, step in enumerate(steps):
        try:
            recipe = add_step(step, recipe)
        except Altered:
            raise
        except Unsupported as why:
            return Compiled(recipe, steps[:position], steps[position:], f"{name_of(step)} {why}")
    return Compiled(recipe, steps)


def flatten(transform: Any) -> Iterator[Any]:
    """The steps of a pipeline, with nested containers opened."""
    if type(transform) in (v1.Compose, v2.Compose) and not _is_altered(transform):
        for step in transform.transforms:
            yield from flatten(step)
    elif type(transform) is torch.nn.Sequential and not _is_altered(transform):
        for step in transform:
            yield from flatten(step)
    elif transform is not None:
        yield transform


def add_step(step: Any, recipe: Recipe) -> Recipe:
    """Extend the recipe by one step, or raise Unsupported."""
    if _is_altered(step):
        raise Unsupported("has a hook or a replaced method")
    if type(step) in (torch.nn.Identity, v2.Identity):
        return recipe
    rule = _rule_for(type(step))
    if rule is None:
        known = next((base for base in type(step).__mro__ if _rule_for(base)), None)
        raise Unsupported(
            f"is a subclass of {known.__name__}, and may differ" if known else "has no native form"
        )
    if rule not in conversion.RULES.values() and not is_transformed(step, recipe):
        raise Altered(f"{name_of(step)} has been made to pass over {recipe.form.value}")
    try:
        extended = rule(step, recipe)
    except (TypeError, ValueError, RuntimeError, LookupError, AttributeError) as error:
        # In Python the step will raise this again, where the user expects to see it.
        raise Unsupported(f"fails on {recipe.form.value}: {error}") from error
    erasing.check_erased_values_survive(recipe, extended)
    return extended


def _add_inner_steps(steps: Iterable[Any], recipe: Recipe) -> Recipe:
    """Add all the steps that a container holds, or say which of them is in the way."""
    for step in steps:
        compiled = compile_transform(step, recipe)
        if compiled.obstacle is not None or step is None:
            raise Unsupported(f"holds a step that stays in Python: {compiled.obstacle}")
        recipe = compiled.recipe
    return recipe


# Keyed by exact type: a subclass may do anything.
_RULES: dict[type, Rule] = {
    **colour.RULES,
    **containers.rules(_add_inner_steps),
    **conversion.RULES,
    **erasing.RULES,
    **geometry.RULES,
    **padding.RULES,
    **policies.RULES,
    **warp.RULES,
}
_WITHOUT_RULES = (v1.Compose, v2.Compose, torch.nn.Sequential, torch.nn.Identity, v2.Identity)
_RULES_BY_NAME = timm_steps.RULES | timm_policies.RULES


def _rule_for(kind: type) -> Rule | None:
    return _RULES.get(kind) or _RULES_BY_NAME.get(f"{kind.__module__}.{kind.__qualname__}")


def is_known(kind: type) -> bool:
    """Whether the compiler stands in for calling a step of this class."""
    return kind in _WITHOUT_RULES or _rule_for(kind) is not None


def helpers_of(kind: type) -> tuple[type, ...]:
    """The classes that the rule for this one may run in its place, to fill the table."""
    if kind.__name__ in ("ImageClassification", "MaybeToTensor", "MaybePILToTensor"):
        return v1.ToTensor, v1.PILToTensor, v1.ConvertImageDtype, v1.Normalize
    return ()


def name_of(step: Any) -> str:
    """What the user would call a transform, a function or a class."""
    return str(getattr(step, "__name__", type(step).__name__))


def _is_altered(step: Any) -> bool:
    """Whether a step of a known class has a hook, or its own version of any of its methods."""
    kind = type(step)
    if not is_known(kind):
        return False
    return has_hooks(step) or any(inspect.isroutine(getattr(kind, n, None)) for n in vars(step))
