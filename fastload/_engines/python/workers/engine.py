"""The workers engine: the dataset runs in worker processes, which fill slots of a shared ring.

Torch's iterator and worker loop still run the epoch. `link` and `process` stand in for their
queues, `packing` lays a batch out, and `grants` decides which batch may use which slot.
"""

import os
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from fastload._engines.base.contract import Request
from fastload._engines.python.workers.parent import Link
from fastload._memory.ring import SlotRing, locked_ring, plain_ring, ring_budget
from fastload._torch_private.iterators import WorkersIterator, open_workers


class WorkersEngine:
    """One for each loader. It keeps the slots from epoch to epoch; a copy starts without."""

    def __init__(self) -> None:
        self._ring: SlotRing | None = None
        self._latest_sizes: deque[int] = deque(maxlen=32)

    def __reduce__(self) -> tuple[type["WorkersEngine"], tuple[()]]:
        return WorkersEngine, ()

    def open_epoch(self, loader: DataLoader[Any], request: Request) -> Iterator[Any]:
        return open_workers(loader, partial(self._start, loader, request))

    def _start(self, loader: DataLoader[Any], request: Request) -> WorkersIterator:
        ring = locked_ring() if request.pinned else None
        pin_thread = request.pinned and ring is None
        if ring is None:
            if self._ring is None or self._ring.owner != os.getpid():
                self._ring = plain_ring()
            ring = self._ring
        if ring is not None:
            ring.budget = ring_budget()
        link = Link(loader, request, ring, self._latest_sizes, pin_thread=pin_thread)
        try:
            return WorkersIterator(loader, link, pin_thread=pin_thread)
        finally:
            link.workers_started()
