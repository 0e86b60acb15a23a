"""Turns deferred pixels on for the length of a fetch."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import get_worker_info

from fastload._lazy import images, targets, tensors
from fastload._lazy.scope import Allocator, History, Scope, this_thread

# Wrapping takes longer than a small batch of numbers does. So after this many fetches with no
# image, only ever rarer ones look for any. The batches are the same either way.
_PATIENCE, _LONGEST_REST = 8, 256


class Deferral(threading.local):
    """Belongs to one copy of a dataset. Each thread that fetches from it has its own history."""

    def __init__(self) -> None:
        self._history = History()
        self._idle_fetches = self._rest = 0
        # In a worker: the images that outlived the last fetch, and are still deferred.
        self._survivors: list[weakref.ref[Any]] = []

    def begin(
        self, allocate: Allocator | None = None, on_early: Callable[[Any], None] | None = None
    ) -> "Fetch | None":
        """Call `end` with the result, on this thread, unless that is None."""
        if self._rest > 0:
            self._rest -= 1
            return None
        return Fetch(Scope(self._history, allocate, on_early))

    def end(self, fetch: "Fetch") -> None:
        """Whatever outlives the fetch, in the batch or in a cache, becomes real."""
        scope = fetch.scope
        try:
            scope.allocate = None
            fetch.make_tensors_real()
            this_thread.scope, due = None, scope.images
            # A generator holds its last image until the next fetch, and never looks at it again.
            # A worker can wait and see, since it need not hand its libraries back.
            if due and get_worker_info() is not None:
                due, self._survivors = self._survivors, [each for each in due if each() is not None]
            for reference in due:
                if (image := reference()) is not None:
                    images.make_real(image)
        finally:
            fetch.close()
            self._idle_fetches = 0 if scope.has_deferred else self._idle_fetches + 1
            self._rest = min(max(0, self._idle_fetches - _PATIENCE) ** 2, _LONGEST_REST)

    def take_totals(self) -> tuple[int, float, float]:
        """Since the last call: the files' bytes, the seconds of decoding, and all the core's."""
        history = self._history
        totals = history.bytes_read, history.decode_nanoseconds / 1e9, history.core_seconds
        history.core_seconds = history.bytes_read = history.decode_nanoseconds = 0
        return totals


class Fetch:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._outer = scope, this_thread.scope
        self._patches = targets.image_access(), targets.functions()
        # Only the training process must have its libraries back between fetches.
        in_worker = get_worker_info() is not None
        are_in_place = [patches.acquire(keep=in_worker) for patches in self._patches]
        this_thread.scope = scope if all(are_in_place) else None

    def make_tensors_real(self) -> None:
        """Call this before collating: no `collate_fn` has been seen to treat them as we expect."""
        self.scope.history.sites.stop_following()
        for reference in reversed(self.scope.tensors):
            tensors.make_real(reference())

    def close(self) -> None:
        this_thread.scope = self._outer
        for patches in self._patches:
            patches.release()
