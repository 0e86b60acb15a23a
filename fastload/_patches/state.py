"""Notes in a snapshot all the data that some objects hold, however it is nested."""

import dis
import functools
import logging
import os
import sys
import sysconfig
from argparse import Namespace
from array import array as typed_array
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from fastload import _core
from fastload._patches.detours import code_of
from fastload._patches.library_code import names_in
from fastload._patches.own_code import is_library
from fastload._patches.snapshot import ATOMS, Snapshot

_BY_IDENTITY = 64
_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
_PLAIN_HOLDERS = (
    *(SimpleNamespace, Namespace, functools.partial),
    *(UserDict, UserList, ChainMap, type(os.environ)),
)
_CACHED = type(functools.cache(len))
# Python itself caches in other special names, as when an instance is pickled.
_SPECIAL = frozenset({"__call__", "__getitem__", "__getitems__", "__iter__", "__next__", "__len__"})
# Such as `mapping.get` and `array.__getitem__`.
BUILT_IN_METHODS = (BuiltinMethodType, MethodWrapperType)
_SHAPE = attrgetter("shape")
_CELL = attrgetter("cell_contents")
_DEFAULTS = attrgetter("__defaults__", "__kwdefaults__")


@dataclass(frozen=True)
class Limits:
    # Of a longer container, only the length is noted.
    items: int
    # Of an array that would take the total past this, only the shape is noted.
    array_bytes: int
    # The walk ends after this many objects.
    objects: int


# For a check before each batch, and before each epoch.
QUICK = Limits(items=4096, array_bytes=128 << 10, objects=2_000)
THOROUGH = Limits(items=1 << 62, array_bytes=1 << 30, objects=100_000)


class State:
    """With `follows_users`, it enters the user's own objects, classes, functions and globals."""

    def __init__(self, snapshot: Snapshot, limits: Limits, *, follows_users: bool) -> None:
        self._snapshot, self._limits, self._follows_users = snapshot, limits, follows_users
        self._seen: dict[int, Any] = {}
        self._waiting: deque[Any] = deque()
        self._bytes_left = limits.array_bytes
        # Whether no limit was met.
        self.is_complete = True

    @property
    def objects(self) -> Iterable[Any]:
        return self._seen.values()

    def note(self, *roots: Any) -> None:
        self._waiting.extend(roots)
        while self._waiting:
            item = self._waiting.popleft()
            if type(item) in ATOMS or id(item) in self._seen:
                continue
            if len(self._seen) >= self._limits.objects:
                self.is_complete = False
                self._waiting.clear()
            else:
                self._seen[id(item)] = item
                try:
                    self._visit(item)
                except Exception:  # Not every object can be read, nor every array as bytes.
                    self.is_complete = False

    def note_parts(self, parts: list[tuple[Any, tuple[str, ...]]]) -> None:
        """Only the named attributes of these objects, even where one holds another."""
        self._seen.update((id(owner), owner) for owner, _ in parts)
        for owner, names in parts:
            self._snapshot.note_reading(type, owner)
            self._snapshot.note_names(owner, names)
            self.note(*map(vars(owner).get, names))

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if issubclass(kind, list | tuple | dict | set | deque):
            self._visit_container(item)
        if kind is FunctionType:
            self._visit_function(item)
        elif kind is MethodType or kind in BUILT_IN_METHODS:
            self._waiting += item.__self__, getattr(item, "__func__", None)
        elif kind is _CACHED and self._follows_users:
            self._waiting.append(item.__wrapped__)
        elif issubclass(kind, np.ndarray | torch.Tensor):
            self._visit_array(item)
        elif kind is bytearray or kind is typed_array:
            self._snapshot.note_reading(_checksum if self._fits(memoryview(item)) else len, item)
        elif kind is staticmethod or kind is classmethod or kind is property:
            self._waiting.append(item.fget if kind is property else item.__func__)
        elif issubclass(kind, type):
            self._visit_class(item)
        elif holds_data(kind) and (self._follows_users or is_library(kind.__module__)):
            self._visit_instance(item)

    def _visit_container(self, items: Any) -> None:
        kind = type(items)
        if len(items) > self._limits.items:
            self.is_complete = False
            self._snapshot.note_reading(len, items)
            return
        if kind in (list, dict, OrderedDict, defaultdict) and len(items) <= _BY_IDENTITY:
            self._snapshot.note_items(items)
        elif not isinstance(items, tuple):
            plain = next(each for each in (list, dict, set, deque) if isinstance(items, each))
            self._snapshot.note_copy(items, plain(items))
        if self._follows_users and isinstance(items, dict):
            self._snapshot.note_reading(tuple, items)  # Equal dicts may differ in order.
        values = items.values() if isinstance(items, dict) else items
        if len(items) <= _BY_IDENTITY or not is_frozen(values):
            self._waiting.extend(values)

    def _visit_array(self, array: Any) -> None:
        if isinstance(array, torch.Tensor):
            if not array.is_cpu or array.layout != torch.strided or array.is_shared():
                return  # Workers see any write to shared memory.
        elif isinstance(array, np.memmap):
            return
        is_small = self._fits(array)
        self._snapshot.note_reading(_contents if is_small else _SHAPE, array)
        if is_small and isinstance(array, np.ndarray) and array.dtype == object:
            values = array.ravel().tolist()
            self._waiting += () if is_frozen(values) else values

    def _fits(self, data: Any) -> bool:
        """Whether its bytes are within the limit, which they then count against."""
        is_small: bool = data.nbytes <= self._bytes_left
        self._bytes_left -= data.nbytes * is_small
        self.is_complete &= is_small
        return is_small

    def _visit_instance(self, item: Any) -> None:
        self._snapshot.note_reading(type, item)
        self._waiting.append(type(item))
        with suppress(AttributeError):
            self._waiting.append(attributes := object.__getattribute__(item, "__dict__"))
            # As in `self.config = config`, where no function's globals lead to the module.
            for held in attributes.values() if self._follows_users else ():
                if type(held) is ModuleType and not is_installed_module(held):
                    self._visit_names(held)
        for kind in type(item).__mro__[:-1]:
            if kind is functools.partial or "__slots__" in vars(kind):
                self._visit_slots(item, kind)

    def _visit_slots(self, item: Any, kind: type) -> None:
        for slot in vars(kind).values():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    self._snapshot.note_reading(slot.__get__, item)
                    self._waiting.append(slot.__get__(item))

    def _visit_class(self, kind: type) -> None:
        if self._follows_users and not is_library(kind.__module__):
            self._visit_names(kind, _SPECIAL)
            self._waiting += kind.__bases__

    def _visit_names(self, owner: type | ModuleType, special: Iterable[str] = ()) -> None:
        # A name that is added later counts too: it may hide a base's.
        self._snapshot.note_reading(_plain_names, owner)
        names = _plain_names(owner).union(special)
        self._snapshot.note_names(owner, names)
        self._waiting += map(vars(owner).get, names)

    def _visit_function(self, function: FunctionType) -> None:
        if not self._follows_users:
            return
        values = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is not yet assigned.
                values.append(cell.cell_contents)
                self._snapshot.note_reading(_CELL, cell)
        self._snapshot.note_reading(code_of, function)
        self._snapshot.note_reading(_DEFAULTS, function)
        # An installed package's globals are its caches and tables, not the user's settings.
        if not is_installed(function):
            used = globals_in(function.__code__)
            self._snapshot.note_keys(function.__globals__, used)
            values += map(function.__globals__.get, used)
            values += map(sys.modules.get, _imports_in(function.__code__))
            self._visit_modules(values, names_in(function.__code__))
            values += function.__defaults__, function.__kwdefaults__, vars(function)
        self._waiting += values

    def _visit_modules(self, values: list[Any], names: set[str]) -> None:
        """Add to `values` whatever the code may read from the modules among them."""
        modules = set()
        for value in values:
            if type(value) is ModuleType and value not in modules:
                modules.add(value)
                self._snapshot.note_names(value, names)
                values += map(vars(value).get, names)


