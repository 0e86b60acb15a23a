"""Checks all the library code that a dataset or transform may call, for anything replaced.

From a method, it follows every name that the code mentions, wherever that name could be found: in
its globals, its class, the modules and classes that it mentions, and the image classes. That takes
in more than one call would run, and leaves out nothing that is called by name.
"""

import builtins
import logging
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from PIL import Image, ImagePalette, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from torchvision import tv_tensors

from fastload._patches.definitions import declared, is_defined, is_misplaced
from fastload._patches.detours import code_of
from fastload._patches.own_code import is_library, is_library_own, layers
from fastload._patches.snapshot import LENT_NAMES, Snapshot
from fastload._torch_private.vision import kernel_tables

# A class or module, and a name in it. A lone function has no owner.
Entry = tuple[Any, Any]

# The code that the compiled route stands in for.
_FOLLOWED = (
    *("PIL.", "torchvision.", "timm.", "fastload._pack."),
    *("torch.nn.modules.", "torch.utils.data.dataset.", "torch.utils.data._utils.collate."),
)
# The functions that it calls in these are checked too, but not what they call in turn.
_ARITHMETIC = ("torch.", "numpy.", "random.", "math.")
# Patches that fastai makes when it is imported. They change a result's type, and no value.
_HARMLESS = {("fastai.vision.core", "size"), ("fastai.torch_core", "as_subclass")}
# Pillow counts here which of its plugins it has imported.
_BOOKKEEPING = {"_initialized"}
_IMAGE_TYPES = (Image.Image, torch.Tensor, tv_tensors.Image)
# What `Image.open` gives for the formats that the core decodes.
OPENED = (JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile, WebPImagePlugin.WebPImageFile)
_CONSTRUCTION = ("__new__", "__init__")


class Findings(NamedTuple):
    # The full name of the first thing found replaced.
    replaced: str | None
    # Every name that the code mentions, and what it found under them.
    names: frozenset[str]
    snapshot: Snapshot


def inspect_code(entries: Iterable[Entry]) -> Findings:
    """The findings are kept until something that they rest on changes."""
    kept = _kept_for(tuple(dict.fromkeys(entries)))
    if not kept.findings or kept.findings.snapshot.is_stale():
        kept.findings = _Walk(kept.entries).findings()
    return kept.findings  # type: ignore[no-any-return]


@lru_cache(maxsize=32)
def _kept_for(entries: tuple[Entry, ...]) -> SimpleNamespace:
    return SimpleNamespace(entries=entries, findings=None)


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


class _Walk:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._snapshot, self._replaced = Snapshot(), list[str]()
        self._names: set[str] = set()
        self._asked: dict[int, set[str]] = {}
        self._noted: set[int] = set()
        self._seen: set[tuple[int, int]] = set()
        # Functions to read, each with the class of its `self`.
        self._waiting: list[tuple[FunctionType, type | None]] = []
        for owner, name in entries:
            if owner is None:
                self._take(name, None, str(getattr(name, "__name__", name)))
            else:
                self._look_in(owner, {name})

    def findings(self) -> Findings:
        while self._waiting:
            self._read(*self._waiting.pop())
        return Findings(min(self._replaced, default=None), frozenset(self._names), self._snapshot)

    def _read(self, function: FunctionType, kind: type | None) -> None:
        names, home = names_in(code_of(function)) - _BOOKKEEPING, function.__globals__["__name__"]
        self._names |= names
        methods = {name for name in names if not name.startswith("__")}
        if kind is not None:
            self._look_in(kind, names)
        if not home.startswith("torch."):
            for each in *OPENED, ImagePalette.ImagePalette:
                self._look_in(each, methods)
        if home.startswith(("torchvision.", "timm.")):
            self._look_in(tv_tensors.Image, methods)
        if "open" in names:
            self._look_in(builtins, {"open"})
        self._read_globals(function, names, methods)
        for table in kernel_tables(function):
            self._snapshot.note_items(table)
            for kernel in filter(None, map(table.get, _IMAGE_TYPES)):
                label = f"a kernel of {home}.{function.__name__}"
                is_own = self._take(kernel, None, label)
                if is_own and not str(getattr(kernel, "__module__", "")).startswith("torchvision."):
                    self._replaced.append(label)

    def _read_globals(self, function: FunctionType, names: set[str], methods: set[str]) -> None:
        modules = [sys.modules.get(function.__globals__["__name__"])]
        for module in modules:
            if module is None:
                continue
            self._look_in(module, names)
            values: list[Any] = [vars(module).get(name) for name in names]
            for value in values:
                if issubclass(type(value), ModuleType):
                    if _is_in(value.__name__, _FOLLOWED + _ARITHMETIC) and value not in modules:
                        modules.append(value)
                elif issubclass(type(value), type) and _is_in(value.__module__, _FOLLOWED):
                    made = {n for n in _CONSTRUCTION for k in value.__mro__ if is_defined(k, n)}
                    is_module = issubclass(value, torch.nn.Module)  # torch.compile wraps its own.
                    self._look_in(value, methods if is_module else methods | made)

    def _look_in(self, owner: Any, names: set[str]) -> None:
        """In every base of a class, since `super()` may lead to any."""
        asked = self._asked.setdefault(id(owner), set())
        names = names - asked
        asked |= names
        kind = owner if isinstance(owner, type) else None
        if kind and issubclass(kind, Image.Image):
            # Others add names to it, such as `shape`, by which Pillow's code means an array's.
            names = declared(kind, names) | {name for name in names if name.startswith("__")}
        for each in (kind.__mro__[:-1] if kind else [owner]) if names else ():
            self._snapshot.note_names(each, names)
            for name in vars(each).keys() & names:
                self._judge(each, name, vars(each).get(name), kind)

    def _judge(self, owner: Any, name: str, value: Any, kind: type | None) -> None:
        home = owner.__module__ if kind else owner.__name__
        label = f"{home}.{owner.__qualname__}.{name}" if kind else f"{home}.{name}"
        if any((_home_of(layer), name) in _HARMLESS for layer in layers(value)):
            return
        if name in LENT_NAMES and is_library_own(value):
            return
        if not is_library(home):  # The user's subclass may hold data, but no code.
            if hasattr(type(value), "__get__"):
                self._replaced.append(label)
        elif (
            not isinstance(value, logging.Logger)
            and self._take(value, kind, label)
            and _is_in(home, _FOLLOWED)
            and is_misplaced(owner, name, value)
        ):
            self._replaced.append(label)

    def _take(self, value: Any, kind: type | None, label: str) -> bool:
        """Whether it is a library's own. If so, its code is read in turn."""
        for layer in layers(value):
            if type(layer) is FunctionType and id(layer) not in self._noted:
                self._noted.add(id(layer))
                self._snapshot.note_reading(code_of, layer)
        if type(value) is SimpleNamespace or not is_library_own(value):
            self._replaced.append(label)
            return False
        for layer in layers(value):
            if _is_in(_home_of(layer), _FOLLOWED) and (id(layer), id(kind)) not in self._seen:
                self._seen.add((id(layer), id(kind)))
                self._waiting.append((layer, kind))
        return True


def _home_of(item: Any) -> str:
    return str(item.__globals__.get("__name__")) if type(item) is FunctionType else ""


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(packages)
