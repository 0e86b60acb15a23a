"""Memory for the tensors that the core makes while a dataset's own code runs.

Such a tensor must be real before the dataset returns it, when nobody yet knows its place in the
batch. But one batch is much like the last. So the nth tensor is written where the nth tensor of the
last batch ended up, and if it ends up there again, stacking copies nothing. A wrong prediction
costs only the copy.
"""

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fastload import _core
from fastload._platform.shared_memory import Bytes, Span, round_up

# Torch's allocator is quicker for small tensors.
_LEAST_BYTES = 8 << 10
_ALIGNMENT = 64
# A block that this many batches have done without goes back to the system.
_IDLE_BATCHES = 8


class _Made(NamedTuple):
    address: int
    size: int
    # Dead once no tensor or array uses the memory.
    user: weakref.ref[Span]
    is_in_batch: bool


class _Row(NamedTuple):
    """A tensor's predicted place: which of the batch's stacks, and where in it."""

    stack: int
    row: int
    rows: int
    size: int


class BlockPool:
    """Reuses blocks, since a fresh one costs a fault for each page."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[tuple[int, Bytes]]] = defaultdict(list)
        self._lent: dict[weakref.ref[Span], Bytes] = {}
        self._batches = 0

    def take(self, size: int) -> Span:
        # Sizes within an eighth of each other share blocks.
        capacity = round_up(size, 1 << max(0, size.bit_length() - 4)) + _ALIGNMENT
        try:
            block = self._free[capacity].pop()[1]
        except IndexError:
            block = np.empty(capacity, np.uint8)
        span = Span(round_up(block.ctypes.data, _ALIGNMENT), size, block)
        self._lent[weakref.ref(span, self._give_back)] = block
        return span

    def _give_back(self, reference: weakref.ref[Span]) -> None:
        block = self._lent.pop(reference)
        self._free[len(block)].append((self._batches, block))

    def end_batch(self) -> None:
        self._batches += 1
        for free in list(self._free.values()):
            while free and free[0][0] < self._batches - _IDLE_BATCHES:
                del free[0]


class SampleMemory:
    """`reserve(size)` gives memory that can become part of the current batch, if there is any."""

    def __init__(self, reserve: Callable[[int], Span | None] | None = None) -> None:
        self.pool = BlockPool()
        self._reserve = reserve or self.pool.take
        self._plan: dict[int, _Row] = {}
        # How many tensors to put straight into the batch, if the last went into it unstacked.
        self._expected_whole = 0
        self._begin()

    def _begin(self) -> None:
        self._made: list[_Made] = []
        self._numbers: dict[int, int] = {}
        self._stacks: dict[int, Span | None] = {}
        self._next_plan: dict[int, _Row] = {}
        self._sent_whole: set[int] = set()

    def allocate(self, size: int) -> Bytes | None:
        if size < _LEAST_BYTES:
            return None
        number, block, start = len(self._made), None, 0
        if (place := self._plan.get(number)) is not None and place.size == size:
            if place.stack not in self._stacks:
                self._stacks[place.stack] = self._reserve(place.rows * size)
            block, start = self._stacks[place.stack], place.row * size
        elif number < self._expected_whole:
            block = self._reserve(size)
        span = self.pool.take(size) if block is None else Span(block.address + start, size, block)
        self._made.append(_Made(span.address, size, weakref.ref(span), block is not None))
        self._numbers[span.address] = number
        return span.array()

    @property
    def is_in_use(self) -> bool:
        return bool(self._made)

    def holds(self, tensor: torch.Tensor) -> bool:
        return self._number_of(tensor.data_ptr(), tensor.nbytes) is not None

    def _number_of(self, address: int, size: int) -> int | None:
        if (number := self._numbers.get(address)) is None:
            return None
        made = self._made[number]
        return number if made.size == size and made.user() is not None else None

    def already_stacked(self, addresses: list[int], size: int) -> Bytes | None:
        """The stack of these blocks, if they lie end to end in the batch already."""
        found = [self._number_of(address, size) for address in addresses]
        numbers = [number for number in found if number is not None]
        # A tensor in two fields must give two stacks.
        if len(numbers) < len(found) or not self._next_plan.keys().isdisjoint(numbers):
            return None
        stack, rows = len(self._next_plan), len(numbers)
        self._next_plan |= {n: _Row(stack, row, rows, size) for row, n in enumerate(numbers)}
        first = self._plan.get(numbers[0])
        block = None if first is None else self._stacks.get(first.stack)
        total = size * len(addresses)
        if block is None or addresses != list(range(block.address, block.address + total, size)):
            return None
        return Span(block.address, total, block).array() if total <= block.size else None

    def note_sent(self, address: int, size: int) -> None:
        if (number := self._number_of(address, size)) is not None:
            self._sent_whole.add(number)

    def end_batch(self) -> list[tuple[int, int]]:
        """Call this once the samples are dropped.

        It gives the address and size of each tensor that the dataset has kept in the batch's
        memory. The caller must part the two, so that neither can change the other.
        """
        if not self._made:
            return []
        kept = [made for made in self._made if made.user() is not None]
        self._plan = {} if kept else self._next_plan
        went_whole = not kept and len(self._sent_whole) == len(self._made)
        self._expected_whole = len(self._made) if went_whole else 0
        self._begin()
        self.pool.end_batch()
        return [(made.address, made.size) for made in kept if made.is_in_batch]


def plain_blocks(samples: Sequence[Any]) -> list[torch.Tensor] | None:
    """The samples as plain tensors, if stacking them is no more than moving their bytes.

    They are then all contiguous, or all images of three channels with the channels last.
    """
    # Not imported, which would slow a spawned worker's start. Whoever has such an image has it.
    image = getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
    tensors = [s.as_subclass(torch.Tensor) if type(s) is image else s for s in samples]
    first = tensors[0]
    for tensor in tensors:
        if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.layout != torch.strided:
            return None
        if tensor.is_nested or tensor.is_quantized or tensor.requires_grad:
            return None
        if (
            tensor.is_conj()
            or tensor.is_neg()
            or (tensor.shape, tensor.dtype) != (first.shape, first.dtype)
        ):
            return None
    if all(tensor.is_contiguous() for tensor in tensors):
        return tensors
    is_image = first.ndim == 3 and len(first) == 3 and first.element_size() in (1, 2, 4)
    if is_image and all(tensor.stride() == (1, 3 * first.shape[2], 3) for tensor in tensors):
        return tensors
    return None


def stack_as_planes(target: int, images: Sequence[torch.Tensor]) -> None:
    """Copy images whose channels are last, end to end, with their channels first."""
    size, element = images[0].nbytes, images[0].element_size()
    for row, image in enumerate(images):
        _core.copy_as_planes(target + row * size, image.data_ptr(), size // 3 // element, element)