def holds_data(kind: type) -> bool:
    """Whether an instance's attributes may shape a sample. A logger's or a loader's cannot."""
    if issubclass(kind, _PLAIN_HOLDERS):
        return True
    if issubclass(kind, ModuleType | DataLoader | logging.Logger):
        return False
    module = str(kind.__module__)
    if module.startswith(("fastload.", "torch.utils.data.dataloader")):
        return module == "fastload._pack.dataset"
    return module == "__main__" or module.partition(".")[0] not in sys.stdlib_module_names


def is_installed(function: FunctionType) -> bool:
    """Whether it belongs to an installed package, and not to the user's own files."""
    is_librarys = is_library(function.__globals__.get("__name__"))
    return is_librarys or function.__code__.co_filename.startswith(_INSTALLED)


def is_installed_module(module: ModuleType) -> bool:
    return is_library(module.__name__) or str(vars(module).get("__file__")).startswith(_INSTALLED)


@functools.lru_cache(maxsize=1024)
def globals_in(code: CodeType) -> frozenset[str]:
    """Without the attributes that it names: `self.labels` is not the training loop's `labels`."""
    steps = dis.get_instructions(code)
    own = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (globals_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(own).union(*inner)


@functools.lru_cache(maxsize=1024)
def _imports_in(code: CodeType) -> frozenset[str]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    inner = (_imports_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(own).union(*inner)


def _plain_names(owner: type | ModuleType) -> set[str]:
    return {name for name in vars(owner) if not name.startswith("__")}


def is_frozen(values: Iterable[Any]) -> bool:
    """Whether these are plain values or tuples of them, in which nothing can be edited."""
    kinds = set(map(type, values))
    if kinds == {tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    return all(kind in ATOMS or issubclass(kind, np.generic | os.PathLike) for kind in kinds)


def _checksum(data: Any) -> int:
    return _core.crc32c(memoryview(data).cast("B"))


def _contents(array: Any) -> tuple[Any, ...]:
    values = array
    if isinstance(array, torch.Tensor):
        values = array.detach().as_subclass(torch.Tensor)
        values = (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()
    data = values.tobytes() if values.dtype.hasobject else values.ravel("K").view(np.uint8)
    return array.shape, array.dtype, _core.crc32c(memoryview(data))
