"""Tells a library's own function from one that has been put in its place.

A name proves nothing, since `functools.wraps` copies it, and neither does what stood there when
fastload was imported. The globals that a function runs in, and the file of its code, do.
"""

import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from fastload._patches.detours import code_of

_LIBRARIES = frozenset(
    {"PIL", "torch", "torchvision", "timm", "numpy", "fastload"}
    # What those import, besides the standard library.
    | {"accimage", "defusedxml", "typing_extensions"}
    | (sys.stdlib_module_names - {"unittest", "__main__"})
)
_CACHED = type(functools.cache(len))
_ORIGINAL = "__fastload_original__"


def is_library(module: object) -> bool:
    """Whether a module's name lies in Pillow, torch, torchvision, timm, NumPy, Python or here."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def is_library_own(item: Any) -> bool:
    """Whether a function, method, property, class or module is a library's, decorators and all."""
    return all(map(_is_own_layer, layers(item)))


def original(item: Any) -> Any:
    """What one of fastload's own wrappers stands in for, or else the item itself."""
    kind = type(item)
    if kind is staticmethod or kind is classmethod:
        inner = original(item.__func__)
        return item if inner is item.__func__ else inner
    # `functools.wraps` copies the attribute to the user's wrappers too.
    home = item.__globals__.get("__name__") if kind is FunctionType else kind.__module__
    if isinstance(home, str) and home.startswith("fastload.") and hasattr(item, _ORIGINAL):
        return original(getattr(item, _ORIGINAL))
    return item


def layers(item: Any) -> Iterator[Any]:
    """A callable and all that it wraps, outermost first."""
    seen = set()
    while item is not None and id(item := original(item)) not in seen:
        seen.add(id(item))
        kind = type(item)
        if kind is staticmethod or kind is classmethod or kind is MethodType:
            item = item.__func__
        elif kind is property:
            item = item.fget
        elif kind is functools.cached_property:
            item = item.func
        else:
            yield item
            item = vars(item).get("__wrapped__") if kind in (FunctionType, _CACHED) else None


def _is_own_layer(item: Any) -> bool:
    kind = type(item)  # Not `isinstance`, which a proxy deceives.
    if kind is FunctionType:
        return is_library(item.__globals__.get("__name__")) and _is_from_its_file(item)
    if issubclass(kind, ModuleType):
        return is_library(item.__name__)
    if issubclass(kind, functools.partial | functools.partialmethod):
        return False
    has_own_module = issubclass(kind, type) or kind.__name__ == "cython_function_or_method"
    return is_library(item.__module__ if has_own_module else kind.__module__)


def _is_from_its_file(function: FunctionType) -> bool:
    """False once `__code__` has been assigned, or new source run in the library's globals."""
    module = function.__globals__
    if module["__name__"].partition(".")[0] in sys.stdlib_module_names:
        return True  # Some of its modules are frozen, and have no file.
    stem = _stem(code_of(function))
    return stem == "__init__" or module["__name__"].rpartition(".")[2] == stem


def _stem(code: CodeType) -> str:
    return os.path.basename(code.co_filename).partition(".")[0]  # noqa: PTH119 (it is quicker)
