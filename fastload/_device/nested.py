"""Applies a function to the tensors inside a batch of any shape."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any


def map_leaves(data: Any, is_leaf: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """Rebuild `data` with each leaf converted. Containers keep their types."""

    def visit(item: Any) -> Any:
        return map_leaves(item, is_leaf, convert)

    if is_leaf(data):
        return convert(data)
    if isinstance(data, tuple):
        items = map(visit, data)
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    if isinstance(data, MutableMapping | MutableSequence) and not isinstance(data, bytearray):
        clone = copy.copy(data)
        for key in list(data) if isinstance(data, Mapping) else range(len(data)):
            clone[key] = visit(data[key])
        return clone
    if isinstance(data, Mapping):
        return {key: visit(value) for key, value in data.items()}
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        instance = copy.copy(data)
        for field in dataclasses.fields(data):
            object.__setattr__(instance, field.name, visit(getattr(data, field.name)))
        return instance
    return data
