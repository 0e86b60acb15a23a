"""What a module's own source defines, by which to see one library function in another's place."""

import sys
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fastload._patches.own_code import layers


def is_misplaced(owner: type | ModuleType, name: str, value: Any) -> bool:
    """Whether `value`, though a library's own, is not what the library put under that name."""
    inner = _innermost(value)
    if type(inner) is not FunctionType and not isinstance(inner, type):
        return is_defined(owner, name)
    if not isinstance(owner, type):
        is_at_home = f"{inner.__module__}.".startswith(f"{owner.__name__}.")
        return is_defined(owner, name) and not (is_at_home and inner.__name__ == name)
    if is_defined(owner, name):
        own = owner.__module__, f"{owner.__qualname__}.{name}"
        return (inner.__module__, inner.__qualname__) != own
    # Putting an inherited method back after a patch leaves it in the class itself.
    is_inherited = any(_innermost(vars(base).get(name)) is inner for base in owner.__mro__[1:])
    return not is_inherited and (body := _body(owner)) is not None and name not in body.co_names


def _innermost(value: Any) -> Any:
    return [value, *layers(value)][-1]


def is_defined(owner: type | ModuleType, name: str) -> bool:
    """Whether the owner's source has a `def` or `class` of that name."""
    if isinstance(owner, type):
        return name in _blocks(_body(owner))
    return name in _names_in(owner.__name__)


def declared(kind: type, names: set[str]) -> set[str]:
    """Those of the names that the source of the class or of a base mentions."""
    bodies = [_body(each) for each in kind.__mro__ if each.__module__ not in ("builtins", "abc")]
    if None in bodies:
        return names
    return {name for body in bodies if body for name in names.intersection(body.co_names)}


@cache
def _names_in(module: str) -> set[str]:
    """With a package's, those of the private modules that it gathers."""
    parts = [name for name in list(sys.modules) if name.rpartition("._")[0] == module]
    return {name for each in (module, *parts) for name in _blocks(_code_of(each))}


@cache
def _body(kind: type) -> CodeType | None:
    return _blocks(_code_of(kind.__module__)).get(kind.__qualname__)


def _blocks(code: CodeType | None) -> dict[str, CodeType]:
    constants = code.co_consts if code else ()
    return {each.co_name: each for each in constants if isinstance(each, CodeType)}


@cache
def _code_of(module: str) -> Any:
    try:
        return sys.modules[module].__loader__.get_code(module)  # type: ignore[union-attr]
    except Exception:  # Not every loader can give it. The other checks still hold.
        return None
