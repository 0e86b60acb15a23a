"""The training process's side of the transport, in the shapes that torch's iterator expects."""

import gc
import queue
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import torch.multiprocessing

from fastload._device.modes import default_modes
from fastload._device.pinning import Pinner
from fastload._engines.base.contract import Request
from fastload._engines.base.repair import report_skipped
from fastload._engines.base.waiting import wait_for
from fastload._engines.base.workers import child
from fastload._engines.base.workers.channel import Receiver, Sender
from fastload._engines.base.workers.job import Job
from fastload._engines.base.workers.messages import UNPICKLING, Grant, Need, Parcel
from fastload._engines.base.workers.serialise import unpack
from fastload._engines.base.workers.slot_schedule import SlotSchedule
from fastload._memory.ring import SlotRing
from fastload._platform import interrupts
from fastload._platform.cores import core_share
from fastload._torch_private import collate_functions
from fastload._torch_private.worker_loop import Exhausted, Restart, caught, loop_arguments

_GPU_POLL_SECONDS = 0.001
_OURSELVES = -1
# Keeps them from the garbage collector. In a cycle with their iterator, their queues would close
# before it could tell the workers to stop, and it would wait five seconds for each.
_OPEN: set["Parent"] = set()


class Parent:
    """Poses as a multiprocessing context. With no ring, torch's shared memory carries batches."""

    def __init__(
        self,
        request: Request,
        job: Job,
        ring: SlotRing | None,
        sizes: deque[int],
        *,
        pin_thread: bool,
    ) -> None:
        loader = request.loader
        self._timeout = loader.timeout
        self._context = loader.multiprocessing_context or torch.multiprocessing
        self._job, self._meter, self._cores = job, request.meter, core_share()
        self._pins, self._pin_thread = request.pinned, pin_thread
        self._pin = Pinner(is_optional=not loader.pin_memory)
        self._prefetch = loader.prefetch_factor or 1
        self._spare_bytes = ring.budget // (self._prefetch * loader.num_workers) if ring else 0
        self._task_queues: list[Any] = []
        send = partial(_send_grant, self._task_queues)
        self._schedule = SlotSchedule(ring, sizes, send) if ring else None
        self._lock = threading.RLock()  # Torch's pin thread may be the one that receives.
        self._receiver = Receiver()
        self._wake = self._receiver.connect(_OURSELVES)
        self._processes: list[Any] = []
        self._their_socket: socket.socket | None = None
        self._exhausted: set[int] = set()
        self._has_results = self._paused_collector = False
        self.ctrl_c = interrupts.Listener()

    def Event(self) -> Any:
        return self._context.Event()

    def Queue(self) -> Any:
        """Torch asks for the queue of results, then for each worker's queue of tasks."""
        if not self._has_results:
            self._has_results = True
            _OPEN.add(self)
            return _Results(self)
        self._task_queues.append(self._context.Queue())
        return _Tasks(self, len(self._task_queues) - 1, self._task_queues[-1])

    def Process(self, target: Any, args: tuple[Any, ...]) -> Any:
        self.workers_started()
        self._paused_collector = gc.isenabled()
        gc.disable()
        worker, schedule = len(self._processes), self._schedule
        self._their_socket = self._receiver.connect(worker)
        setup = child.Setup(
            self._job,
            self._their_socket,
            schedule.ring.arena if schedule else None,
            self._pins and not self._pin_thread,
            self._paused_collector,
            schedule.spare_regions(self._prefetch) if schedule else [],
            self._spare_bytes,
            collate_functions() is not None,
            self._cores,
        )
        arguments = loop_arguments(args, index_queue=self._task_queues[worker], data_queue=None)
        self._processes.append(self._context.Process(target=child.main, args=(setup, arguments)))
        return self._processes[-1]

    def workers_started(self) -> None:
        """Leave the newest worker alone with its end of the socket, so that its death shows."""
        if self._their_socket is not None:
            self._their_socket.close()
        if self._paused_collector:
            self._paused_collector = False
            gc.enable()

    def sending(self, worker: int, message: Any) -> None:
        if message is None or self._schedule is None:
            return
        with self._lock:
            if isinstance(message, Restart):
                self._schedule.restarting(worker)
            elif worker not in self._exhausted:
                self._schedule.add(message[0], worker)
                self._grant()

    def wait(self, poll: Callable[[float], Any]) -> Any:
        return wait_for(poll, self._timeout)

    def settle(self, undelivered: Container[int]) -> None:
        """Put the slots of delivered and dropped batches back to work."""
        schedule = self._schedule
        if schedule is not None and schedule.in_use:
            with self._lock:
                schedule.delivered_all_but(undelivered)
                schedule.grant()

    def finish(self, batch: Any) -> Any:
        if type(batch) is _Arrival:
            if batch.skipped:
                report_skipped(batch.skipped, self._meter)
            batch = batch.batch
        if (
            not self._pins
            or self._pin_thread
            or (self._schedule and self._schedule.ring.locking_failed)
        ):
            return batch
        return self._pin(batch)  # The small fields: those in the slot are pinned already.

    def receive(self, timeout: float) -> tuple[Any, Any]:
        """The next answer for torch's iterator, or `queue.Empty`."""
        deadline = time.monotonic() + timeout
        while True:
            polls = self._schedule is not None and self._schedule.awaits_gpu
            received = self._receiver.receive(min(timeout, _GPU_POLL_SECONDS) if polls else timeout)
            if received is not None and (answer := self._interpret(*received)) is not None:
                return answer
            self._grant()
            timeout = max(0.0, deadline - time.monotonic())
            if received is None and not timeout:
                raise queue.Empty

    def wake(self, answer: tuple[Any, Any]) -> None:
        Sender(self._wake).send(answer)

    def close(self) -> None:
        _OPEN.discard(self)
        self.ctrl_c.close()
        self._receiver.close()
        self._wake.close()
        for each in self._processes:
            if each.is_alive():  # It ignored being terminated, and might still write to a slot.
                each.kill()
                each.join()
        if self._schedule is not None:
            self._schedule.close()

    def _grant(self) -> None:
        if self._schedule is not None and self._schedule.in_use:
            with self._lock:
                self._schedule.grant()

    def _interpret(self, worker: int, message: Any) -> tuple[Any, Any] | None:
        if message is None:
            if worker in self._exhausted:
                return None
            # At any error torch looks for dead workers. Its pin thread leaves that to the loop.
            raise queue.Empty if self._pin_thread else _cause_of_death(self._processes[worker])
        if worker == _OURSELVES:
            return message  # type: ignore[no-any-return]
        with self._lock:
            if type(message) is Need:
                assert self._schedule is not None
                self._schedule.expect(message.size)
                return None
            if len(message) > 2:
                return message[0], self._open(message[0], Parcel(*message[1:]))
            self._note(worker, *message)
            return message  # type: ignore[no-any-return]

    def _note(self, worker: int, task: Any, result: Any) -> None:
        """Keep the books for an answer that is not a batch."""
        if isinstance(task, Restart):
            self._exhausted.discard(worker)
        elif isinstance(result, Exhausted):
            self._exhausted.add(worker)
        if self._schedule is None:
            return
        if isinstance(task, Restart):
            self._schedule.restarted(worker)
        elif isinstance(result, Exhausted):
            self._schedule.drop(worker)
        else:
            self._schedule.answered(task, None, 0)

    def _open(self, task: int, parcel: Parcel) -> Any:
        if parcel.totals:
            self._meter.add(**parcel.totals)
        slot = self._schedule.answered(task, parcel.region, parcel.size) if self._schedule else None
        try:
            with default_modes():  # It may have come ahead of its turn.
                batch = unpack(parcel, slot)
        except Exception:
            return caught(UNPICKLING)
        if parcel.skipped or self._pin_thread:
            return _Arrival(batch, parcel.skipped, self._pin)
        return batch


