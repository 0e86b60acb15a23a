"""Copies a callable together with the small data that it reads."""

import functools
from contextlib import suppress
from enum import Enum
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from fastload._patches.own_code import is_library
from fastload._patches.state import (
    BUILT_IN_METHODS,
    QUICK,
    globals_in,
    holds_data,
    is_installed,
    is_installed_module,
)


class _Copier:
    """What is large, shared between processes, or not plain data stays shared with the copy."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}

    def __call__(self, item: Any) -> Any:
        if id(item) not in self._copies:
            # Until its copy is made, a cycle leads back to the original.
            self._copies[id(item)] = item, item
            if len(self._copies) <= QUICK.objects:
                with suppress(Exception):  # Such as an object with state outside its `__dict__`.
                    self._copies[id(item)] = item, self._copy(item)
        return self._copies[id(item)][1]

    def _copy(self, item: Any) -> Any:
        kind = type(item)
        if issubclass(kind, list | tuple | dict | set):
            return self._container(item) if len(item) <= QUICK.items else item
        if kind is np.ndarray and item.nbytes <= QUICK.array_bytes:
            return item.copy("K")
        if kind is torch.Tensor and item.is_cpu and item.layout == torch.strided:
            is_plain = not (item.is_shared() or item.requires_grad)
            return item.clone() if is_plain and item.nbytes <= QUICK.array_bytes else item
        if kind is FunctionType:
            return item if is_library(item.__globals__.get("__name__")) else self._function(item)
        if kind is MethodType:
            return MethodType(self(item.__func__), self(item.__self__))
        if kind is functools.partial:
            return kind(self(item.func), *self(item.args), **self(item.keywords))
        if kind in BUILT_IN_METHODS:
            owner = self(item.__self__)
            return item if owner is item.__self__ else getattr(owner, item.__name__)
        if kind is ModuleType:
            return item if is_installed_module(item) else self._module(item)
        return self._instance(item)

    def _container(self, items: Any) -> Any:
        if type(items) in (list, tuple):
            return type(items)([self._unless_atom(each) for each in items])
        if type(items).__module__ not in ("builtins", "collections") or isinstance(items, tuple):
            return items
        copy = items.copy()
        if isinstance(items, dict):
            for key, value in items.items():
                copy[key] = self._unless_atom(value)
        return copy

    def _unless_atom(self, item: Any) -> Any:
        return item if type(item) in (int, str, float) else self(item)

    def _function(self, function: FunctionType) -> FunctionType:
        space = function.__globals__
        if not is_installed(function):
            used = globals_in(function.__code__) & space.keys()
            space = space | {name: self(space[name]) for name in used}
        cells = tuple(map(self._cell, function.__closure__ or ()))
        defaults = self(function.__defaults__)
        copy = FunctionType(function.__code__, space, function.__name__, defaults, cells)
        copy.__kwdefaults__, copy.__dict__ = self(function.__kwdefaults__), function.__dict__
        return copy

    def _cell(self, cell: CellType) -> CellType:
        try:
            return CellType(self(cell.cell_contents))
        except ValueError:  # It is not yet assigned.
            return cell

    def _module(self, module: ModuleType) -> ModuleType:
        twin = ModuleType(module.__name__)
        vars(twin).update(self._container(vars(module)))
        return twin

    def _instance(self, item: Any) -> Any:
        kind = type(item)
        if not holds_data(kind) or issubclass(kind, type | torch.Tensor | Enum):
            return item
        if any(vars(each).get("__slots__") or "__del__" in vars(each) for each in kind.__mro__):
            return item
        twin = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        # What its class holds moves onto the twin, where an edit to the class cannot reach it.
        for base in (each for each in reversed(kind.__mro__) if not is_library(each.__module__)):
            for name, value in vars(base).items():
                if type(value) is FunctionType:
                    vars(twin)[name] = MethodType(self(value), twin)
                elif not (name.startswith("__") or hasattr(type(value), "__get__")):
                    vars(twin)[name] = self(value)
        vars(twin).update(self(vars(item)))
        return twin


def copy_of_function(function: Any) -> Any:
    copy = _Copier()(function)
    # Python would look for this method in the class.
    return copy if copy is function else getattr(copy, "__dict__", {}).get("__call__", copy)
