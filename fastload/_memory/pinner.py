"""Pins batches as DataLoader does, but carries on when the system will lock no more memory."""

import warnings
from typing import Any

from fastload._torch_private import pin

_SIGNS_OF_REFUSAL = ("out of memory", "OS call failed")


def warn_unpinned(error: Exception) -> None:
    warnings.warn(f"Cannot pin memory, so batches stay unpinned: {error}", stacklevel=2)


class Pinner:
    def __init__(self) -> None:
        self._has_failed = False

    def __call__(self, batch: Any) -> Any:
        if self._has_failed:
            return batch
        try:
            return pin(batch)
        except RuntimeError as error:
            if not any(sign in str(error) for sign in _SIGNS_OF_REFUSAL):
                raise
            self._has_failed = True
            warn_unpinned(error)
            return batch
