"""Turns a stack into the line of the user's that is responsible for it, and the call on it."""

import ast
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from fastload._patches.own_code import is_library
from fastload._stats.stacks import Frame, Stack


class Site(NamedTuple):
    """A line of the user's or, where none is involved, of a library's. `call` may be empty."""

    function: str
    file: str
    line: int
    call: str

    def __str__(self) -> str:
        place = f"{self.function} ({self.file}:{self.line})" if self.file else self.function
        return f"{place}, in {self.call}" if self.call else place


FASTLOAD = Site("fastload itself", "", 0, "")

# The methods in which the transforms of torchvision, timm, albumentations and kornia do their work.
_STEP_METHODS = frozenset(
    {"__call__", "forward", "transform", "_transform", "apply", "apply_transform"}
    | {"get_params", "make_params", "get_params_dependent_on_data"}
)
_WITHOUT_STEPS = ("torch", "PIL", "numpy", "pandas")
# These are not the user's, wherever they are installed.
_IMAGE_LIBRARIES = ("albumentations", "albucore", "cv2", "kornia", "imgaug", "skimage")
# One-off work, and a worker's wait for room because it is ahead of the training loop.
_NOT_LOADING = ("importlib._bootstrap", "_frozen_importlib", "fastload._lazy.checks")
_WAITS_FOR_ROOM = "fastload._engines.base.workers.child"
_COMPUTES_PIXELS = ("fastload._lazy.pixels", "fastload._lazy.eager_sources")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def site_of_time(stack: Stack) -> Site | None:
    """Who is spending the time. None if it is not spent on loading."""
    if any(each.module.startswith((*_NOT_LOADING, _WAITS_FOR_ROOM)) for each in stack):
        return None
    if any(each.module in _COMPUTES_PIXELS for each in stack):
        return FASTLOAD
    return _site(stack, "") or FASTLOAD


def site_of_pixels(stack: Stack, cause: Any) -> Site | None:
    """Who needs real pixels. `cause` is an operation's name, or a step of a Compose."""
    if isinstance(cause, str):
        return _site(stack, cause)
    site = site_of_step(cause) or Site(type(cause).__name__, "", 0, "")
    return site._replace(call="the input of this step of a Compose")


def site_of_step(step: Any) -> Site | None:
    """Where a function, or the method that calling an object runs, is defined."""
    kind = type(step)
    if kind is MethodType:
        return site_of_step(step.__func__)
    if kind is FunctionType:
        return Site(
            _name(step.__code__), step.__code__.co_filename, step.__code__.co_firstlineno, ""
        )
    if kind.__name__ == "Lambda" and is_library(kind.__module__):
        return site_of_step(vars(step).get("lambd"))
    methods = (vars(base).get(name) for name in ("forward", "__call__") for base in kind.__mro__)
    method = next((each for each in methods if type(each) is FunctionType), None)
    return None if method is None else site_of_step(method)


def _site(stack: Stack, operation: str) -> Site | None:
    called: list[Frame] = []
    for frame in _outside_fastload(stack):
        if _is_users(frame.module, frame.code.co_filename):
            step = _innermost_step(called)
            call = _described(step) if step else _call_in_source(frame)
            call = call or operation or (_described(called[-1]) if called else "")
            return Site(_name(frame.code), frame.code.co_filename, frame.line, call)
        if _package(frame) not in sys.stdlib_module_names:
            called.append(frame)
    if not called:
        return None
    frame = _innermost_step(called) or called[-1]
    return Site(_described(frame), frame.code.co_filename, frame.line, _call_in_source(frame))


def _outside_fastload(stack: Stack) -> Iterator[Frame]:
    """Our detours run in the libraries' globals, under a name of their own."""
    return (f for f in stack if _package(f) != "fastload" and "<fastload" not in f.code.co_name)


def _innermost_step(called: list[Frame]) -> Frame | None:
    methods = (each for each in called if each.code.co_name in _STEP_METHODS)
    return next((each for each in methods if _package(each) not in _WITHOUT_STEPS), None)


@lru_cache(maxsize=1024)
def _is_users(module: str, file: str) -> bool:
    # `namedtuple` makes up a module's name for the code that it writes.
    if module.partition(".")[0] in _IMAGE_LIBRARIES or module.startswith("namedtuple_"):
        return False
    is_installed = {"site-packages", "dist-packages"} & set(PurePath(file).parts)
    return not (
        is_library(module) or is_installed or PurePath(file).is_relative_to(_STANDARD_LIBRARY)
    )


def _package(frame: Frame) -> str:
    return frame.module.partition(".")[0]


def _name(code: CodeType) -> str:
    """Python 3.10 does not know a method's class."""
    name = re.sub(
        r"\.<locals>\.<(\w+comp|genexpr)>", "", getattr(code, "co_qualname", code.co_name)
    )
    return name.rpartition("<locals>.")[2]


def _described(frame: Frame) -> str:
    return f"{_name(frame.code)} of {_package(frame)}"


def _call_in_source(frame: Frame) -> str:
    """Such as `cv2.imread`, which has no frame. Python 3.10 does not know a call's columns."""
    code = frame.code
    with suppress(AttributeError, StopIteration, TypeError, ValueError, SyntaxError):
        positions = code.co_positions()  # type: ignore[attr-defined,unused-ignore]
        return _callee(code.co_filename, *next(islice(positions, frame.instruction // 2, None)))
    return ""


@lru_cache(maxsize=1024)
def _callee(file: str, first: int, last: int, start: int, end: int) -> str:
    lines = [linecache.getline(file, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    node = ast.parse(b"(%s)" % b"".join(lines)[start:], mode="eval").body
    if not isinstance(node, ast.Call | ast.Attribute):
        return ""
    return _dotted(node.func if isinstance(node, ast.Call) else node).lstrip(".")


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
