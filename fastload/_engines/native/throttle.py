"""`num_workers="auto"`: as few threads as keep the consumer fed."""

import math

# A decision rests on at least this much of the loop.
_WINDOW_SECONDS = 0.05
_WINDOW_BATCHES = 2
_HEADROOM = 1.25
_TOLERATED_WAIT = 0.02
# Windows for which a count that proved too low is not tried again. It doubles each time.
_FIRST_PAUSE = 4


class Throttle:
    """Starts with every thread, since a starved consumer costs more than a busy core."""

    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._floor = 1
        self._pause, self._windows_paused = _FIRST_PAUSE, 0
        self._begin_window()

    def note(self, work: float, away: float, waited: float) -> int:
        """Take in one batch, and return the number of threads to use.

        `work` is the threads' seconds on it, `away` the consumer's since the batch before, and
        `waited` those that the consumer then waited for it.
        """
        self._batches += 1
        self._work += work
        self._away += away
        self._waited += waited
        if self._batches >= _WINDOW_BATCHES and self._away + self._waited >= _WINDOW_SECONDS:
            self._decide()
            self._begin_window()
        return self.threads

    def _begin_window(self) -> None:
        self._batches = 0
        self._work = self._away = self._waited = 0.0

    def _decide(self) -> None:
        needed = math.ceil(_HEADROOM * self._work / max(self._away, 1e-9))
        if self._waited > _TOLERATED_WAIT * self._away:
            if self.threads < self._most and needed <= self.threads:
                # The average would do, but the consumer comes in bursts.
                self._floor = needed = math.ceil(1.5 * self.threads)
                self._windows_paused, self._pause = self._pause, 2 * self._pause
            self.threads = min(self._most, max(needed, self.threads))
            return
        self._windows_paused -= 1
        if self._windows_paused < 0:
            self._floor = 1
        self.threads = min(self._most, max(needed, self._floor, self.threads // 2))
