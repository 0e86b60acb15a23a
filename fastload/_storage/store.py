"""A folder in object storage: S3 and its kin, GCS, Azure, or a web server."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from fastload._storage import settings
from fastload._storage.client import Client, Entry
from fastload._storage.errors import MissingObjectError, StorageError
from fastload._storage.relay import Relay
from fastload._storage.urls import Url

Result = TypeVar("Result")

# The process in which obstore was, or may yet be, first imported. A worker that was forked before
# this module was imported may have obstore from its parent, who may have used it.
_is_forked = multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn"
_obstores_home = None if _is_forked else os.getpid()
_POLL_SECONDS = 0.05


class Store:
    """Objects are named by their path from the folder, with `/`. `str()` gives the folder's URL.

    It may be shared by threads, pickled, and used after a fork. Failed requests are retried for
    `retry_seconds`, and then raise a StorageError. Ctrl-C interrupts any call.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}.")
        self.url = Url.parse(url)
        self._options = dict(options or {})
        self.retry_seconds = settings.retry_seconds(self._options)
        # By process. A parent's is never dropped in a child, where that could wait on its threads.
        self._clients: dict[int, Any] = {}

    def __str__(self) -> str:
        return str(self.url)

    def __repr__(self) -> str:
        return f"Store({str(self)!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_clients": {}}

    def __truediv__(self, folder: str) -> "Store":
        return self._at(self.url / folder)

    @property
    def parent(self) -> "Store":
        return self._at(self.url.parent)

    def read(self, name: str) -> bytes:
        """A whole object."""
        return bytes(self._call("read", self.url / name, None))

    def read_range(
        self, name: str, start: int, end: int, spare: memoryview | None = None
    ) -> memoryview:
        """Exactly these bytes, in `spare` if it serves. PastEndError if the object is too short."""
        if end <= start:
            return memoryview(b"")
        if spare is not None and (len(spare) < end - start or not _can_use_obstore()):
            spare = None
        return memoryview(self._call("read", self.url / name, (start, end), spare))

    def head(self, name: str) -> Entry | None:
        """An object's size and ETag, or None if it is missing."""
        with suppress(MissingObjectError):
            entry: Entry = self._call("head", self.url / name)
            return entry._replace(name=name)
        return None

    def list(self) -> list[Entry]:
        """All objects at any depth below the folder, by name. A plain web server cannot list."""
        return self._call("list", self.url)  # type: ignore[no-any-return]

    def put(self, name: str, data: bytes | Path, *, only_if_new: bool = False) -> None:
        """Upload bytes, or a file in parts. The object appears whole or not at all.

        With `only_if_new` it goes in one request, and raises ExistingObjectError if it is there.
        """
        if isinstance(data, Path):
            data.stat()  # A missing local file must not pass for a missing key.
        self._call("put", self.url / name, data, only_if_new)

    def put_pieces(self, name: str, pieces: Callable[[], Iterable[bytes]], size: int) -> None:
        """Upload `size` bytes as they come. If they raise, no object appears.

        `pieces` is called again if the upload must start afresh.
        """

        def upload() -> None:
            url, is_whole = self.url / name, False
            self._call_once("begin_upload", url, size)
            try:
                for piece in pieces():
                    self._call_once("continue_upload", url, piece)
                is_whole = True
            finally:
                self._call_once("end_upload", url, is_whole)

        self._retrying(upload)

    def copy(self, name: str, target: str) -> None:
        """Have the server copy an object. S3 copies at most 5 GB."""
        self._call("copy", self.url / name, self.url / target)

    def delete(self, name: str) -> None:
        """Remove an object, if it is there."""
        with suppress(MissingObjectError):
            self._call("delete", self.url / name)

    def _at(self, url: Url) -> "Store":
        other = copy(self)
        other.url, other._clients = url, self._clients
        return other

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._retrying(lambda: self._call_once(method, *arguments))

    def _retrying(self, call: Callable[[], Result]) -> Result:
        """obstore gives up when the XML in a reply is cut or garbled."""
        deadline = None
        while True:
            try:
                return call()
            except StorageError as error:
                deadline = deadline or time.monotonic() + self.retry_seconds
                if not getattr(error, "is_spoiled_reply", False) or time.monotonic() > deadline:
                    raise
            time.sleep(self.retry_seconds / 200)

    def _call_once(self, method: str, *arguments: Any) -> Any:
        process = os.getpid()
        if process not in self._clients:
            kind = Client if _can_use_obstore() else Relay
            self._clients.setdefault(process, kind(self.url, self._options))
        return interruptibly(lambda: getattr(self._clients[process], method)(*arguments))


def _can_use_obstore() -> bool:
    """False in the forked child of a process that may have used it."""
    global _obstores_home
    if "obstore" not in sys.modules:
        _obstores_home = os.getpid()
    return _obstores_home == os.getpid()


def interruptibly(call: Callable[[], Result]) -> Result:
    """Make a call that may block outside Python, where the main thread would not hear Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put((call(), None))
        except BaseException as error:
            outcome.put((None, error))

    threading.Thread(target=run, name="fastload-request", daemon=True).start()
    while True:
        try:
            result, error = outcome.get(timeout=_POLL_SECONDS)
        except Empty:
            continue
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]
