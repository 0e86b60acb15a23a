"""Starts an epoch on worker processes, new or persistent."""

import os
from collections import deque
from typing import Any

from fastload._engines.base.contract import Batches, Request
from fastload._engines.base.workers.job import Job
from fastload._memory.ring import SlotRing, locked_ring, plain_ring, ring_budget


class Launcher:
    """It keeps the slots from epoch to epoch. `requirements.WORKERS` must be met."""

    def __init__(self) -> None:
        self._ring: SlotRing | None = None
        self._latest_sizes: deque[int] = deque(maxlen=32)

    def open(self, request: Request, order: Any, job: Job) -> Batches:
        """Of an `Order`, only `indices` and `worker_seeds` are used.

        Each item of `indices` goes to the `fetch` of what `job` makes in a worker. Persistent
        workers keep the job that they were started with.
        """
        # Imported only once the private names that they use are known to be there.
        from fastload._engines.base.workers.parent import Parent
        from fastload._torch_private.workers_iterator import WorkersIterator

        ring = locked_ring() if request.pinned else None
        pin_thread = request.pinned and ring is None
        if ring is None and (self._ring is None or self._ring.owner != os.getpid()):
            self._ring = plain_ring()
        if ring := ring or self._ring:
            ring.budget, request.meter.ring_usage = ring_budget(), ring.usage
        if (workers := WorkersIterator.restarted(request.loader, order)) is not None:
            return workers
        parent = Parent(request, job, ring, self._latest_sizes, pin_thread=pin_thread)
        try:
            return WorkersIterator(request.loader, order, parent, pin_thread=pin_thread)
        finally:
            parent.workers_started()
