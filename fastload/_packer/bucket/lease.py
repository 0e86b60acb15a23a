"""Keeps two packers from writing one URL, with plain requests that every service has.

A packer puts an object with a name of its own in `owners/`, lists that folder, and goes on only if
it is alone there. Of two that start together, at least one sees the other. The owner rewrites its
object at every heartbeat. One that stops changing is deleted by the next packer, and if its owner
was only frozen, that finds out and stops.
"""

import json
import os
import random
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from fastload._packer.bucket.state import State
from fastload._packer.ranks import has_died
from fastload._platform.processes import machine_id
from fastload._storage.errors import StorageError

OWNERS = "owners"
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0


class Lease:
    """`in_use` makes the error for a URL that another packer has."""

    def __init__(self, state: State, in_use: Callable[[], Exception]) -> None:
        self._state, self._in_use = state, in_use
        self._name, self._beats = f"{OWNERS}/{uuid.uuid4().hex}", count()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_lost = False

    def take(self) -> None:
        while True:
            for other in self._others():
                self._wait_out(other)
            self._beat()
            if not self._others():
                break
            self._state.store.delete(self._name)
            time.sleep(random.SystemRandom().uniform(0, HEARTBEAT_SECONDS))
        self._thread = threading.Thread(target=self._renew, name="fastload-lease", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise if a heartbeat has found that another packer has taken over."""
        if self._is_lost:
            raise self._in_use()

    def confirm(self) -> None:
        """As `check`, but it asks the server."""
        self._is_lost = self._is_lost or self._owners() != [self._name]
        self.check()

    def release(self, *, is_reachable: bool = True) -> None:
        """If the server is not reachable, the object is left for the next packer to delete."""
        self._stop.set()
        thread, self._thread = self._thread, None
        if thread and is_reachable:
            thread.join()
            self._state.store.delete(self._name)

    def _owners(self) -> list[str]:
        return [f"{OWNERS}/{entry.name}" for entry in (self._state.store / OWNERS).list()]

    def _others(self) -> list[str]:
        return [name for name in self._owners() if name != self._name]

    def _wait_out(self, name: str) -> None:
        """Return once that owner has gone, and raise if it shows a sign of life."""
        first, deadline = self._state.read(name), time.monotonic() + SILENCE_SECONDS
        while first and not has_died(json.loads(first)) and time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if (now := self._state.read(name)) is None:
                return
            if now != first:
                raise self._in_use()
        self._state.store.delete(name)

    def _beat(self) -> None:
        status = {"machine": machine_id(), "pid": os.getpid(), "beat": next(self._beats)}
        self._state.write(self._name, json.dumps(status).encode())

    def _renew(self) -> None:
        while not self._stop.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):  # If it lasts, the packer's own requests will fail.
                if self._state.store.head(self._name) is None:
                    self._is_lost = True
                    return
                if not self._stop.is_set():
                    self._beat()
