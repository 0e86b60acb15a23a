"""Decides which of an epoch's batches may use which slot, within the ring's budget.

Slots are granted in the order of the tasks, and the first two tasks in line need no room in the
budget. So the batch that the user waits for can always be made. Batches that the user holds are
outside the budget, so holding them never blocks.
"""

from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass

from fastload._engines.base.workers.messages import Grant
from fastload._memory.ring import FLOOR, Slot, SlotRing
from fastload._platform.shared_memory import Bytes


@dataclass
class _Task:
    worker: int
    slot: Slot | None = None
    # Its batch is in a slot, and is waiting its turn.
    has_arrived: bool = False


class SlotSchedule:
    """Not thread-safe. It plans for the largest of `sizes`, those of the latest batches."""

    def __init__(
        self, ring: SlotRing, sizes: deque[int], send: Callable[[int, Grant], None]
    ) -> None:
        self.ring = ring
        self._send = send
        self._tasks: dict[int, _Task] = {}
        self._spares: dict[int, Slot] = {}
        self._sizes = sizes
        self._restarting: set[int] = set()
        # Whether a task is waiting for no more than the GPU, so that it is worth looking again.
        self.awaits_gpu = False

    @property
    def in_use(self) -> bool:
        """False as long as every batch has been small enough to need no slot."""
        return bool(self._sizes)

    def spare_regions(self, count: int) -> list[int]:
        """For a worker to begin with, while there is neither a size to plan for nor a free slot."""
        if self.in_use or self.ring.has_idle_slots():
            return []
        slots = [self.ring.new_slot() for _ in range(count)]
        self._spares.update((slot.region, slot) for slot in slots)
        return [slot.region for slot in slots]

    def add(self, task: int, worker: int) -> None:
        self._tasks[task] = _Task(worker)

    def expect(self, size: int) -> None:
        self._sizes.append(size)

    def answered(self, task: int, region: int | None, size: int) -> Bytes | None:
        """Note that a worker has finished a task, and lease the slot that it used, if any."""
        entry = self._tasks[task]
        slot, entry.slot = entry.slot, None
        if slot is not None and slot.region != region:
            self.ring.give_back(slot)
            slot = None
        if region is None:
            del self._tasks[task]
            return None
        slot = slot or self._spares.pop(region)
        slot.last_worker, entry.has_arrived = entry.worker, True
        self.expect(size)
        return self.ring.lease(slot, size)

    def delivered_all_but(self, undelivered: Container[int]) -> None:
        for task, entry in list(self._tasks.items()):
            if entry.has_arrived and task not in undelivered:
                del self._tasks[task]

    def restarting(self, worker: int) -> None:
        """Grant nothing for now: the worker would take it to be for the next epoch's task."""
        self._restarting.add(worker)

    def restarted(self, worker: int) -> None:
        self._restarting.discard(worker)
        self.drop(worker)
        self.delivered_all_but(())

    def drop(self, worker: int) -> None:
        """Take back the grants of a worker that will answer no more of its tasks."""
        for task, entry in list(self._tasks.items()):
            if entry.worker == worker and not entry.has_arrived:
                del self._tasks[task]
                if entry.slot is not None:
                    self.ring.give_back(entry.slot)

    def grant(self) -> None:
        self.awaits_gpu = False
        if self._restarting:
            return
        self.ring.reclaim()
        size, cooling = max(self._sizes), self.ring.cooling()
        room = self.ring.budget - sum(slot.size for slot in cooling)
        for ahead, (task, entry) in enumerate(self._tasks.items(), len(cooling)):
            room -= size
            if entry.slot is None and not entry.has_arrived:
                entry.slot = self.ring.free_slot(size, entry.worker)
                if entry.slot is None and room < 0 and ahead >= FLOOR:
                    self.awaits_gpu = bool(cooling)
                    return
                entry.slot = entry.slot or self.ring.new_slot()
                self._send(entry.worker, Grant(task, entry.slot.region))

    def close(self) -> None:
        """Call this only once the workers are dead."""
        for worker in {entry.worker for entry in self._tasks.values()}:
            self.drop(worker)
        self._spares.clear()
