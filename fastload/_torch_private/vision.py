"""Reads the private names of torchvision and timm that compiling a transform or dataset needs.

Any release may rename one. Only the transform or dataset that needs it then runs in Python.
The names in use:

    torchvision v1 policies   _augmentation_space
    torchvision v2            _fill, _utils._get_fill, _log_ratio, _policies, _AUGMENTATION_SPACE,
                              _transformed_types, functional._utils._KERNEL_REGISTRY
    timm                      ImageDataset._max_retries, auto_augment._*_level_to_arg, _LEVEL_DENOM
"""

import sys
import warnings
from types import ModuleType
from typing import Any

from fastload._errors import Unsupported

_warned_of: set[str] = set()


def read_private(owner: object, name: str) -> Any:
    """`getattr(owner, name)`. If the name has gone, warns once and raises Unsupported."""
    try:
        return getattr(owner, name)
    except AttributeError:
        place = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__name__
    if name not in _warned_of:
        _warned_of.add(name)
        warnings.warn(
            f"fastload reads the private name {place}.{name}, which the installed torchvision or "
            "timm lacks. What needs it runs in Python: the batches are right, but slower. Upgrade "
            "fastload, or install a release of that library which has the name.",
            stacklevel=2,
        )
    raise Unsupported(f"needs {place}.{name}, which is missing from the installed release")


def kernel_tables(function: Any) -> list[dict[type, Any]]:
    """For a function of v2's, the table from which it picks its kernel by the input's type."""
    utils = sys.modules.get("torchvision.transforms.v2.functional._utils")
    table = getattr(utils, "_KERNEL_REGISTRY", {}).get(function)
    return [] if table is None else [table]


def transformed_types(step: object) -> tuple[Any, ...]:
    """The types, or tests of a type, that a v2 transform does not pass through unchanged."""
    return getattr(step, "_transformed_types", (object,))
