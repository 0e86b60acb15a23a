"""Copies of a dataset's lists and arrays, which later edits do not reach."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from fastload._patches.own_code import is_library
from fastload._patches.snapshot import ATOMS
from fastload._patches.state import is_frozen


def twin_of(owner: Any, names: Iterable[str]) -> Any:
    """An object with the same attributes, and copies of the named ones.

    It is of the library's base class, so that no `__del__` or `__getstate__` of the user's runs.
    """
    kinds = type(owner).__mro__
    twin: Any = object.__new__(next(kind for kind in kinds if is_library(kind.__module__)))
    for kind in reversed(kinds):
        if not is_library(kind.__module__):
            own = vars(kind).items()
            vars(twin).update(each for each in own if not hasattr(type(each[1]), "__get__"))
    vars(twin).update(vars(owner))
    copies: dict[int, Any] = {}
    for name in vars(twin).keys() & names:
        if id(value := vars(twin)[name]) not in copies:
            copies[id(value)] = copy_of(value)
        vars(twin)[name] = copies[id(value)]
    return twin


def copy_of(data: Any) -> Any:
    """Containers and arrays are copied to any depth. Any other object is shared."""
    kind = type(data)
    if kind in ATOMS or is_shared(data):
        return data
    if kind is list or kind is tuple:
        return kind(data) if is_frozen(data) else kind(map(copy_of, data))
    if kind is dict:
        return dict(data) if is_frozen(data.values()) else {k: copy_of(data[k]) for k in data}
    if isinstance(data, np.ndarray):
        return data.copy("K")
    if isinstance(data, torch.Tensor):
        with torch.inference_mode(False):
            return data.clone()
    return copy.copy(data) if isinstance(data, list | dict | set) else data


def is_shared(data: Any) -> bool:
    """Whether a worker process would see writes to it too."""
    return isinstance(data, np.memmap) or (isinstance(data, torch.Tensor) and data.is_shared())
