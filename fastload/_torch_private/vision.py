"""Reads the private names of torchvision and timm that compiling a transform or dataset needs.

Any release may rename one. Only the transform or dataset that needs it then runs in Python.
The names in use:

    torchvision v1 policies   _augmentation_space
    torchvision v2            _fill, _utils._get_fill, _log_ratio, _policies, _AUGMENTATION_SPACE,
                              _transformed_types, functional._utils._KERNEL_REGISTRY,
                              functional._geometry._do_native_uint8_resize_on_cpu
    torchvision 0.20's v2     _get_params, _transform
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


def v2_method(name: str) -> str:
    """What this release calls `make_params` or `transform`, which were private before 0.21."""
    from torchvision.transforms.v2 import Transform

    private = {"make_params": "_get_params", "transform": "_transform"}[name]
    return private if hasattr(Transform, private) and not hasattr(Transform, name) else name


def v2_resizes_bytes(interpolation: str) -> bool:
    """Whether v2 resizes a uint8 tensor as it is. If not, it converts to floats and back.

    That depends on the CPU and on the release: older ones use floats on AVX-512 and on Arm.
    """
    from torchvision.transforms import v2

    ask = read_private(read_private(v2.functional, "_geometry"), "_do_native_uint8_resize_on_cpu")
    return bool(ask(v2.InterpolationMode(interpolation)))


def kernel_tables(function: Any) -> list[dict[type, Any]]:
    """For a function of v2's, the table from which it picks its kernel by the input's type."""
    utils = sys.modules.get("torchvision.transforms.v2.functional._utils")
    table = getattr(utils, "_KERNEL_REGISTRY", {}).get(function)
    return [] if table is None else [table]


def transformed_types(step: object) -> tuple[Any, ...]:
    """The types, or tests of a type, that a v2 transform does not pass through unchanged."""
    return getattr(step, "_transformed_types", (object,))
