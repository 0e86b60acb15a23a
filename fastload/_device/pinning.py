"""Pins batches as DataLoader does, but carries on when the system will lock no more memory."""

import warnings
from typing import Any

import torch

from fastload._torch_private import pin

_SIGNS_OF_REFUSAL = ("out of memory", "OS call failed")


def can_pin() -> bool:
    """Check for an accelerator that copies from pinned memory, and warn as DataLoader does."""
    if torch.cuda.is_available() or _other_accelerator() not in (None, "mps"):
        return True
    warnings.warn(
        "'pin_memory' argument is set as true but no accelerator is found that uses pinned "
        "memory, so batches stay unpinned.",
        stacklevel=3,
    )
    return False


def _other_accelerator() -> str | None:
    if not hasattr(torch, "accelerator") or not torch.accelerator.is_available():  # New in 2.6.
        return None
    return getattr(torch.accelerator.current_accelerator(), "type", None)


def warn_unpinned(error: Exception) -> None:
    warnings.warn(f"Cannot pin memory, so batches stay unpinned: {error}", stacklevel=2)


class Pinner:
    """With `is_optional`, a batch that torch will not pin goes on as it is.

    Such are those with an expanded or sparse tensor, or one that is on a GPU already.
    """

    def __init__(self, *, is_optional: bool = False) -> None:
        self._is_optional = is_optional
        self._has_failed = False

    def __call__(self, batch: Any) -> Any:
        if self._has_failed:
            return batch
        try:
            return pin(batch)
        except RuntimeError as error:
            if any(sign in str(error) for sign in _SIGNS_OF_REFUSAL):
                self._has_failed = True
                warn_unpinned(error)
            elif not self._is_optional:
                raise
            return batch
