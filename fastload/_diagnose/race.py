"""Races loaders against each other, in turns, so that a busy spell on the machine hits them all."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from fastload._diagnose.timing import Consumer, RepeatingSampler, Timer, Turn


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
    """A loader class and the dataset that it is to read."""

    loader_type: Callable[..., DataLoader[Any]]
    dataset: Any


@dataclass(frozen=True)
class Spread:
    """A figure over the turns."""

    median: float
    min: float
    max: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))


@dataclass(frozen=True)
class Result:
    """One contender's figures. `engine` and `reason` are FastLoader's plan."""

    images_per_second: Spread
    cpu_ms_per_image: Spread
    turns: list[Turn]
    engine: str | None
    reason: str | None

    def times(self, other: "Result") -> Spread:
        """How many times faster than `other`, turn by turn."""
        pairs = zip(self.turns, other.turns, strict=True)
        return Spread.of([a.images_per_second / b.images_per_second for a, b in pairs])


def race(
    contenders: Mapping[str, Contender], settings: Settings, announce: Callable[[str], None]
) -> dict[str, Result]:
    """Time every contender once a turn. Raises OSError if shared memory is too small."""
    timers = {name: _timer(contender, settings) for name, contender in contenders.items()}
    turns: dict[str, list[Turn]] = {name: [] for name in timers}
    try:
        announce("Starting the loaders")
        for timer in timers.values():
            timer.rehearse()
        for number in range(1, settings.turns + 1):
            announce(f"Turn {number} of {settings.turns}")
            for name, timer in timers.items():
                turns[name].append(timer.take_turn(settings.seconds))
        return {name: _result(timer.loader, turns[name]) for name, timer in timers.items()}
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("shared memory", "</torch_")):
            raise
        raise OSError(
            "the stock DataLoader ran out of shared memory: use fewer workers or a smaller "
            "batch size, or enlarge /dev/shm (in Docker, with --shm-size)"
        ) from error
    finally:
        # Persistent workers stop when their loader goes, and a traceback would keep it.
        for timer in timers.values():
            timer.loader = ()


def _timer(contender: Contender, settings: Settings) -> Timer:
    device = torch.device(settings.device)
    sampler = RepeatingSampler(len(contender.dataset))
    loader = contender.loader_type(
        contender.dataset,
        batch_size=settings.batch_size,
        sampler=sampler,
        num_workers=settings.workers,
        pin_memory=device.type == "cuda",
        persistent_workers=True,
    )
    return Timer(loader, sampler, Consumer(device), settings.batch_size, burst=settings.workers)


def _result(loader: Any, turns: list[Turn]) -> Result:
    plan = loader.explain() if hasattr(loader, "explain") else None
    return Result(
        images_per_second=Spread.of([turn.images_per_second for turn in turns]),
        cpu_ms_per_image=Spread.of([turn.cpu_ms_per_image for turn in turns]),
        turns=turns,
        engine=plan and plan.engine,
        reason=plan and plan.reason,
    )
