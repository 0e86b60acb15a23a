"""Reads the private names of torchvision and timm that compiling a transform or dataset needs.

Any release may rename one. Only the transform or dataset that needs it then runs in Python.
The names in use:

    torchvision v1 policies   _augmentation_space
    torchvision v2            _fill, _utils._get_fill, _log_ratio, _policies, _AUGMENTATION_SPACE
    timm                      ImageDataset._max_retries, auto_augment._*_level_to_arg
"""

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
