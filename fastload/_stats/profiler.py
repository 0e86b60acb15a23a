"""Finds where a batch's Python time goes, by reading the loading thread's stack from another.

A second thread needs no signal and no trace function, so it works on every system, and beside a
debugger. It lives for one batch at a time.
"""

import sys
import threading
from collections import Counter
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import starmap
from time import monotonic, perf_counter
from types import FrameType
from typing import Any

from fastload._platform.forks import in_forked_children
from fastload._stats.blame import FASTLOAD, Site, site_of_pixels, site_of_time
from fastload._stats.report import EarlyPixels, PythonTime
from fastload._stats.stacks import Stack, stack_of

# Seconds between two looks. In a long batch they grow to this share of the time so far.
_INTERVAL, _INTERVAL_SHARE = 0.001, 0.04
# Generous estimates of the seconds that a sampled batch, and each look, take from the loading.
_COST_OF_BATCH, _COST_OF_LOOK = 0.001, 0.0001
# The next batch is sampled after this many times that cost: the least, its growth, and the most.
_LEAST_REST, _REST_GROWTH, _MOST_REST = 100, 1.2, 1000
# Python hands over the GIL after 5 ms, or at a call that releases it. So with the usual interval
# such a call would be blamed for all the Python before it.
_SWITCH_INTERVAL = 0.0001
# Its multiples spread evenly over 0 to 1, so looks fall in step with no loop, and draw no number.
_GOLDEN_RATIO = 0.6180339887
_MOST_SITES, _MOST_STACKS = 256, 1024
_ELSEWHERE = Site("other places", "", 0, "")
_NOT_SAMPLING: AbstractContextManager[None] = nullcontext()


@dataclass
class Profile:
    """What has been seen in the sampled batches. A worker sends it along with its batch."""

    batches: int = 0
    seconds: Counter[Site] = field(default_factory=Counter)
    # How many images or tensors each site had made early.
    early: Counter[Site] = field(default_factory=Counter)
    # When the next batch is to be sampled, on a clock that all processes share.
    due: float = 0.0

    def add(self, other: "Profile") -> None:
        self.batches += other.batches
        self.due = max(self.due, other.due)
        for own, more in (self.seconds, other.seconds), (self.early, other.early):
            for site, amount in more.items():
                own[site if site in own or len(own) < _MOST_SITES else _ELSEWHERE] += amount

    def since(self, earlier: "Profile") -> "Profile":
        batches = self.batches - earlier.batches
        return Profile(batches, self.seconds - earlier.seconds, self.early - earlier.early)

    def python_time(self) -> tuple[PythonTime, ...]:
        total = sum(self.seconds.values())
        return tuple(
            PythonTime(*site, seconds / total, seconds / self.batches)
            for site, seconds in self.seconds.most_common()
            if site != FASTLOAD
        )

    def early_pixels(self) -> tuple[EarlyPixels, ...]:
        return tuple(EarlyPixels(*site, n / self.batches) for site, n in self.early.most_common())


class Profiler:
    """Decides which batches are sampled. Each worker goes on from a copy of its loader's."""

    def __init__(self) -> None:
        self._due, self._rest = 0.0, float(_LEAST_REST)
        self._epochs, self._skips_next = 0, True
        self._phase = 0.0
        self._found: Profile | None = None

    def begin_epoch(self) -> None:
        """A process's first batch opens files and fills caches, so it serves only if it must."""
        self._skips_next = self._epochs == 0 or self._due > 0
        self._epochs += 1

    def sampling(self) -> AbstractContextManager["Sampling | None"]:
        """Put the work on one batch in this block, and call `take` afterwards."""
        if self._skips_next:
            self._skips_next = False
        elif monotonic() >= self._due:
            self._phase = (self._phase + _GOLDEN_RATIO) % 1
            return Sampling(self, self._phase)
        return _NOT_SAMPLING

    def take(self) -> Profile | None:
        found, self._found = self._found, None
        return found

    def follow(self, profile: Profile) -> None:
        """Let the next epoch's workers keep to the schedule of one that has reported."""
        if profile.due > self._due:
            self._put_off(profile.due)

    def _finish(self, found: Profile, looks: int) -> None:
        found.due = monotonic() + self._rest * (_COST_OF_BATCH + looks * _COST_OF_LOOK)
        self._put_off(found.due)
        self._found = found

    def _put_off(self, due: float) -> None:
        self._due, self._rest = due, min(self._rest * _REST_GROWTH, _MOST_REST)


class Sampling:
    """One sampled batch."""

    def __init__(self, profiler: Profiler, phase: float) -> None:
        self._profiler, self._phase = profiler, phase
        self._looks: list[tuple[Stack, float]] = []
        self._early: list[tuple[Stack, Any]] = []
        self._running = threading.Lock()
        self._base: FrameType | None = None

    def __enter__(self) -> "Sampling":
        self._base = sys._getframe(1)
        self._running.acquire()
        arguments = (threading.get_ident(),)
        self._thread = threading.Thread(None, self._look, "fastload-stats", arguments, daemon=True)
        with suppress(RuntimeError):  # No thread can be had, as when Python is exiting.
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._base = None
        self._running.release()
        if self._thread.is_alive():
            self._thread.join()
        found = Profile(batches=1)
        for stack, seconds in self._looks:
            if site := site_of_time(stack):
                found.seconds[site] += seconds  # type: ignore[assignment]
        found.early.update(filter(None, starmap(site_of_pixels, self._early)))
        self._profiler._finish(found, len(self._looks) + len(self._early))

    def note_early(self, cause: Any) -> None:
        """Called where deferred pixels must be made; see `site_of_pixels`."""
        base = self._base
        if (
            base
            and len(self._early) < _MOST_STACKS
            and (stack := stack_of(threading.get_ident(), base))
        ):
            self._early.append((stack, cause))

    def _look(self, thread: int) -> None:
        with _quick_switches:
            began = last = perf_counter()
            while len(self._looks) < _MOST_STACKS:
                interval = max(_INTERVAL, (last - began) * _INTERVAL_SHARE)
                self._phase = (self._phase + _GOLDEN_RATIO) % 1
                if self._running.acquire(timeout=2 * self._phase * interval):
                    return
                if (base := self._base) is None:
                    return
                stack, now = stack_of(thread, base), perf_counter()
                # A call that keeps the GIL delays the look, and so gets all of its time.
                self._looks.append((stack, now - last))
                last = now


class _QuickSwitches:
    """Shortens Python's switch interval for as long as any batch is being sampled."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._usual = self._ours = 0.0
        in_forked_children(self._after_fork)

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_INTERVAL)
                self._ours = sys.getswitchinterval()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._users == 1:
                self._restore()
            self._users -= 1

    def _restore(self) -> None:
        if sys.getswitchinterval() == self._ours:  # Or the user has set it meanwhile.
            sys.setswitchinterval(self._usual + 5e-7)  # It rounds down to microseconds.

    def _after_fork(self) -> None:
        if self._users:
            self._restore()
        self._lock, self._users = threading.Lock(), 0


_quick_switches = _QuickSwitches()
