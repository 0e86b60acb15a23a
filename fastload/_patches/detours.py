"""Sends a function's calls elsewhere by replacing its code, so that it stays the same object.

Users import public functions by name, pickle them, and ask `op is ImageOps.equalize`.
"""

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

_NAME = "<fastload detour>"


def _forward(*arguments: Any, **keywords: Any) -> Any:
    target: Any = "target"  # A constant, since the code will run in another module's globals.
    return target(*arguments, **keywords)


def detour(code: CodeType, target: Callable[..., Any]) -> CodeType:
    """Code that calls `target`, to stand in for `code`, which must have no closure."""
    constants = list(_forward.__code__.co_consts)
    constants[constants.index("target")] = target
    return _forward.__code__.replace(co_name=_NAME, co_consts=(*constants, code))


def code_of(function: FunctionType) -> CodeType:
    """Its own code, even during a detour."""
    code = function.__code__
    return code.co_consts[-1] if code.co_name == _NAME else code


def without_detour(function: FunctionType) -> FunctionType:
    """A copy that always runs the function's own code."""
    copy = FunctionType(code_of(function), function.__globals__, None, function.__defaults__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return copy
