"""Finds every step of a transform that keeps it from compiling, not only the first."""

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torchvision import transforms as v1

from fastload._engines.base.audit import audit
from fastload._errors import Altered, Unsupported
from fastload._loader.advice import remedies
from fastload._loader.advice.attributes import find
from fastload._loader.advice.routes import is_stock
from fastload._loader.plan import Obstacle
from fastload._recipe.compiler import add_step, flatten, is_known
from fastload._recipe.recipe import Form, Recipe

_CONTAINERS = ("RandomApply", "RandomChoice", "RandomOrder")


def label_of(item: Any) -> str:
    """As the compiler's `name_of`, but it never reaches a `__getattr__` of the user's."""
    kind = type(item)
    if kind is MethodType:
        return label_of(item.__func__)
    if str(kind.__module__).startswith("albumentations."):  # Its names are also torchvision's.
        return f"albumentations.{kind.__name__}"
    has_name = kind in (FunctionType, type(len)) or issubclass(kind, type)
    return str(item.__name__ if has_name else kind.__name__)


def inner_steps(step: Any) -> list[Any] | None:
    """Those of one of the random containers."""
    if not is_stock(step) or type(step).__name__ not in _CONTAINERS:
        return None
    return [each for member in step.transforms for each in flatten(member)]


def patch_in(transform: Any) -> str | None:
    """What has been replaced in the libraries' code that the transform runs, if anything."""
    dataset = SimpleNamespace(transform=transform)
    source = SimpleNamespace(dataset=dataset, size=(1, 1), loading_code=tuple)
    root: Any = SimpleNamespace(parts=tuple, sources=lambda: [source])
    try:
        audit(root)
    except Altered as why:
        return str(why)
    return None


class Trial:
    """Compiles a transform, passing over each step that does not compile.

    `recipes` are what the image may be by now. There are several after a step of the user's, which
    may have converted it, and a later step is an obstacle only if it compiles on none of them.
    """

    def __init__(self, transform: Any, start: Recipe | None) -> None:
        """`start` is None if nothing is known of what the transform is given."""
        self.obstacles: list[Obstacle] = []
        # Each step that has changed the image's type or values, and the recipe before it.
        self._conversions: list[tuple[str, Recipe]] = []
        # Compiling runs the conversions, and so would run a patch or a hook on them.
        self._may_compile = (patch := patch_in(transform)) is None
        if patch is not None:
            self.obstacles.append(Obstacle(patch, remedies.FOR_PATCH))
        self.recipes = [start] if start else self._or_converted([Recipe()])
        for step in flatten(transform):
            self._add(step)

    @property
    def result(self) -> Recipe | None:
        """What the transform gives without its obstacles, if that is certain."""
        return self.recipes[0] if self._may_compile and len(self.recipes) == 1 else None

    def _add(self, step: Any) -> None:
        before, found = self.recipes, len(self.obstacles)
        if inner := inner_steps(step):
            conversions, is_chain = self._conversions, type(step).__name__ == "RandomApply"
            for branch in [inner] if is_chain else map(flatten, step.transforms):
                self._conversions = conversions.copy()
                for each in branch:
                    self._add(each)
                self.recipes, self._conversions = before, conversions
            if len(self.obstacles) > found:
                return
        if is_known(type(step)) and not self._may_compile:
            return
        outcomes = [_outcome(step, recipe) for recipe in before]
        if recipes := [each for each in outcomes if isinstance(each, Recipe)]:
            if before[0].holds_levels and _kind(recipes[0]) != _kind(before[0]):
                self._conversions.append((label_of(step), before[0]))
            self.recipes = list({_kind(each): each for each in reversed(recipes)}.values())[::-1]
            return
        why = str(outcomes[0])
        cause = why if isinstance(outcomes[0], Altered) else f"{label_of(step)} {why}"
        self.obstacles.append(Obstacle(cause, self._remedy(step, why)))
        if not is_stock(step) or type(step).__name__ == "ToNumpy":
            self.recipes = self._or_converted(before)

    def _remedy(self, step: Any, why: str) -> str:
        """Moving the step is advised only where it is seen to compile there."""
        for name, recipe in reversed(self._conversions):
            if isinstance(_outcome(step, recipe), Recipe):
                return f"move it before {name}"
        converted = self._or_converted(self.recipes)[len(self.recipes) :]
        if converted and isinstance(_outcome(step, converted[-1]), Recipe):
            return "put it after ToTensor()"
        if not is_known(type(step)) and len(wrapped := list(find(step, _is_compose))) == 1:
            inner = label_of(step) + wrapped[0][0]
            return f"if it only calls {inner}, use that in its place; or {remedies.for_step(why)}"
        return remedies.for_step(why)

    def _or_converted(self, recipes: list[Recipe]) -> list[Recipe]:
        if len(recipes) > 1 or recipes[0].form is not Form.PIL or not self._may_compile:
            return recipes
        return [*recipes, *_converted(recipes[0])]


def _converted(recipe: Recipe) -> Iterator[Recipe]:
    conversions = v1.PILToTensor(), v1.ToTensor()
    if patch_in(conversions) is None:
        for step in conversions:
            with suppress(Unsupported):
                yield add_step(step, recipe)


def _outcome(step: Any, recipe: Recipe) -> Recipe | Unsupported:
    try:
        return add_step(step, recipe)
    except Unsupported as why:
        return type(why)(str(why))  # Without a traceback, which would hold this frame.


def _is_compose(_name: str, value: Any) -> bool:
    return is_known(type(value)) and type(value).__name__ == "Compose"


def _kind(recipe: Recipe) -> tuple[Form, torch.dtype]:
    return recipe.form, recipe.dtype
