"""Times several loaders in rotation, so that other load on the machine slows them all alike.

A "contender" is a loader to be timed, and a "turn" is one timed pass of it.
"""

import gc
import itertools
import statistics
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils.data import DataLoader

from fastload._diagnose.bench.failure import describe_error
from fastload._diagnose.bench.own_loader import RepeatingStream, in_order_of
from fastload._diagnose.measure.load import LoadMeter
from fastload._diagnose.measure.timing import Consumer, PassLength, RepeatingSampler, Timer, Turn
from fastload._diagnose.measure.usage import Usage, monitoring
from fastload._errors import PerformanceWarning
from fastload._stats.report import STAGES
from fastload._torch_private import stop_workers

_SEEDS = itertools.count()


@dataclass(frozen=True)
class Settings:
    """What every contender shares."""

    workers: int
    batch_size: int
    turns: int
    seconds: float
    device: str


@dataclass(frozen=True)
class Contender:
    """A loader class and the dataset that it is to read. With `evict`, it reads it cold.

    It shuffles, unless it is to take its order and its batching from the loader `follows`.
    """

    loader_type: Callable[..., Any]
    dataset: Any
    label: str = ""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    workers: int | None = None
    evict: Callable[[], None] | None = None
    follows: DataLoader[Any] | None = None

    def all_keywords(self, settings: Settings) -> dict[str, Any]:
        """Those that are timed, and so also those of the line of code that is advised."""
        workers = settings.workers if self.workers is None else self.workers
        return {"num_workers": workers, "pin_memory": settings.device != "cpu", **self.keywords}


@dataclass(frozen=True)
class Spread:
    """The median and range of a figure over the turns."""

    median: float
    min: float
    max: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))


@dataclass(frozen=True)
class Result:
    """One contender's figures. `engine`, `reason` and `remedy` are from FastLoader's plan."""

    images_per_second: Spread
    cpu_ms_per_image: Spread
    turns: list[Turn]
    engine: str | None
    reason: str | None
    label: str = ""
    workers: int = 0
    stage_shares: dict[str, float] | None = None
    timeline: list[Usage] | None = None
    remedy: str | None = None

    @property
    def speed(self) -> float:
        return self.images_per_second.median

    @property
    def speeds(self) -> list[float]:
        return [turn.images_per_second for turn in self.turns]

    def times(self, other: "Result") -> Spread:
        """How many times faster than `other`, turn by turn."""
        pairs = zip(self.turns, other.turns, strict=True)
        return Spread.of([a.images_per_second / b.images_per_second for a, b in pairs])


class SharedMemoryError(OSError):
    """The stock loader's batches did not fit in /dev/shm."""


def race(
    contenders: Mapping[str, Contender],
    settings: Settings,
    announce: Callable[[str], None],
    *,
    consumer: Consumer | None = None,
    traced: Collection[str] = (),
    meter: LoadMeter | None = None,
) -> dict[str, Result]:
    """Time every contender once a turn.

    Raises OSError if shared memory is too small, and ValueError if a loader fails otherwise.

    The `meter` runs during the turns, when no worker starts or ends.
    Those in `traced` then run once more under a monitor, which would disturb a timed turn.
    """
    gc.collect()  # Else a forked worker might collect CUDA objects, and abort on freeing them.
    consumer = consumer or Consumer(torch.device(settings.device))
    timers: dict[str, Timer] = {}
    turns: dict[str, list[Turn]] = {name: [] for name in contenders}
    name = next(iter(contenders))  # The one at work, should it fail.
    try:
        announce("Starting the loaders")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # We try that many.
            warnings.filterwarnings("ignore", category=PerformanceWarning)  # The verdict says it.
            for name, contender in contenders.items():
                timers[name] = _timer(contender, settings, consumer)
                timers[name].warm_up()
                _stage_shares(timers[name].loader)  # Resets the statistics.
            with meter.running() if meter else nullcontext():
                for number in range(1, settings.turns + 1):
                    announce(f"Turn {number} of {settings.turns}")
                    for name, timer in timers.items():
                        turns[name].append(timer.take_turn(settings.seconds))
            results = {
                name: _result(contenders[name], settings, timers[name], turns[name])
                for name in turns
            }
            for name in traced:
                with monitoring(consumer.device) as timeline:
                    timers[name].take_turn(2 * settings.seconds)
                results[name] = replace(results[name], timeline=timeline)
        return results
    except Exception as error:
        if not any(
            sign in str(error) for sign in ("shared memory", "</torch_", "shared file mapping")
        ):
            raise ValueError(
                f'"{contenders[name].label or name}" stopped with {describe_error(error)}. If a '
                "sample is the cause, mend it or leave it out."
            ) from error
        raise SharedMemoryError(
            "the stock DataLoader ran out of shared memory: use fewer workers or a smaller "
            "batch size, or enlarge /dev/shm (in Docker, with --shm-size) or Windows's page file"
        ) from error
    finally:
        # A traceback would keep the loaders, with their workers and their memory.
        for timer in timers.values():
            stop_workers(timer.loader)
            timer.loader = ()


def _timer(contender: Contender, settings: Settings, consumer: Consumer) -> Timer:
    keywords, size = contender.all_keywords(settings), settings.batch_size
    workers = keywords["num_workers"]
    sampler: PassLength
    if contender.follows is None:
        # Each gets its own order, or one would fill the page cache with just what the next needs.
        sampler = RepeatingSampler(len(contender.dataset), seed=next(_SEEDS))
        dataset, order = contender.dataset, {"batch_size": size, "sampler": sampler}
    else:
        sampler, dataset, order = in_order_of(contender.follows, size)
    loader = contender.loader_type(dataset, **order, **keywords, persistent_workers=workers > 0)
    return Timer(loader, sampler, consumer, size, max(1, workers), evict=contender.evict)


def _stage_shares(loader: Any) -> dict[str, float] | None:
    """How FastLoader's working time has been split since the last call."""
    if not hasattr(loader, "stats"):
        return None
    stats = loader.stats(reset=True)
    seconds = {stage: stats[f"{stage}_seconds"] for stage in STAGES}
    return {stage: spent / (sum(seconds.values()) or 1) for stage, spent in seconds.items()}


def _result(contender: Contender, settings: Settings, timer: Timer, turns: list[Turn]) -> Result:
    plan: Any = timer.loader.explain() if hasattr(timer.loader, "explain") else None
    # A stream is timed inside a class of ours, whose name would mean nothing to the user.
    reason = plan and plan.reason.replace(
        RepeatingStream.__name__, type(contender.dataset).__name__
    )
    return Result(
        images_per_second=Spread.of([turn.images_per_second for turn in turns]),
        cpu_ms_per_image=Spread.of([turn.cpu_ms_per_image for turn in turns]),
        turns=turns,
        engine=plan and plan.engine,
        reason=reason,
        label=contender.label,
        workers=contender.all_keywords(settings)["num_workers"],
        stage_shares=_stage_shares(timer.loader),
        remedy=plan.obstacles[0].remedy if plan and plan.obstacles else None,
    )
