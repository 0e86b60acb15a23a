"""The training process's side of the transport, in the shapes that torch's iterator expects."""

import gc
import queue
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Container
from functools import partial
from typing import Any

import torch.multiprocessing
from torch.utils.data import DataLoader

from fastload._device.pinning import Pinner
from fastload._engines.base.contract import Request
from fastload._engines.base.repair import report_skipped
from fastload._engines.python.fetch import FetchOptions
from fastload._engines.python.workers import child, interrupts
from fastload._engines.python.workers.channel import Receiver, Sender
from fastload._engines.python.workers.messages import Grant, Need, Parcel
from fastload._engines.python.workers.serialise import unpack
from fastload._engines.python.workers.slot_schedule import Grants
from fastload._memory.ring import SlotRing
from fastload._torch_private.worker import Exhausted, Restart, caught, loop_arguments

_GPU_POLL_SECONDS = 0.001
_OURSELVES = -1
# Collected in a cycle with their iterator, a link's queues would close before it could say goodbye
# through them, and it would wait five seconds for each worker.
_OPEN_LINKS: set["Link"] = set()


class Link:
    """Poses as a multiprocessing context. With no ring, torch's shared memory carries batches."""

    def __init__(
        self,
        loader: DataLoader[Any],
        request: Request,
        ring: SlotRing | None,
        sizes: deque[int],
        *,
        pin_thread: bool,
    ) -> None:
        self._context = loader.multiprocessing_context or torch.multiprocessing
        self._options, self._meter = FetchOptions.of(request), request.meter
        self._pins, self._pin_thread = request.pinned, pin_thread
        self._pin = Pinner(is_optional=not loader.pin_memory)
        self._prefetch = loader.prefetch_factor or 1
        self._spare_bytes = ring.budget // (self._prefetch * loader.num_workers) if ring else 0
        self._task_queues: list[Any] = []
        send = partial(_send_grant, self._task_queues)
        self._grants = Grants(ring, sizes, send) if ring else None
        self._lock = threading.RLock()  # Torch's pin thread may be the one that receives.
        self._receiver = Receiver()
        self._wake = self._receiver.connect(_OURSELVES)
        self._processes: list[Any] = []
        self._their_socket: socket.socket | None = None
        self._exhausted: set[int] = set()
        self._has_results = self._paused_collector = self.was_interrupted = False

    def Event(self) -> Any:
        return self._context.Event()

    def Queue(self) -> Any:
        """Torch asks for the queue of results, then for each worker's queue of tasks."""
        if not self._has_results:
            self._has_results = True
            _OPEN_LINKS.add(self)
            interrupts.listen(self)
            return _Results(self)
        self._task_queues.append(self._context.Queue())
        return _Tasks(self, len(self._task_queues) - 1, self._task_queues[-1])

    def Process(self, target: Any, args: tuple[Any, ...]) -> Any:
        self.workers_started()
        self._paused_collector = gc.isenabled()
        gc.disable()
        worker, grants = len(self._processes), self._grants
        self._their_socket = self._receiver.connect(worker)
        setup = child.Setup(
            self._options,
            self._their_socket,
            grants.ring.arena if grants else None,
            self._pins and not self._pin_thread,
            self._paused_collector,
            grants.spare_regions(self._prefetch) if grants else [],
            self._spare_bytes,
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
        if message is None or self._grants is None:
            return
        with self._lock:
            if isinstance(message, Restart):
                self._grants.restarting(worker)
            elif worker not in self._exhausted:
                self._grants.add(message[0], worker)
                self._grant()

    def settle(self, undelivered: Container[int]) -> None:
        """Put the slots of delivered and dropped batches back to work."""
        grants = self._grants
        if grants is not None and grants.in_use:
            with self._lock:
                grants.delivered_all_but(undelivered)
                grants.grant()
            self._meter.ring_bytes, self._meter.ring_bytes_in_use = grants.ring.gauges()

    def finish(self, batch: Any) -> Any:
        if type(batch) is _Arrival:
            if batch.skipped:
                report_skipped(batch.skipped, self._meter)
            batch = batch.batch
        if (
            not self._pins
            or self._pin_thread
            or (self._grants and self._grants.ring.locking_failed)
        ):
            return batch
        return self._pin(batch)  # The small fields: those in the slot are pinned already.

    def receive(self, timeout: float) -> tuple[Any, Any]:
        """The next answer for torch's iterator, or `queue.Empty`."""
        deadline = time.monotonic() + timeout
        while True:
            polls = self._grants is not None and self._grants.awaits_gpu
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
        _OPEN_LINKS.discard(self)
        interrupts.stop_listening(self)
        self._receiver.close()
        self._wake.close()
        for each in self._processes:
            if each.is_alive():  # It ignored being terminated, and might still write to a slot.
                each.kill()
                each.join()
        if self._grants is not None:
            self._grants.close()

    def _grant(self) -> None:
        if self._grants is not None and self._grants.in_use:
            with self._lock:
                self._grants.grant()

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
                assert self._grants is not None
                self._grants.expect(message.size)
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
        if self._grants is None:
            return
        if isinstance(task, Restart):
            self._grants.restarted(worker)
        elif isinstance(result, Exhausted):
            self._grants.drop(worker)
        else:
            self._grants.answered(task, None, 0)

    def _open(self, task: int, parcel: Parcel) -> Any:
        if parcel.totals:
            self._meter.add(**parcel.totals)
        slot = self._grants.answered(task, parcel.region, parcel.size) if self._grants else None
        try:
            batch = unpack(parcel, slot)
        except Exception:
            return caught("while unpickling a batch from a DataLoader worker")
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
    def __init__(self, link: Link, worker: int, tasks: Any) -> None:
        self._link, self._worker, self._tasks = link, worker, tasks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tasks, name)

    def put(self, message: Any) -> None:
        self._link.sending(self._worker, message)
        self._tasks.put(message)


class _Results:
    def __init__(self, link: Link) -> None:
        self.get, self.put = link.receive, link.wake

    def cancel_join_thread(self) -> None:
        """There is no such thread."""

    def close(self) -> None:
        """The link closes the sockets, once the workers have gone."""