def _cause_of_death(worker: Any) -> Exception:
    """In torch's words. Its own SIGCHLD handler learns nothing of a worker that we have joined."""
    worker.join(1)
    if not worker.exitcode:
        return queue.Empty()
    if worker.exitcode < 0:
        cause = f"is killed by signal: {signal.strsignal(-worker.exitcode)}"
    else:
        cause = f"exited unexpectedly with exit code {worker.exitcode}"
    return RuntimeError(f"DataLoader worker (pid {worker.pid}) {cause}.")


def _send_grant(queues: list[Any], worker: int, grant: Grant) -> None:
    queues[worker].put(grant)


class _Arrival:
    """A batch on its way through torch's iterator, with what to report at its turn."""

    def __init__(self, batch: Any, skipped: list[str] | None, pin: Pinner) -> None:
        self.batch, self.skipped, self._pin = batch, skipped, pin

    def pin_memory(self) -> "_Arrival":
        """Called by torch's pin thread."""
        self.batch = self._pin(self.batch)
        return self


class _Tasks:
    def __init__(self, parent: Parent, worker: int, tasks: Any) -> None:
        self._parent, self._worker, self._tasks = parent, worker, tasks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tasks, name)

    def put(self, message: Any) -> None:
        self._parent.sending(self._worker, message)
        self._tasks.put(message)


class _Results:
    def __init__(self, parent: Parent) -> None:
        self.get, self.put = parent.receive, parent.wake

    def cancel_join_thread(self) -> None:
        """There is no such thread."""

    def close(self) -> None:
        """The parent closes the sockets, once the workers have gone."""
