"""The training process's side of a native epoch that runs inside worker processes."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.mixing import unpatched_mixers
from fastload._engines.base.workers.ability import start_method
from fastload._engines.base.workers.cuda_errors import is_cuda_after_fork
from fastload._engines.base.workers.launcher import Launcher
from fastload._engines.base.workers.messages import UNPICKLING
from fastload._engines.native.as_written import SamplesOf
from fastload._engines.native.worker import USES_CUDA, Declined, NativeFetcher, Terms
from fastload._epoch.tasks import Task
from fastload._errors import EpochFailed, StillDue
from fastload._torch_private import release_workers

# Given the rest of the epoch and why workers cannot run it, batches from the training process.
Retreat = Callable[[Request, Order, str], Batches]


class WorkerBatches(Iterator[Any]):
    """If a batch turns out to need the training process, the rest of the epoch is made there."""

    has_ended = False

    def __init__(
        self,
        request: Request,
        order: Order,
        launcher: Launcher,
        samples_of: SamplesOf,
        retreat: Retreat,
    ) -> None:
        self._request, self._order = request.detached(), order
        self._retreat: Retreat | None = retreat
        self._sent = _SentTasks(order, request.loader.num_workers)
        # A process that starts afresh may be unable to import the script or a function in it.
        self._may_not_start = start_method(request.loader) != "fork"
        terms = Terms.of(request)
        if terms.has_custom_collate:
            unpatched_mixers()
        job = partial(NativeFetcher, terms, samples_of)
        keyed = SimpleNamespace(indices=self._sent, worker_seeds=order.worker_seeds)
        try:
            self._batches = launcher.open(request, keyed, job, terms, for_core=True)
        except Exception as error:
            if not self._may_not_start:
                raise
            self._batches = retreat(request, order, f"workers could not be started ({error})")
            self._retreat = None

    def __len__(self) -> int:
        return len(self._order.indices)

    def __next__(self) -> Any:
        if self._retreat is None:
            return next(self._batches)
        if self.has_ended:  # Its persistent workers may be on another epoch by now.
            raise StopIteration
        try:
            batch = next(self._batches)
        except StopIteration:
            self.has_ended = True
            raise
        except EpochFailed as failure:
            if not self._may_not_start:
                raise
            batch = Declined(f"workers could not be started ({failure})")
        except StillDue:
            raise
        except Exception as error:
            if is_cuda_after_fork(error):
                batch = Declined(USES_CUDA)
            elif UNPICKLING in str(error):
                batch = Declined("its batches cannot be pickled and loaded again")
            else:
                self._sent.answered()
                raise
        if type(batch) is not Declined:
            self._may_not_start = False
            self._sent.answered()
            return batch
        self._batches.close()
        self._order.tasks.give_back(self._sent.unanswered)
        retreat, self._retreat, self.has_ended = self._retreat, None, True
        try:
            self._batches = retreat(self._request, self._order, batch.reason)
        except ValueError as error:
            raise EpochFailed(error) from None
        return next(self._batches)

    def close(self) -> None:
        self.has_ended = True
        self._batches.close()

    def disown(self, loader: Any) -> None:
        """Keep its persistent workers from being given another epoch."""
        release_workers(loader, self._batches)


class _SentTasks(Iterator[tuple[int, Task]]):
    """Stands for the sampler in torch's iterator, which passes each item to a worker."""

    def __init__(self, order: Order, workers: int) -> None:
        self._order = order
        # A resumed epoch gives each batch to the worker that would have had it, as they may differ.
        self.first_worker = order.indices.record.delivered % workers
        self.unanswered: deque[Task] = deque()

    def __len__(self) -> int:
        return len(self._order.indices)

    def __next__(self) -> tuple[int, Task]:
        if (task := self._order.tasks.take()) is None:
            raise StopIteration
        self.unanswered.append(task)
        return self._order.key, task

    def answered(self) -> None:
        self.unanswered.popleft()
