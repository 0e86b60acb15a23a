"""Memory for the native engine's batches.

A buffer is handed out as a flat uint8 tensor and comes back only when its storage has died, so a
batch is the user's for as long as any view of it lives. When none is free, another is made:
holding batches costs memory but never blocks.
"""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np
import torch

from fastload._device.pinning import warn_unpinned
from fastload._platform.memory import private_block


class BufferRing:
    """Reuses buffers, so that steady state touches no fresh page."""

    def __init__(self) -> None:
        # Finalizers append from any thread. The bound frees the surplus after `list(loader)`.
        self._free: deque[mmap.mmap] = deque(maxlen=8)
        self._can_pin = True
        # The sizes of the buffers whose storage lives.
        self._lent: dict[object, int] = {}
        self._most_pinned = 0

    def __reduce__(self) -> tuple[type["BufferRing"], tuple[()]]:
        return BufferRing, ()

    def usage(self) -> tuple[int, int]:
        """The bytes of all buffers, and of those being filled, waiting or held."""
        in_use = sum(self._lent.copy().values())
        return max(self._most_pinned, in_use + sum(map(len, self._free.copy()))), in_use

    def take(self, size: int, *, pinned: bool = False) -> torch.Tensor:
        """A buffer of `size` bytes, with whatever an earlier batch left in it."""
        if pinned and self._can_pin:
            try:
                # Torch's allocator is a ring already, and the only one that knows when the
                # copies from a block have finished on every stream.
                buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
            except RuntimeError as error:
                self._can_pin = False
                warn_unpinned(error)
            else:
                self._lend(buffer.untyped_storage(), size)
                self._most_pinned = max(self._most_pinned, self.usage()[1])
                return buffer
        block = self._reuse(size) or private_block(size)
        # Torch's storage keeps this array alive, so its death marks the end of the last view.
        owner = np.frombuffer(block, np.uint8, size)
        weakref.finalize(owner, self._free.append, block).atexit = False
        self._lend(owner, len(block))
        return torch.from_numpy(owner)

    def _lend(self, owner: object, size: int) -> None:
        key = object()
        self._lent[key] = size
        weakref.finalize(owner, self._lent.pop, key).atexit = False

    def _reuse(self, size: int) -> mmap.mmap | None:
        with contextlib.suppress(IndexError):
            while True:
                block = self._free.pop()
                if len(block) >= size:
                    return block
        return None
