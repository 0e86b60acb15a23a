"""Makes the ranges that a batch needs local: finds them in the cache, or fetches them."""

import threading
import time

import numpy as np
from numpy.typing import NDArray

from fastload._errors import detached
from fastload._storage.cache import Found
from fastload._storage.cache_table import ABSENT
from fastload._storage.errors import StorageError
from fastload._storage.leases import RENEW_SECONDS
from fastload._storage.ranges import Ranges, is_sound
from fastload._storage.remote import Remote
from fastload._storage.transfer import URGENT, Transfer

_POLL_SECONDS = 0.01
# Python handles Ctrl-C only between waits.
_WAIT_SECONDS = 0.05
# A range is copied out of the cache if writing this many batches, or bytes, would overwrite it.
_BATCHES_OF_MARGIN, _LEAST_MARGIN = 16, 64 << 20


class Delivery:
    """It starts at once, on a thread if the network is needed.

    When `wait` has returned True, either `error` is set or each row is in `held`, in `damaged`, or
    at its `offsets` in the cache's file, unchecked. Only the first `in_file` rows may stay there.
    `afresh` passes over what the cache has now.
    """

    def __init__(
        self,
        remote: Remote,
        ranges: Ranges,
        *,
        in_file: int = 0,
        afresh: bool = False,
    ) -> None:
        self._remote, self.ranges, self._in_file = remote, ranges, in_file
        self.held: dict[int, memoryview] = {}
        self.damaged: dict[int, Exception] = {}
        self.offsets = np.full(len(ranges.rows), ABSENT)
        self.error: Exception | None = None
        # For each row, a position at which its bytes were found to be wrong.
        self._spoilt = np.full(len(ranges.rows), ABSENT)
        self._is_cancelled = self._is_done = False
        # A bare lock: Ctrl-C within an event's wait can leave its condition locked.
        self._running = threading.Lock()
        with remote.cache_errors():
            self._cache = remote.cache()
            if afresh:
                self._spoilt = self._cache.find(ranges.rows["key"]).positions
            self.missed, _ = self._look_up(np.arange(len(ranges.rows)))
            if not len(self.missed):
                self._is_done = True
                return
        self._running.acquire()
        threading.Thread(target=self._run, name="fastload-fetch", daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended, within that time."""
        return self._is_done or self._running.acquire(timeout=seconds) or self._is_done

    def finish(self) -> None:
        """Wait for its end, and raise its error."""
        try:
            while not self.wait(_WAIT_SECONDS):
                pass
        finally:
            self.cancel()
        if self.error is not None:
            raise self.error

    def cancel(self) -> None:
        self._is_cancelled = True

    def _run(self) -> None:
        try:
            with self._remote.cache_errors():
                self._fetch()
        except Exception as error:
            self.error = detached(error)
        finally:
            self._is_done = True
            self._running.release()

    def _fetch(self) -> None:
        cache, wanted = self._cache, self.missed
        # After this, whoever else is fetching a range is no longer waited for.
        deadline = time.monotonic() + self._remote.store.retry_seconds / 4
        while len(wanted) and not self._is_cancelled:
            with cache.locked():
                found = cache.find(self.ranges.rows["key"][wanted])
                is_own = ~self._is_usable(wanted, found)
                if time.monotonic() < deadline:
                    is_own &= ~found.is_coming
                transfer = None
                if is_own.any():
                    transfer = Transfer(self._remote, self.ranges, wanted[is_own], found.extent)
                    transfer.claim()
            if transfer is not None:
                self._recover(transfer.run(URGENT(), lambda: self._is_cancelled, self.held))
            wanted = self._wait_for_others(wanted[~is_own], deadline)

    def _wait_for_others(self, wanted: NDArray[np.intp], deadline: float) -> NDArray[np.intp]:
        """Returns the rows still wanted, once there is one that nobody is fetching."""
        while len(wanted):
            wanted, is_coming = self._look_up(wanted)
            if not (len(wanted) and is_coming.all()):
                break
            if self._is_cancelled or time.monotonic() > deadline:
                break
            # Watching one key costs far less than looking them all up.
            extent, key = self._cache.extent(), int(self.ranges.rows["key"][wanted[-1]])
            for _ in range(int(RENEW_SECONDS / _POLL_SECONDS)):
                time.sleep(_POLL_SECONDS)
                if self._cache.entry(extent, key) < extent.head + extent.capacity:
                    break
        return wanted

    def _look_up(self, wanted: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Take what the cache has. Returns the other rows, and whether each is being fetched."""
        rows = self.ranges.rows[wanted]
        extent, positions, is_coming = found = self._cache.find(rows["key"])
        is_there = self._is_usable(wanted, found)
        margin = max(_BATCHES_OF_MARGIN * self.ranges.rows["length"].sum(), _LEAST_MARGIN)
        is_copied = is_there & ((wanted >= self._in_file) | (positions < extent.tail + margin))
        self.offsets[wanted[is_there]] = positions[is_there] % extent.capacity
        chosen = (each[is_copied].tolist() for each in (np.arange(len(rows)), positions, rows))
        for place, position, (*_, length, checksum) in zip(*chosen, strict=True):
            data, row = self._cache.read(extent, position, length), int(wanted[place])
            if is_sound(data, length, checksum):
                self.held[row] = memoryview(data)
            else:
                self._spoilt[row], is_there[place] = position, False
        return wanted[~is_there], is_coming[~is_there]

    def _is_usable(self, wanted: NDArray[np.intp], found: Found) -> NDArray[np.bool_]:
        is_there = found.positions != ABSENT
        usable: NDArray[np.bool_] = is_there & (found.positions != self._spoilt[wanted])
        return usable

    def _recover(self, failed: list[int]) -> None:
        for row in failed:
            if self._is_cancelled:
                return
            try:
                self.held[row] = memoryview(self.ranges.recover(row))
            except OSError as error:
                if isinstance(error, StorageError) or error.errno is not None:
                    raise
                self.damaged[row] = detached(error)
