"""Lets edits to the pipeline reach the batches that they would reach under DataLoader.

With workers, that is none of this epoch's. With `num_workers=0` it is the next one, so the epoch is
run in stretches, each with one compiled pipeline, and work that was begun too early is done again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from fastload._device.modes import default_modes
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.user_code import Insulated, runs_users_code
from fastload._epoch.tasks import Task, TaskQueue
from fastload._patches.snapshot import Snapshot


class Stretch(Batches, Protocol):
    """Batches for the tasks in `order.tasks`."""

    def unfinished(self) -> list[Task]:
        """The tasks that it has taken and not yet delivered."""


# It must serve any pipeline, or raise EpochFailed.
OpenStretch = Callable[[Request, Order], Stretch]


def up_to_date(request: Request) -> Request:
    """A sampler may have edited the pipeline as it was started, which comes after the plan."""
    snapshot = _snapshot_of(request)
    return request.recompiled() if snapshot and snapshot.is_stale() else request


def open_epoch(request: Request, order: Order, open_stretch: OpenStretch) -> Batches:
    if request.loader.num_workers == 0:
        has_custom_sampler = bool(order.indices.generators.custom)
        return Following(request, order, open_stretch, has_custom_sampler=has_custom_sampler)
    if _snapshot_of(request) is not None:
        request.pipeline.root.freeze()
        insulated: dict[int, Insulated] = {}
        for dataset in (source.dataset for source in request.pipeline.compiled):
            if (function := dataset.target_transform) is not None:
                dataset.target_transform = insulated.setdefault(id(function), Insulated(function))
    return open_stretch(request, order)


class Following(Iterator[Any]):
    """An epoch with no workers, or one worker's share of an epoch."""

    def __init__(
        self, request: Request, order: Order, open_stretch: OpenStretch, *, has_custom_sampler: bool
    ) -> None:
        self._open_stretch, self._is_open = open_stretch, True
        self._tasks = _WatchedTasks(order.tasks, has_custom_sampler)
        self._order = replace(order, tasks=self._tasks)
        self._request = request.detached()
        self._open()

    def __len__(self) -> int:
        return len(self._order.indices)

    def __next__(self) -> Any:
        tasks = self._tasks
        if not self._stretch.unfinished():
            # The sampler's turn has come, so whatever it edits is meant for this batch.
            self._is_open = self._is_open and tasks.take_in_turn()
        if self._is_open and not tasks.is_edited_early and tasks.is_stale():
            tasks.give_back(self._stretch.unfinished())
            self._stretch.close()
            self._request = self._request.recompiled()
            with default_modes(), self._request.placement.guard():
                self._open()
        return next(self._stretch)

    def close(self) -> None:
        self._is_open = False
        self._stretch.close()

    def _open(self) -> None:
        request, tasks = self._request, self._tasks
        tasks.snapshot = _snapshot_of(request)
        # A custom sampler may set something that the user's other code then reads.
        if tasks.has_custom_sampler and tasks.snapshot and runs_users_code(request):
            tasks.may_run_ahead = False
        self._stretch = self._open_stretch(request, self._order)


class _WatchedTasks(TaskQueue):
    """Runs a custom sampler ahead of its turn only until it is seen to edit the pipeline."""

    snapshot: Snapshot | None = None
    may_run_ahead = True
    # Whether the pipeline has an edit that is not meant for the batches under way.
    is_edited_early = False

    def __init__(self, tasks: TaskQueue, has_custom_sampler: bool) -> None:
        self._tasks, self.has_custom_sampler = tasks, has_custom_sampler

    def is_stale(self) -> bool:
        return self.snapshot is not None and self.snapshot.is_stale()

    def take_in_turn(self) -> bool:
        """Have a task waiting, unless the epoch is over."""
        self.is_edited_early = False
        is_watched = self.has_custom_sampler and self.may_run_ahead and not self.is_stale()
        has_task = bool(self.look_ahead(1))
        if is_watched and self.is_stale():
            self.may_run_ahead = False
        return has_task

    def take(self) -> Task | None:
        if self.has_custom_sampler and not self.look_ahead(0):
            if not self.may_run_ahead:
                return None
            self.look_ahead(1)
            if self.is_stale():
                self.may_run_ahead, self.is_edited_early = False, True
        return None if self.is_edited_early else self._tasks.take()

    def look_ahead(self, count: int) -> Sequence[Task]:
        return self._tasks.look_ahead(count)

    def give_back(self, tasks: Sequence[Task]) -> None:
        self._tasks.give_back(tasks)


def _snapshot_of(request: Request) -> Snapshot | None:
    try:
        return request.pipeline.snapshot
    except Exception:  # Unsupported, or an edit has broken the dataset, which will then say so.
        return None
