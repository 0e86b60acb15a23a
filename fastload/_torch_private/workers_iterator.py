"""Torch's multiprocessing iterator, with our transport in place of its queues."""

import os
import sys
from collections.abc import Callable, Container
from typing import Any, Protocol

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from fastload._errors import EpochFailed, StillDue
from fastload._platform import interrupts
from fastload._torch_private.iterator import Overridden, QuickNext


class Transport(Protocol):
    """Also stands for the multiprocessing context, so that it makes the queues and processes."""

    # Says whether Ctrl-C has come since the last batch.
    ctrl_c: interrupts.Listener

    def wait(self, poll: Callable[[float], Any]) -> Any: ...
    def settle(self, undelivered: Container[int]) -> None: ...
    def finish(self, batch: Any) -> Any: ...
    def close(self) -> None: ...


class WorkersIterator(QuickNext, _MultiProcessingDataLoaderIter):
    # What the engine has noted about the workers' start.
    inheritance: Any = None

    def __init__(
        self, loader: Any, order: Any, transport: Transport, *, pin_thread: bool, in_order: bool
    ) -> None:
        self._transport = transport
        self._owner = os.getpid()
        self._shutdown = True  # Until torch has made something to shut down.
        self._workers_status = [True] * loader.num_workers  # For when one fails to start.
        loader.check_worker_number_rationality()
        replaced = {"pin_memory": pin_thread, "in_order": in_order}
        super().__init__(Overridden(loader, order, multiprocessing_context=transport, **replaced))
        self._profile_name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
        if loader.persistent_workers:
            loader._iterator = self  # Frameworks look for them there, in order to stop them.

    @classmethod
    def kept_by(cls, loader: DataLoader[Any]) -> "WorkersIterator | None":
        """The loader's persistent workers."""
        kept = loader._iterator
        is_kept = loader.persistent_workers and isinstance(kept, cls) and not kept._shutdown
        return kept if is_kept and kept._owner == os.getpid() else None  # type: ignore[return-value,union-attr]

    def restart(self, loader: DataLoader[Any], order: Any) -> bool:
        """Begin a new epoch, if the workers are all there to take it."""
        try:
            self._reset(Overridden(loader, order))
        except BaseException as error:
            self.close()  # Their late answers would pass for those to the next restart.
            if isinstance(error, EpochFailed | RuntimeError):  # One has died since the last epoch.
                return False
            raise
        return True

    def close(self) -> None:
        self._shutdown_workers()

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._first_worker = getattr(loader._index_sampler, "first_worker", 0)
        super()._reset(loader, first_iter)

    def _try_put_index(self) -> None:
        # Torch begins each epoch with worker 0, and sends its first tasks from within `_reset`.
        turns, self._first_worker = self._first_worker, 0
        for _ in range(turns):
            next(self._worker_queue_idx_cycle)
        super()._try_put_index()

    def _next_data(self) -> Any:
        self._transport.settle(self._task_info)
        try:
            batch = super()._next_data()
        except RuntimeError as error:
            # Torch's SIGCHLD handler reports a worker's death from wherever this thread was.
            if any(worker.exitcode for worker in self._workers):
                raise EpochFailed(error) from None
            raise
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                self._transport.ctrl_c.was_interrupted = True
            if self._shutdown:  # Every batch has come, and only the workers' exit was cut short.
                interrupts.mark_retryable(error)
            raise
        self._transport.ctrl_c.was_interrupted = False
        self._transport.settle(self._task_info)
        return self._transport.finish(batch)

    def _get_data(self) -> Any:
        return self._transport.wait(self._poll)

    def _poll(self, seconds: float) -> Any:
        interrupts.check()
        pin_thread = getattr(self, "_pin_memory_thread", None)
        try:
            if pin_thread is not None and not pin_thread.is_alive():
                raise RuntimeError("Pin memory thread exited unexpectedly")
            return self._try_get_data(seconds)[1]
        except Exception as error:
            # Left to itself, torch would go on without a dead worker's batches.
            can_go_on = interrupts.is_retryable(error) and not isinstance(error, RuntimeError)
            raise (StillDue if can_go_on else EpochFailed)(error) from None

    def _shutdown_workers(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # A forked child's copy must leave the workers to their parent.
        if self._shutdown or is_exiting() or os.getpid() != self._owner:
            return
        if self._transport.ctrl_c.was_interrupted:
            # Torch would give each of them five seconds to finish its batch.
            for worker in self._workers:
                worker.terminate()
        try:
            super()._shutdown_workers()
        finally:
            if self._shutdown:  # Torch does nothing once the interpreter is exiting.
                self._transport.close()
