"""`default_collate` in the training process, for samples that the core has written."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import torch

from fastload._memory.sample_memory import SampleMemory, plain_blocks, stack_as_planes
from fastload._platform.shared_memory import Bytes
from fastload._torch_private import collate_with


class InlineCollate(threading.local):
    """Threads that share an iterator each have their own memory."""

    def __init__(self) -> None:
        self.memory = SampleMemory()
        self._in_place: list[torch.Tensor] = []

    def __call__(self, samples: Any) -> Any:
        return collate_with(self._stack if self.memory.is_in_use else None, samples)

    def allocate(self, size: int) -> Bytes | None:
        return self.memory.allocate(size)

    def end_batch(self) -> None:
        if self.memory.end_batch():
            for stacked in self._in_place:
                stacked.set_(stacked.clone())  # type: ignore[call-overload]
        self._in_place = []

    def _stack(self, samples: Sequence[Any]) -> torch.Tensor | None:
        blocks = plain_blocks(samples)
        if blocks is None or not self.memory.holds(first := blocks[0]):
            return None
        addresses, size = [block.data_ptr() for block in blocks], first.nbytes
        is_planar = first.is_contiguous()
        found = self.memory.already_stacked(addresses, size) if is_planar else None
        flat = self.memory.pool.take(len(blocks) * size).array() if found is None else found
        stacked = torch.frombuffer(flat, dtype=first.dtype).resize_(len(blocks), *first.shape)
        if found is not None:
            self._in_place.append(stacked)
        elif is_planar:
            for row, address in enumerate(addresses):
                ctypes.memmove(stacked.data_ptr() + row * size, address, size)
        else:
            stack_as_planes(stacked.data_ptr(), blocks)
        return stacked
