"""Rules for steps made of other steps: the random containers, and `weights.transforms()`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.models import ResNet18_Weights

from fastload._errors import Unsupported
from fastload._recipe.op import Op, choose, sequence, sometimes
from fastload._recipe.recipe import Form, Recipe, Rule, in_both_versions
from fastload._recipe.rules.arguments import weights

AddSteps = Callable[[Iterable[Any], Recipe], Recipe]


def _own_ops(before: Recipe, after: Recipe) -> tuple[Op, ...]:
    """The ops that a branch added. It may change nothing else: all images share one table."""
    same_values = after.dtype == before.dtype and torch.equal(after.table, before.table)
    same_values = same_values and after.ops[: len(before.ops)] == before.ops
    same_state = (after.form, after.keeps_fractions) == (before.form, before.keeps_fractions)
    if not (same_values and same_state):
        raise Unsupported("changes the type, dtype, channels or scale of only some images")
    return after.ops[len(before.ops) :]


def _common_size(recipes: Iterable[Recipe]) -> tuple[int, int] | None:
    sizes = {recipe.size for recipe in recipes}
    return sizes.pop() if len(sizes) == 1 else None


def add_one_of(recipe: Recipe, branches: list[Recipe], odds: Any = None) -> Recipe:
    """Add a random choice among `branches`, each of which is `recipe` with more ops."""
    ops = [sequence(*_own_ops(recipe, branch)) for branch in branches]
    return recipe.then(choose(ops, weights("p", odds, len(ops))), size=_common_size(branches))


def _apply(add_steps: AddSteps, step: Any, recipe: Recipe) -> Recipe:
    applied = add_steps(step.transforms, recipe)
    size = applied.size if step.p >= 1 else _common_size([recipe, applied])
    return recipe.then(sometimes(step.p, *_own_ops(recipe, applied)), size=size)


def _choice(add_steps: AddSteps, step: Any, recipe: Recipe) -> Recipe:
    return add_one_of(recipe, [add_steps([each], recipe) for each in step.transforms], step.p)


def _order(add_steps: AddSteps, step: Any, recipe: Recipe) -> Recipe:
    # Any step may follow any other, so none may count on what came before it.
    blank = replace(recipe, ops=(), size=None)
    branches = [add_steps([each], blank) for each in step.transforms]
    ops = [sequence(*_own_ops(blank, branch)) for branch in branches]
    if any(each.erases_values for each in (recipe, *branches)):
        raise Unsupported("holds or follows a RandomErasing of converted values")
    keeps_size = all(add_steps([each], recipe).size == recipe.size for each in step.transforms)
    size = recipe.size if keeps_size else None
    return recipe.then(choose(ops, count=len(ops), repeats=False), size=size) if ops else recipe


def _classification_preset(add_steps: AddSteps, step: Any, recipe: Recipe) -> Recipe:
    steps = [
        v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias),
        v1.CenterCrop(step.crop_size),
        *([v1.PILToTensor()] if recipe.form is Form.PIL else []),
        v1.ConvertImageDtype(torch.float32),
        v1.Normalize(step.mean, step.std),
    ]
    return add_steps(steps, recipe)


def rules(add_steps: AddSteps) -> dict[type, Rule]:
    """`add_steps` is the compiler, which these rules call for their own steps."""
    own = in_both_versions(RandomApply=_apply, RandomChoice=_choice, RandomOrder=_order)
    # The preset's class lives in a private module, but any classifier's weights lead to it.
    own[type(ResNet18_Weights.DEFAULT.transforms())] = _classification_preset
    return {kind: partial(rule, add_steps) for kind, rule in own.items()}
