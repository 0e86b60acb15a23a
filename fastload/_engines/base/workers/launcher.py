"""Starts an epoch on worker processes, new or persistent."""

import os
from collections import deque
from typing import Any

from fastload._engines.base.contract import Batches, Request
from fastload._engines.base.workers.inheritance import Inheritance
from fastload._engines.base.workers.job import Job
from fastload._memory.ring import SlotRing, locked_ring, plain_ring, ring_budget
from fastload._torch_private import release_workers


class Launcher:
    """It keeps the slots from epoch to epoch. `requirements.WORKERS` must be met."""

    def __init__(self) -> None:
        self._ring: SlotRing | None = None
        self._latest_sizes: deque[int] = deque(maxlen=32)

    def open(
        self, request: Request, order: Any, job: Job, terms: object, *, for_core: bool = False
    ) -> Batches:
        """Of an `Order`, only `indices` and `worker_seeds` are used.

        Each item of `indices` goes to the `fetch` of what `job` makes in a worker. Persistent
        workers serve again while `terms`, which stand for the job, are equal and nothing that they
        inherited has been edited. `for_core` keeps batches in order, whatever `in_order` says.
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
        loader, terms = request.loader, (terms, request.pinned)
        if (kept := _restarted(request, order, terms, for_core)) is not None:
            return kept
        inheritance = Inheritance.of(loader, terms) if loader.persistent_workers else None
        parent = Parent(request, job, ring, self._latest_sizes, pin_thread=pin_thread)
        try:
            in_order = for_core or loader.in_order
            workers = WorkersIterator(
                loader, order, parent, pin_thread=pin_thread, in_order=in_order
            )
            workers.inheritance = inheritance
            return workers
        finally:
            parent.workers_started()


def _restarted(request: Request, order: Any, terms: object, for_core: bool) -> Batches | None:
    """The loader's persistent workers on a new epoch, if they can serve it."""
    from fastload._torch_private.workers_iterator import WorkersIterator

    if (kept := WorkersIterator.kept_by(request.loader)) is None:
        return None
    inheritance: Inheritance = kept.inheritance
    if request.is_exact:  # DataLoader's own persistent workers see no edit.
        serves = inheritance.terms[-1] == terms
    else:
        is_proved = inheritance.is_complete or not for_core
        serves = is_proved and inheritance.holds(request.loader, terms)
    if serves and kept.restart(request.loader, order):
        return kept
    release_workers(request.loader, kept)  # They end with the last iterator that uses them.
    return None
