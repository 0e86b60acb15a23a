"""Tells a `worker_init_fn` that only seeds, which threads can do without, from the rest."""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch.utils.data import DataLoader


def workers_alter_data(loader: DataLoader[Any]) -> bool:
    init = loader.worker_init_fn
    return loader.num_workers > 0 and init is not None and _may_alter_data(init)


def _may_alter_data(function: Callable[..., Any], depth: int = 2) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        plain = type(function).__call__
    if not inspect.isfunction(plain):
        return False  # Built in, such as np.random.seed.
    if _stores_or_names_dataset(plain.__code__):
        return True
    callees = (plain.__globals__.get(name) for name in plain.__code__.co_names)
    return depth > 0 and any(
        _may_alter_data(callee, depth - 1)
        for callee in callees
        if inspect.isfunction(callee) and callee.__module__ == plain.__module__
    )


def _stores_or_names_dataset(code: CodeType) -> bool:
    stores = {"STORE_ATTR", "STORE_GLOBAL"}
    return bool({"dataset", "transform", "samples", "setattr"} & set(code.co_names)) or any(
        instruction.opname in stores for instruction in dis.get_instructions(code)
    )
