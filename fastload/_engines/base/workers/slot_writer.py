"""A worker's side of the ring: lays one batch after another out in the slots it is granted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastload._engines.base.workers.messages import Extent, Parcel
from fastload._engines.base.workers.serialise import INLINE_BYTES, is_ordinary, pack
from fastload._memory.buffers import BufferRing
from fastload._memory.copying import Copier
from fastload._memory.sample_memory import SampleMemory, plain_blocks, stack_as_planes
from fastload._platform.shared_memory import (
    CAN_MAKE_PRIVATE,
    Arena,
    Bytes,
    Mapping,
    Span,
    make_private,
    round_up,
)

_ALIGNMENT = 256
_MAPPINGS_KEPT = 128
# A longer pickle, of many small things, goes through the slot too.
_LONGEST_MESSAGE = 256 << 10
# Below this size a sample is not worth a call of its own.
_GATHERED_BYTES = 256 << 10


@dataclass
class _View:
    mapping: Mapping
    populated: int = 0


class SlotWriter:
    """`acquire(size)` waits for the current batch's region. `granted()` gives it without waiting.

    Without an arena neither is called.
    """

    def __init__(
        self,
        arena: Arena | None,
        acquire: Callable[[int], int],
        granted: Callable[[], int | None],
        *,
        pinned: bool,
        cores: int,
    ) -> None:
        self._arena, self._acquire, self._granted, self._pinned = arena, acquire, granted, pinned
        self._copier = Copier(cores)
        self._private = BufferRing()
        self._views: dict[int, _View] = {}
        self._region: int | None = None
        self.sample_memory = SampleMemory(self._reserve if CAN_MAKE_PRIVATE else lambda size: None)
        self.begin()

    def begin(self) -> None:
        """Call this when the last batch has been dropped, and before it is sent."""
        if kept := self.sample_memory.end_batch():
            for address, size in kept:
                make_private(address, size)
            self._views.pop(self._region, None)  # type: ignore[arg-type]
        # Set only while nothing but the batch can keep what is stacked.
        self.stacks_in_slot = False
        self._region = None
        self._size = 0
        self._offsets: dict[int, int] = {}
        self._blocks: list[Bytes] = []

    def stack(self, samples: Sequence[Any]) -> torch.Tensor | None:
        """As `default_collate` joins tensors in a worker, or None to leave it to that."""
        first = samples[0]
        if not is_ordinary(first):
            return None
        if type(first) is not torch.Tensor and type(first).__torch_dispatch__ is not _NO_DISPATCH:
            return None
        shape, size = (len(samples), *first.shape), len(samples) * first.nbytes
        if size <= INLINE_BYTES:
            return torch.stack(samples, out=torch.empty(shape, dtype=first.dtype, device="cpu"))  # type: ignore[arg-type]
        if self._arena is None:
            return None
        is_ours = self.sample_memory.is_in_use
        blocks = plain_blocks(samples) if is_ours or first.nbytes >= _GATHERED_BYTES else None
        addresses = [block.data_ptr() for block in blocks or ()]
        is_planar = blocks is not None and blocks[0].is_contiguous()
        if is_planar and self.stacks_in_slot:
            found = self.sample_memory.already_stacked(addresses, size // len(samples))
            if found is not None:
                return torch.from_numpy(found).view(first.dtype).view(shape)
        flat = (
            torch.from_numpy(self._allocate(size))
            if self.stacks_in_slot
            else self._private.take(size)
        )
        target = flat.view(first.dtype).view(shape)
        if blocks is None:
            return torch.stack(samples, out=target)  # type: ignore[arg-type]
        if is_planar:
            self._copier.gather(flat.data_ptr(), addresses, size // len(samples))
        else:
            stack_as_planes(flat.data_ptr(), blocks)
        return target

    def room(self, size: int) -> Bytes | None:
        """Part of the batch's slot, to fill in place. None if a block of this size uses no slot."""
        return None if self._arena is None or size <= INLINE_BYTES else self._allocate(size)

    def finish(self, batch: Any) -> Parcel:
        pickled, buffers = pack(batch, has_slots=self._arena is not None, pinned=self._pinned)
        in_slot = self._arena is not None and len(pickled) > _LONGEST_MESSAGE
        if in_slot:
            buffers.append(np.frombuffer(pickled, np.uint8))
        if buffers and self._region is None:
            self._region = self._acquire(sum(map(len, buffers)))
        extents = [self._store(buffer) for buffer in buffers]
        return Parcel(extents.pop() if in_slot else pickled, self._region, self._size, extents)

    def _store(self, buffer: Bytes) -> Extent:
        address = buffer.ctypes.data
        self.sample_memory.note_sent(address, len(buffer))
        if address not in self._offsets:
            source, address = address, self._allocate(len(buffer)).ctypes.data
            self._copier.gather(address, [source], len(buffer))
        return self._offsets[address], len(buffer)

    def _reserve(self, size: int) -> Span | None:
        """Room in the slot, unless that would mean waiting for it."""
        if self._arena is not None and self._region is None:
            self._region = self._granted()
        if self._region is None:
            return None
        block = self._allocate(size)
        return Span(block.ctypes.data, size, block)

    def _allocate(self, size: int) -> Bytes:
        if self._region is None:
            self._region = self._acquire(size)
        start = round_up(self._size, _ALIGNMENT)
        self._size = start + size
        mapping = self._mapped(self._region, self._size)
        self._offsets[mapping.address + start] = start
        # Kept until the next batch, so that no other buffer can come to have this address.
        self._blocks.append(Span(mapping.address + start, size, mapping).array())
        return self._blocks[-1]

    def _mapped(self, region: int, size: int) -> Mapping:
        assert self._arena is not None
        view = self._views.pop(region, None)
        if view is None or view.mapping.size < size:
            view = _View(self._arena.reserve(region, size, 2 << size.bit_length()))
        self._views[region] = view
        while (oldest := next(iter(self._views))) != region and (
            len(self._views) > _MAPPINGS_KEPT or self._arena.has_ended(oldest)
        ):
            del self._views[oldest]
        if view.populated < size:
            self._copier.in_parts(view.mapping.populate, view.populated, size)
            view.populated = size
        return view.mapping


_NO_DISPATCH = torch.Tensor.__torch_dispatch__
