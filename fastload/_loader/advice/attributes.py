"""Finds the datasets and transforms that an object of the user's holds, without calling it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from fastload._patches.state import holds_data

# A longer container holds samples, not parts of a pipeline.
_LONGEST_CONTAINER = 32
_MOST_OBJECTS, _DEEPEST = 1000, 4


def attributes_of(owner: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(owner, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def loads_as(dataset: Any, base: Any) -> bool:
    """Whether it is a `base` that overrides neither `__getitem__` nor `__getitems__`."""
    kind, names = type(dataset), ("__getitem__", "__getitems__")
    return issubclass(kind, base) and all(
        getattr(kind, name, None) is getattr(base, name, None) for name in names
    )


def leaves_of(dataset: Any) -> Iterator[Any]:
    """The datasets within any Subsets and ConcatDatasets, each once."""
    waiting, seen = [dataset], set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if loads_as(each, Subset):
            waiting.append(getattr(each, "dataset", None))
        elif loads_as(each, ConcatDataset):
            waiting += reversed(list(getattr(each, "datasets", ())))
        else:
            yield each


def find(owner: Any, is_wanted: Callable[[str, Any], bool]) -> Iterator[tuple[str, Any]]:
    """Each wanted object, with the way to it, such as `.views[0]`. It looks inside none of them."""
    waiting, seen = deque([("", owner, 0)]), {id(owner)}
    while waiting and len(seen) < _MOST_OBJECTS:
        path, holder, depth = waiting.popleft()
        for name, value in islice(_members(holder), _MOST_OBJECTS):
            if type(value) in (str, int, float, bool, type(None)) or id(value) in seen:
                continue
            seen.add(id(value))
            if is_wanted(name, value):
                yield path + name, value
            elif depth < _DEEPEST:
                waiting.append((path + name, value, depth + 1))


def _members(holder: Any) -> Iterator[tuple[str, Any]]:
    kind = type(holder)
    if kind in (list, tuple, dict):
        if len(holder) <= _LONGEST_CONTAINER:
            pairs = list(holder.items() if kind is dict else enumerate(holder))
            yield from ((f"[{key!r}]", value) for key, value in pairs if type(key) in (str, int))
    elif kind is FunctionType:
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not yet assigned.
                yield f"'s {name}", cell.cell_contents
    elif holds_data(kind) and not issubclass(kind, type):
        attributes = attributes_of(holder)
        if issubclass(type(modules := attributes.pop("_modules", None)), dict):  # A torch Module's.
            attributes |= modules
        yield from ((f".{name}", value) for name, value in attributes.items())
