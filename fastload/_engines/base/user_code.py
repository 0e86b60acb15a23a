"""Runs the user's `target_transform` or `collate_fn` with seeds and data of the epoch's own."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from fastload._engines.base.contract import Request
from fastload._epoch.seeds import EpochSeed
from fastload._patches.function_copy import copy_of_function
from fastload._patches.snapshot import Snapshot
from fastload._patches.state import QUICK, State
from fastload._platform import interrupts
from fastload._stats.meter import Meter


@contextmanager
def seeded(key: int, position: int) -> Iterator[None]:
    """Give the block generators of its own, and leave the caller's unmoved. Ctrl-C may end it."""
    seed = EpochSeed(key, position).key()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)
    try:
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        with interrupts.allowed:
            yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])


def runs_users_code(request: Request) -> bool:
    transforms = (source.dataset.target_transform for source in request.pipeline.compiled)
    return any(each is not None for each in (request.custom_collate, *transforms))


def metered(finish: Callable[[], Any], meter: Meter) -> Any:
    """Finish a batch that goes through the user's code, and tell the meter where the time went."""
    began = time.perf_counter()
    try:
        with meter.profiler.sampling():
            return finish()
    finally:
        meter.add(python=time.perf_counter() - began, profile=meter.profiler.take())


def asks_for_its_worker(function: Any) -> bool:
    state = State(Snapshot(), QUICK, follows_users=True)
    state.note(function)
    return any(each is get_worker_info for each in state.objects)


class Insulated:
    """A function that goes on reading its data as it stood when the epoch began.

    It is the user's own until something that it reads is edited from outside, and a copy from then
    on. So what it records, such as a count of its calls, still reaches the user.
    """

    _snapshot: Snapshot | None

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._take_copy()

    @staticmethod
    def can_cover(function: Any) -> bool:
        """Whether all that the function can reach is small enough to watch and to copy."""
        state = State(Snapshot(), QUICK, follows_users=True)
        state.note(function)
        return state.is_complete

    def __call__(self, argument: Any) -> Any:
        return self._function(argument)

    @contextmanager
    def calls(self) -> Iterator[None]:
        """Around the calls for one batch."""
        if self._snapshot is not None and self._snapshot.is_stale():
            self._function, self._snapshot = self._copy, None
        try:
            yield
        finally:
            if self._snapshot is not None and self._snapshot.is_stale():
                self._take_copy()

    def _take_copy(self) -> None:
        self._copy, snapshot = copy_of_function(self._function), Snapshot()
        State(snapshot, QUICK, follows_users=True).note(self._function)
        self._snapshot = snapshot
