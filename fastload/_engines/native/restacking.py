"""Lets a `collate_fn` on the training thread stack its samples into memory that is reused.

The samples are views of one block already, but the function may go on to use both them and their
stack, so that must be a copy. Fresh memory for it would cost several times the copying.
"""

from collections.abc import Callable
from operator import is_
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fastload._memory.buffers import BufferRing


class Restacking(TorchFunctionMode):
    """On this thread alone, takes over `torch.stack` of just these views of `images`."""

    def __init__(self, images: torch.Tensor, views: list[torch.Tensor], ring: BufferRing) -> None:
        super().__init__()
        self._images, self._views, self._ring = images, views, ring

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = {name: value for name, value in (kwargs or {}).items() if value is not None}
        if (
            func is torch.stack
            and not options
            and args[1:] in ((), (0,))
            and self._are_ours(args[0])
        ):
            images = self._images
            flat = self._ring.take(images.nbytes).view(images.dtype)
            return flat.view(images.shape).copy_(images)
        return func(*args, **kwargs or {})

    def _are_ours(self, samples: Any) -> bool:
        """An in-place method may have reshaped one, moved it, or made it need a gradient."""
        if len(samples) != len(self._views) or not all(map(is_, samples, self._views)):
            return False
        return list(map(_form, samples)) == list(map(_form, self._images.unbind()))


def _form(view: torch.Tensor) -> tuple[Any, ...]:
    return view.data_ptr(), view.shape, view.stride(), view.dtype, view.requires_grad
