"""Runs a forked process's requests in a small process of its own.

obstore's threads do not survive a fork, and it cannot start them again: a call would never return.
A message with a number is a request or its reply. One with None is about credentials.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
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
        # The user's function stays here: a lambda, or one in the main script, cannot be sent.
        options = dict(options)
        self._provider: Any = options.get("credential_provider")
        if self._provider is not None:
            options["credential_provider"] = _Credentials(self._provider)
        self._url, self._greeting = url, pickle.dumps((url, options))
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
                if number is None:
                    threading.Thread(target=self._send_credentials, daemon=True).start()
                else:
                    self._waiting.pop(number).put(result)
        self._has_ended = True
        for reply in list(self._waiting.values()):
            reply.put(self._lost())

    def _send_credentials(self) -> None:
        try:
            message = pickle.dumps((None, self._provider()))
        except BaseException as error:
            message = pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))
        self._send(message)

    def _lost(self) -> StorageError:
        return StorageError(
            f"Cannot read {self._url}: the process that fetches for this worker has ended. Check "
            "that the machine is not out of memory."
        )


class _Credentials:
    """Stands for the user's `credential_provider` in the relay's process."""

    ask: Callable[[], Any]

    def __init__(self, provider: Any) -> None:
        names = ("config", "prefix", "refresh_threshold")  # Those that obstore looks for.
        vars(self).update({n: getattr(provider, n) for n in names if hasattr(provider, n)})

    def __call__(self) -> Any:
        if isinstance(result := self.ask(), Exception):
            raise result
        return result


def serve() -> None:
    """Answer requests from standard input, each on a thread, until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies, sending = sys.stdin.buffer, sys.stdout.buffer, threading.Lock()
    sys.stdout = sys.stderr
    credentials: SimpleQueue[Any] = SimpleQueue()

    def send(number: int | None, result: Any) -> None:
        with sending, suppress(OSError):
            pickle.dump((number, result), replies)
            replies.flush()

    def ask() -> Any:
        send(None, None)
        return credentials.get()

    def answer(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = getattr(client, method)(*arguments)
            result = bytes(result) if method == "read" else result
        except Exception as error:
            result = error
        send(number, result)

    with suppress(EOFError, pickle.UnpicklingError):
        url, options = pickle.load(requests)
        if provider := options.get("credential_provider"):
            provider.ask = ask
        client = Client(url, options)
        while True:
            if (message := pickle.load(requests))[0] is None:
                credentials.put(message[1])
            else:
                threading.Thread(target=answer, args=message, daemon=True).start()
    os._exit(0)
