"""Runs a forked process's requests in a small process of its own.

obstore's threads do not survive a fork, and it cannot start them again: a call would never return.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any

from fastload._storage.client import Client
from fastload._storage.errors import StorageError
from fastload._storage.urls import Url

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from fastload._storage.relay import serve; serve()"
)


class Relay:
    """Has the methods of `Client`. Its process ends when this one does."""

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        try:
            greeting = pickle.dumps((url, options))
        except Exception:
            greeting = b""
        if not greeting:
            raise StorageError(
                f"Cannot read {url} in a worker, since storage_options cannot be pickled. Define "
                "its credential_provider at the top level of a module."
            )
        self._url, self._greeting = url, greeting
        self._numbers, self._sending = count(), threading.Lock()
        self._waiting: dict[int, SimpleQueue[Any]] = {}
        self._process: Any = None
        self._has_ended = False

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self._call(method, arguments)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        number = next(self._numbers)
        reply = self._waiting[number] = SimpleQueue()
        self._send(pickle.dumps((number, method, arguments)))
        result = self._lost() if self._has_ended else reply.get()
        if isinstance(result, Exception):
            raise result
        return result

    def _send(self, message: bytes) -> None:
        with self._sending:
            if self._process is None:
                command, pipe = [sys.executable, "-c", _START, *map(str, sys.path)], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
                threading.Thread(target=self._receive, name="fastload-relay", daemon=True).start()
                message = self._greeting + message
            with suppress(OSError):  # `_receive` will find that the process has gone.
                self._process.stdin.write(message)
                self._process.stdin.flush()

    def _receive(self) -> None:
        with suppress(Exception):
            while True:
                number, result = pickle.load(self._process.stdout)
                self._waiting.pop(number).put(result)
        self._has_ended = True
        for reply in list(self._waiting.values()):
            reply.put(self._lost())

    def _lost(self) -> StorageError:
        return StorageError(
            f"Cannot read {self._url}: the process that fetches for this worker has ended. Check "
            "that the machine is not out of memory."
        )


def serve() -> None:
    """Answer requests from standard input, each on a thread, until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies, sending = sys.stdin.buffer, sys.stdout.buffer, threading.Lock()
    sys.stdout = sys.stderr

    def answer(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = getattr(client, method)(*arguments)
            result = bytes(result) if method == "read" else result
        except Exception as error:
            result = error
        with sending, suppress(OSError):
            pickle.dump((number, result), replies)
            replies.flush()

    with suppress(EOFError, pickle.UnpicklingError):
        client = Client(*pickle.load(requests))
        while True:
            threading.Thread(target=answer, args=pickle.load(requests), daemon=True).start()
    os._exit(0)
