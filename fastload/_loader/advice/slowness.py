"""Decides when training is waiting for a loader that gains little, and words the warning."""

from dataclasses import dataclass
from typing import NamedTuple

from fastload._errors import printable
from fastload._platform.cores import core_share
from fastload._stats.loop_timer import LoopTimer
from fastload._stats.meter import Meter
from fastload._stats.profiler import Profile
from fastload._stats.report import STAGES

# The loop is judged in periods of at least this length. Two in a row must be slow, so that a
# short run, the start of workers or a single stall says nothing.
_SECONDS, _BATCHES, _PERIODS = 5.0, 3, 2
# The loop waits for at least this share of its time, and this many seconds a batch.
_LEAST_WAIT, _LEAST_WAIT_A_BATCH = 0.2, 0.002
# Python has at least this share of the loader's work. The core does its own part some five times
# as fast as Pillow, so the gain is then under about 1.4 times.
_LEAST_PYTHON = 0.9
# And that work accounts for at least this share of the waiting.
_LEAST_EXPLAINED = 0.25
_OTHER_LIBRARIES = ("cv2.", " of albumentations", " of albucore", " of imgaug", " of skimage")


class _Reading(NamedTuple):
    batches: float = 0
    seconds: float = 0
    waited: float = 0
    python: float = 0
    work: float = 0
    # The dataset's code was neither running nor ready to run.
    blocked: float = 0


class Finding(NamedTuple):
    share_waited: float
    is_mostly_blocked: bool


@dataclass
class Slowness:
    """One for each loader."""

    _last: _Reading = _Reading()  # noqa: RUF009 (it is immutable)
    _slow_periods: int = 0

    def check(self, timer: LoopTimer, meter: Meter, processes: int) -> Finding | None:
        """What to warn of, if it is time to. Call it after each batch."""
        batches, seconds, waited = timer.in_all()
        if seconds < self._last.seconds + _SECONDS or batches < self._last.batches + _BATCHES:
            return None
        totals = meter.totals()
        work = sum(totals.get(stage, 0.0) for stage in STAGES)
        now = _Reading(
            batches, seconds, waited, totals.get("python", 0.0), work, totals.get("read", 0.0)
        )
        period = _Reading(*(new - old for new, old in zip(now, self._last, strict=True)))
        is_slow = (
            period.waited >= max(_LEAST_WAIT * period.seconds, _LEAST_WAIT_A_BATCH * period.batches)
            and period.python >= _LEAST_PYTHON * period.work
            and period.python / min(processes, core_share()) >= _LEAST_EXPLAINED * period.waited
        )
        self._last, self._slow_periods = now, (self._slow_periods + 1) * is_slow
        if self._slow_periods < _PERIODS:
            return None
        return Finding(min(1.0, period.waited / period.seconds), period.blocked > period.python / 2)


def warning(found: Finding, route: str, profile: Profile, more_workers: str | None) -> str:
    """`more_workers` is that remedy, if it would help."""
    lines, early = profile.python_time(), profile.early_pixels()
    cause = "nearly all of its work is in Python"
    if found.is_mostly_blocked:
        cause = "its code mostly waits in turn, as for a disk or a network"
    parts = [
        f"This loader gains little from fastload, and training waits for it "
        f"{found.share_waited:.0%} of the time: {cause}. Its route is {route}."
    ]
    remedies = [more_workers] if more_workers else []
    if lines:
        parts.append(f"The most time goes to: {'; '.join(map(str, lines[:2]))}.")
    if found.is_mostly_blocked:
        remedies.append("read the data from a pack on a local disk (see `fastload pack`)")
    elif any(
        name in f"{line.function} {line.call}" for line in lines[:4] for name in _OTHER_LIBRARIES
    ):
        remedies.append("open and transform images with Pillow and torchvision, which run natively")
    elif early:
        parts.append(f"Deferred pixels are made early: {early[0]}.")
        remedies.append("crop and resize before that call")
    remedies.append(
        "do the slow work once, ahead of training, or on whole batches after the loader"
    )
    parts.append(f"To speed it up, {'; or '.join(remedies)}.")
    parts.append("print(loader.explain()) and print(loader.stats()) say more.")
    return printable(" ".join(parts))
