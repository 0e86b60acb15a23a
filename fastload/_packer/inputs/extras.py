"""Imports the library of a format, or says which extra brings it."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module. `purpose` completes the sentence "... needs it"."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ValueError(
            f"{purpose} needs {package}. Run `pip install {package}`, or install fastload with "
            f"its extra [{extra}]."
        ) from error
