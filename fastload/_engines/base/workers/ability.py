"""Whether worker processes can be started for a loader at all. It runs none of the user's code."""

import io
import multiprocessing
import pickle
import sys
from types import FunctionType
from typing import Any

import numpy as np
import torch

from fastload._patches.own_code import is_library
from fastload._recipe.compiler import name_of

_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getattr__")


def start_method(loader: Any) -> str:
    if loader.multiprocessing_context is not None:
        return str(loader.multiprocessing_context.get_start_method())
    # Asking in the usual way would settle it, and make a later `set_start_method` fail.
    return multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]


def can_have_children() -> bool:
    return not multiprocessing.current_process().daemon


def lack_of_workers(loader: Any) -> str | None:
    """Why no worker could be given the loader's dataset and functions, if that is so."""
    if not can_have_children():
        return "a daemonic process cannot start workers"
    if (method := start_method(loader)) == "fork":
        return None
    for name in ("collate_fn", "worker_init_fn", "dataset"):
        try:
            _Rehearsal(io.BytesIO()).dump(value := getattr(loader, name))
        except Exception as error:
            return f"{name} {name_of(value)} cannot be pickled for {method} workers ({error})"
    return None


class _Rehearsal(pickle.Pickler):
    """Takes on trust whatever pickles in its own way, or only while a process is being started."""

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is FunctionType or isinstance(item, type):
            if item.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__"):
                raise pickle.PicklingError(f"{item.__qualname__} is in no file")
            return NotImplemented
        if issubclass(kind, torch.Tensor | np.ndarray) or _is_multiprocessings(kind):
            return tuple, ()
        owners = (each for each in kind.__mro__ if not is_library(each.__module__))
        if any(name in vars(each) for each in owners for name in _PICKLING):
            return tuple, ()
        if kind.__module__ == "fastload._pack.dataset":  # Its own way is slow, and always works.
            return tuple, ((item.transform, item.target_transform, item.transforms),)
        return NotImplemented


def _is_multiprocessings(kind: type) -> bool:
    return kind.__module__.startswith("multiprocessing.")
