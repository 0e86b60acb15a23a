"""Threads for work that waits on the network."""

import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 5.0


class NetworkThreads:
    """Runs jobs in turn, on up to `most` threads that come and go with the work.

    Unlike an executor's they are daemons, so that a stalled request cannot hold up the exit.
    """

    def __init__(self, most: int) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._unstarted, self._idle = most, 0

    def submit(self, job: Callable[[], object]) -> None:
        """The job must raise nothing."""
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
            if len(self._jobs) <= self._idle or not self._unstarted:
                return
            self._unstarted -= 1
        threading.Thread(target=self._serve, name="fastload-fetch", daemon=True).start()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._idle += 1
                self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS)
                self._idle -= 1
                if not self._jobs:
                    self._unstarted += 1
                    return
                job = self._jobs.popleft()
            job()
            del job
