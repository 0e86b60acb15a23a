"""The iterator of every engine that starts batches ahead of time and collects them in order."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol, TypeVar

import torch
from torch.utils.data import DataLoader

from fastload._epoch.tasks import Epoch, Task

# Waits for a batch and returns it, or raises that batch's error.
Collect = Callable[[], Any]


Outcome = TypeVar("Outcome")

# Python handles Ctrl-C only between waits.
_WAIT_SECONDS = 0.05


def wait_for(poll: Callable[[float], Outcome | None], timeout: float) -> Outcome:
    """Call `poll` with a time limit until it gives something, within the loader's `timeout`."""
    began = time.monotonic()
    while (outcome := poll(min(_WAIT_SECONDS, timeout or 1))) is None:
        if timeout and time.monotonic() - began > timeout:
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
    return outcome


class Engine(Protocol):
    """One may also have `foresee(tasks)`, to be shown the batches that are next to start."""

    def wants_more(self, batches: int, samples: int) -> bool:
        """Whether to start another batch, given how much is started and not yet delivered."""

    def start(self, task: Task) -> Collect: ...

    def close(self) -> None: ...


class PrefetchIterator(Iterator[Any]):
    """Nothing refers back to it, so dropping it stops the engine at once."""

    def __init__(self, loader: DataLoader[Any], epoch: Epoch, engine: Engine) -> None:
        self._engine: Engine | None = engine
        self._epoch = epoch
        self._process = os.getpid()
        self._foresee = getattr(engine, "foresee", None)
        self._started: deque[tuple[Task, Collect]] = deque()
        self._samples_started = 0
        # A sampler's draws must fall where they would under DataLoader, however few batches we
        # keep in flight: this far ahead, and with no workers not before the first `next`.
        self._sampler_lead = loader.num_workers * (loader.prefetch_factor or 0)
        if loader.num_workers > 0:
            self._top_up(engine)

    def __len__(self) -> int:
        return len(self._epoch)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled")

    def __del__(self) -> None:
        self._close()

    def __next__(self) -> Any:
        engine = self._engine
        if engine is None:
            raise StopIteration
        if os.getpid() != self._process:
            raise RuntimeError(
                "this iterator began before the process forked: call iter(loader) in the child"
            )
        with torch.autograd.profiler.record_function("enumerate(DataLoader)#FastLoader.__next__"):
            if not self._started:
                self._top_up(engine)
            if not self._started:
                self._close()
                self._epoch.end()
            # Popped only afterwards, so that Ctrl-C during the wait loses no batch.
            try:
                batch = self._started[0][1]()
            except Exception:
                self._advance(engine)
                raise
            self._advance(engine)
            return batch

    def _advance(self, engine: Engine) -> None:
        task, _ = self._started.popleft()
        self._samples_started -= len(task.indices)
        self._top_up(engine)

    def _top_up(self, engine: Engine) -> None:
        while engine.wants_more(len(self._started), self._samples_started):
            task = self._epoch.next_task()
            if task is None:
                break
            try:
                collect = engine.start(task)
            except Exception as error:
                collect = _raising(error)
            self._started.append((task, collect))
            self._samples_started += len(task.indices)
        self._epoch.look_ahead(self._sampler_lead - len(self._started))
        if self._foresee is not None:
            self._foresee(self._epoch.waiting)

    def _close(self) -> None:
        engine, self._engine = self._engine, None
        self._foresee = None
        # A forked child has none of the engine's threads, and may have their locks held.
        if engine is not None and os.getpid() == self._process:
            self._started.clear()
            engine.close()


def _raising(error: Exception) -> Collect:
    """Hold an error back until its own batch is due."""
    errors = [error]

    def collect() -> NoReturn:
        raise errors.pop()  # Popped, or the traceback and this frame would keep each other alive.

    return collect
