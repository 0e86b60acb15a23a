"""Looks at a loader's batches as they are delivered, and gives each warning once."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from fastload._engines.base.contract import Request
from fastload._errors import PerformanceWarning
from fastload._loader.advice import remedies, slowness
from fastload._loader.advice.pack_size import too_small_pack
from fastload._loader.plan import Plan
from fastload._platform.cores import core_share
from fastload._stats.loop_timer import LoopTimer

# Past `after_batch` and the iterator's `__next__`, to the user's loop.
_STACK_LEVEL = 3


@dataclass
class _Memory:
    """What outlasts an epoch. A check that has given its warning becomes None."""

    slowness: "slowness.Slowness | None" = field(default_factory=slowness.Slowness)
    sizes_settled: set[Any] | None = field(default_factory=set)


# By the loader's timer, so that a copy or a pickle of the loader carries none of it.
_memories: WeakKeyDictionary[LoopTimer, _Memory] = WeakKeyDictionary()
# By id, for scripts that build a new loader over the same dataset in every epoch.
_slow_datasets: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Watch:
    """One for each epoch."""

    def __init__(self, request: Request, plan: Plan, timer: LoopTimer) -> None:
        self._memory = _memories.setdefault(timer, _Memory())
        self._dataset, self._workers = request.loader.dataset, request.loader.num_workers
        self._plan, self._timer, self._meter = plan, timer, request.meter
        self._is_named, self._has_collate = request.is_named, request.custom_collate is not None
        self._processes = self._workers if plan._has_workers else 1
        self._is_first = True

    def after_batch(self, batch: Any) -> None:
        memory, is_first, self._is_first = self._memory, self._is_first, False
        if is_first and (settled := memory.sizes_settled) is not None:
            dataset, has_collate = self._dataset, self._has_collate
            if message := too_small_pack(dataset, batch, has_collate=has_collate, settled=settled):
                memory.sizes_settled = None
                warnings.warn(message, stacklevel=_STACK_LEVEL)
        if memory.slowness is None or self._is_named:
            return
        if found := memory.slowness.check(self._timer, self._meter, self._processes):
            memory.slowness = None
            if id(self._dataset) not in _slow_datasets:
                with suppress(TypeError):  # Such as a list.
                    _slow_datasets[id(self._dataset)] = self._dataset
                warnings.warn(self._slow_message(found), PerformanceWarning, _STACK_LEVEL)

    def _slow_message(self, found: slowness.Finding) -> str:
        # A worker that waits needs no core of its own.
        count = max(core_share(), 2 * self._workers * found.is_mostly_blocked)
        # The compiled route starts workers for a `collate_fn`, but not for a `target_transform`.
        engine = self._plan.engine
        uses_workers = engine in ("workers", "inline") or (engine == "native" and self._has_collate)
        more_workers = (
            remedies.more_workers(self._dataset, count)
            if uses_workers and count > self._workers
            else None
        )
        return slowness.warning(found, self._plan._route, self._meter.profile(), more_workers)
