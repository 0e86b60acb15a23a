"""Lets tensors stay deferred from one of the libraries' own steps of a Compose to the next.

They are made real before a step of the user's, and before the Compose returns.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from fastload._lazy.scope import Scope, note_early, this_thread
from fastload._lazy.tensors import is_pending, make_real, real_twin, state_of
from fastload._torch_private import has_hooks

_STOCK_MODULES = ("torchvision.transforms.", "timm.data.transforms")


@lru_cache(maxsize=1024)
def _is_stock_class(kind: type) -> bool:
    return kind.__module__.startswith(_STOCK_MODULES) and kind.__name__ != "Lambda"


def _is_stock(step: Any) -> bool:
    if not _is_stock_class(type(step)):  # type: ignore[arg-type]
        return False
    attributes = step.__dict__
    if "forward" in attributes or has_hooks(step):
        return False
    children = attributes.get("transforms") or attributes.get("_modules", {}).get("transforms")
    return children is None or all(map(_is_stock, children))


def _make_real(made: list[weakref.ref[Any]]) -> None:
    while made:
        make_real(made.pop()())


def _steps(scope: Scope, steps: Any, made: list[weakref.ref[Any]]) -> Iterator[Any]:
    for step in steps:
        scope.stock_tensors = made if _is_stock(step) else None
        if scope.stock_tensors is None:
            if scope.on_early and any(is_pending(reference()) for reference in made):
                note_early(step)
            _make_real(made)
        yield step


def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
    """Runs Compose's own loop, over steps that say when they are taken."""

    def compose(self: Any, *inputs: Any, **named: Any) -> Any:
        scope = this_thread.scope
        if scope is None or scope.stock_tensors is not None:
            return original(self, *inputs, **named)
        made: list[weakref.ref[Any]] = []
        stand_in = SimpleNamespace(transforms=_steps(scope, self.transforms, made))
        try:
            result = original(stand_in, *inputs, **named)
        finally:
            scope.stock_tensors = None
        if made and made[-1]() is result and state_of(result) is not None:
            result = real_twin(result)
        _make_real(made)
        return result

    return compose
