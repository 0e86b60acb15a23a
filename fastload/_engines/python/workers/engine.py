"""The workers engine: the dataset runs in worker processes, which fill slots of a shared ring.

Torch's iterator and worker loop still run the epoch. `parent` and `child` stand in for their
queues, `serialise` lays a batch out, and `slot_schedule` decides which batch may use which slot.
"""

import os
import warnings
from collections import deque

from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.python import stock
from fastload._errors import Unsupported
from fastload._memory.ring import SlotRing, locked_ring, plain_ring, ring_budget
from fastload._torch_private import requirements


class WorkersEngine:
    """It keeps the slots from epoch to epoch."""

    def __init__(self) -> None:
        self._ring: SlotRing | None = None
        self._latest_sizes: deque[int] = deque(maxlen=32)

    def check(self, request: Request) -> None:
        if request.loader.num_workers == 0:
            raise Unsupported("it needs num_workers > 0")

    def open(self, request: Request, order: Order | None) -> Batches:
        if order and order.first_position and not request.loader.in_order:
            message = "With in_order=False, batches near the saved place may repeat or be left out."
            warnings.warn(message, stacklevel=2)
        is_ours = requirements.are_met(requirements.WORKERS, stock.CONSEQUENCE)
        batches = self._open(request, order) if is_ours else stock.StockBatches(request, order)
        return placed(batches, request.placement)

    def _open(self, request: Request, order: Order | None) -> Batches:
        # Imported only once the private names that they use are known to be there.
        from fastload._engines.python.workers.parent import Parent
        from fastload._torch_private.workers_iterator import WorkersIterator

        ring = locked_ring() if request.pinned else None
        pin_thread = request.pinned and ring is None
        if ring is None and (self._ring is None or self._ring.owner != os.getpid()):
            self._ring = plain_ring()
        if ring := ring or self._ring:
            ring.budget, request.meter.ring_usage = ring_budget(), ring.usage
        if (workers := WorkersIterator.restarted(request.loader, order)) is not None:
            return workers
        parent = Parent(request, ring, self._latest_sizes, pin_thread=pin_thread)
        try:
            return WorkersIterator(request.loader, order, parent, pin_thread=pin_thread)
        finally:
            parent.workers_started()
