"""The slots that workers fill, as the training process sees them.

A slot goes round: free, granted to a worker, leased to the user, cooling, free. A lease ends when
the last view of the batch dies. Cooling ends when the GPUs have done all the work that was queued
by then. Finalizers only append to a deque: they may run anywhere, even inside a graph capture.
"""

import itertools
import mmap
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable

import torch

from fastload._device.driver import Driver, DriverError, Fence
from fastload._device.graph_capture import driver_library
from fastload._device.pinning import warn_unpinned
from fastload._platform import forks
from fastload._platform.cores import memory_share
from fastload._platform.shared_memory import Arena, Bytes, Mapping, Span, new_arena, round_up

BUDGET_VARIABLE = "FASTLOAD_RING_BYTES"
# However large the batches, this many may be under way.
FLOOR = 2


def ring_budget() -> int:
    """The bytes that a ring may take, beyond the batches that the user holds."""
    given = os.environ.get(BUDGET_VARIABLE)
    if given is not None:
        if not given.isdecimal():
            raise ValueError(f"{BUDGET_VARIABLE} must be a whole number of bytes, not {given!r}")
        return int(given)
    return min(4 << 30, memory_share() // 8)


class Slot:
    """A region of the arena. Dropping the object frees the memory."""

    _owner = 0  # Until the region exists.

    def __init__(self, arena: Arena, region: int, idle_regions: deque[int]) -> None:
        arena.open(region)
        self.region = region
        self.mapping: Mapping | None = None
        self.is_locked = False
        self.last_worker = -1
        self.forks: list[forks.Fork] = []
        self._arena, self._idle_regions = arena, idle_regions
        self._owner = os.getpid()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting() and os.getpid() == self._owner and not self.is_in_a_fork():
            self._arena.erase(self.region)
            if self._arena.reuses_regions:
                self._idle_regions.append(self.region)

    @property
    def size(self) -> int:
        return 0 if self.mapping is None else self.mapping.size

    def is_in_a_fork(self) -> bool:
        self.forks[:] = [fork for fork in self.forks if fork.lives()]
        return bool(self.forks)


class SlotRing:
    """With a `driver` the slots are page-locked."""

    def __init__(self, arena: Arena, driver: Driver | None = None) -> None:
        self.arena = arena
        self.owner = os.getpid()
        self.budget = ring_budget()
        self.locking_failed = False
        self._driver = driver
        self._lock = threading.RLock()
        self._regions = itertools.count()
        self._idle_regions: deque[int] = deque()
        self._slots: weakref.WeakSet[Slot] = weakref.WeakSet()
        self._returned: deque[Slot] = deque()
        self._cooling: deque[tuple[Fence, list[Slot]]] = deque()
        self._in_forks: list[Slot] = []
        self._free: list[Slot] = []

    def new_slot(self) -> Slot:
        """An empty slot, which grows to whatever a worker writes."""
        with self._lock:
            region = self._idle_regions.pop() if self._idle_regions else next(self._regions)
            slot = Slot(self.arena, region, self._idle_regions)
            self._slots.add(slot)
            return slot

    def free_slot(self, size: int, worker: int) -> Slot | None:
        """The best one for about `size` bytes: large enough, and mapped by that worker already."""
        with self._lock:
            fitting = (slot for slot in reversed(self._free) if size // 4 <= slot.size <= 4 * size)
            best = max(
                fitting, key=lambda s: (s.size >= size, s.last_worker == worker), default=None
            )
            if best is not None:
                self._free.remove(best)
            return best

    def lease(self, slot: Slot, size: int) -> Bytes:
        """The first `size` bytes of a filled slot, which comes back when their last view dies."""
        if slot.mapping is None or slot.size < size:
            with self._lock:
                self._grow(slot, size)
        assert slot.mapping is not None
        span = Span(slot.mapping.address, size, slot)
        forks.watched[id(slot)] = slot.forks
        weakref.finalize(span, _end_lease, weakref.ref(self), slot).atexit = False
        return span.array()

    def give_back(self, slot: Slot) -> None:
        """Take a slot that no worker will write to again. Safe in a finalizer."""
        if slot.is_locked or slot.forks or (slot.size and self._has_room_to_keep(slot)):
            self._returned.append(slot)

    def reclaim(self) -> None:
        """Move slots on towards being free. Never call this from a finalizer."""
        if not (self._returned or self._cooling or self._in_forks):
            return
        with self._lock:
            cooled, self._in_forks = self._in_forks + self._cool(), []
            for slot in cooled:
                (self._in_forks if slot.is_in_a_fork() else self._free).append(slot)
            while len(self._free) > FLOOR and _bytes(self._free) > self.budget:
                self._unlock(self._free.pop(0))

    def has_idle_slots(self) -> bool:
        return bool(self._free or self._returned or self._cooling)

    def cooling(self) -> list[Slot]:
        with self._lock:
            return [slot for _, slots in self._cooling for slot in slots]

    def usage(self) -> tuple[int, int]:
        """The bytes of all slots, and of those in use."""
        with self._lock:
            total = _bytes(list(self._slots))
            return total, total - _bytes(self._free) - _bytes(list(self._returned))

    def _has_room_to_keep(self, slot: Slot) -> bool:
        idle = [*self._returned.copy(), *self._free, slot]
        return len(idle) <= FLOOR + 1 or _bytes(idle) <= self.budget

    def _cool(self) -> list[Slot]:
        """Start cooling the slots that have come back, and return those that have finished."""
        returned = [self._returned.popleft() for _ in range(len(self._returned))]
        if self._driver is None:
            return returned
        if returned:
            fence = None
            try:
                fence = self._driver.fence()
            finally:
                if fence is None:
                    self._returned.extend(returned)
                else:
                    self._cooling.append((fence, returned))
        cooled = []
        while self._cooling and self._driver.has_passed(self._cooling[0][0]):
            cooled += self._cooling.popleft()[1]
        return cooled

    def _grow(self, slot: Slot, size: int) -> None:
        # With room to spare the second time, since locking is slow and the sizes evidently vary.
        size = round_up(size + size // 4 if slot.size else size, mmap.PAGESIZE)
        self._unlock(slot)
        slot.mapping = self.arena.map(slot.region, size)
        if self._driver is not None and not self.locking_failed:
            slot.mapping.populate(0, size)
            try:
                self._driver.lock(slot.mapping.address, size)
                slot.is_locked = True
            except DriverError as error:
                self.locking_failed = True
                warn_unpinned(error)

    def _unlock(self, slot: Slot) -> None:
        if slot.is_locked:
            assert self._driver is not None and slot.mapping is not None
            self._driver.unlock(slot.mapping.address)
            slot.is_locked = False


def _bytes(slots: list[Slot]) -> int:
    return sum(slot.size for slot in slots)


def _end_lease(ring: "weakref.ref[SlotRing]", slot: Slot) -> None:
    forks.watched.pop(id(slot), None)
    if (alive := ring()) is not None:
        alive.give_back(slot)


def plain_ring() -> SlotRing | None:
    """A new ring, or None where memory cannot be shared this way."""
    arena = new_arena()
    return None if arena is None else SlotRing(arena)


def why_no_fence() -> str | None:
    """What keeps a GPU that is present from having a `locked_ring`. It opens no context."""
    if torch.version.hip:
        return "ROCm cannot fence all of a GPU's streams"
    has_gpu = torch.version.cuda and torch.cuda.device_count()
    if has_gpu and not hasattr(driver_library(), "cuCtxRecordEvent"):
        return "the NVIDIA driver is older than CUDA 12.5"
    return None


_LOCKED_RINGS: dict[int, SlotRing | None] = {}


def locked_ring() -> SlotRing | None:
    """This process's page-locked ring, or None where its slots could not be fenced.

    All loaders share it, for good, as they share torch's cache of pinned memory: locking is slow,
    and a dying loader's finalizer is no place to call the driver.
    """
    if os.getpid() not in _LOCKED_RINGS:
        arena = new_arena()
        driver = arena and Driver.load()
        _LOCKED_RINGS[os.getpid()] = SlotRing(arena, driver) if arena and driver else None
    return _LOCKED_RINGS[os.getpid()]
