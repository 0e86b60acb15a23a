"""The only calls of obstore, which signs and retries the requests. They block until they end."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fastload._storage import settings
from fastload._storage.errors import PastEndError, StorageError, explained, without_secrets
from fastload._storage.urls import Url

_CHUNK_BYTES = 64 << 10
_PART_BYTES = 16 << 20
_PARTS_AT_ONCE = 4
_MOST_PARTS = 9999  # S3 takes 10,000.
_SPOILED = re.compile(
    r"Error getting [\w ]+ response body|Got invalid [\w ]+ response"
    r"|Error performing .* HTTP error: (request or response body error|invalid utf-8)"
)


class Entry(NamedTuple):
    """An object. Its `etag` is "" if the server gives none."""

    name: str
    size: int
    etag: str
    modified: float


class Client:
    """One bucket or server. Many threads may use it at once."""

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, options
        self._stores: dict[bool, Any] = {}
        self._opening = threading.Lock()
        self._uploads: dict[Url, Any] = {}

    def read(self, url: Url, span: tuple[int, int] | None, into: memoryview | None = None) -> Any:
        store, began = self._store(), time.monotonic()
        patience = settings.retry_seconds(self._options)
        while True:
            reply = None
            try:
                with self._explaining("read", url):
                    reply = store.get(url.key, options={"range": span} if span else {})
                    if span and reply.meta["size"] < span[1]:
                        raise PastEndError(f"Cannot read {url}: it is cut short. Upload it again.")
                    return reply.bytes() if into is None else _streamed(reply, into)
            except StorageError as error:
                # obstore resumes a reply that was cut only if it has an ETag.
                is_cut = reply is not None and type(error) is StorageError
                if not is_cut or time.monotonic() - began > patience:
                    raise
            time.sleep(patience / 200)

    def head(self, url: Url) -> Entry:
        store = self._store()
        with self._explaining("read", url):
            return _entry(store.head(url.key), url.parent)

    def list(self, url: Url) -> list[Entry]:
        store = self._store()
        with self._explaining("list", url):
            return sorted(_entry(meta, url) for meta in store.list(url.key or None).collect())

    def put(self, url: Url, data: bytes | Path, only_if_new: bool) -> None:
        store = self._store(uploads=True)
        with self._explaining("write", url):
            store.put(
                url.key,
                data,
                mode="create" if only_if_new else "overwrite",
                chunk_size=_part_bytes(data.stat().st_size if isinstance(data, Path) else 0),
                max_concurrency=_PARTS_AT_ONCE,
            )

    def begin_upload(self, url: Url, size: int) -> None:
        store = self._store(uploads=True)
        from obstore import open_writer

        self._uploads[url] = open_writer(
            store, url.key, buffer_size=_part_bytes(size), max_concurrency=_PARTS_AT_ONCE
        )

    def continue_upload(self, url: Url, data: bytes) -> None:
        with self._explaining("write", url):
            self._uploads[url].write(data)

    def end_upload(self, url: Url, is_whole: bool) -> None:
        upload = self._uploads.pop(url)
        if is_whole:
            with self._explaining("write", url):
                upload.close()

    def copy(self, url: Url, target: Url) -> None:
        store = self._store(uploads=True)
        with self._explaining("write", target):
            store.copy(url.key, target.key)

    def delete(self, url: Url) -> None:
        store = self._store()
        with self._explaining("delete", url):
            store.delete(url.key)

    def _store(self, uploads: bool = False) -> Any:
        with self._opening:
            if uploads not in self._stores:
                self._stores[uploads] = self._open(uploads)
            return self._stores[uploads]

    def _open(self, uploads: bool) -> Any:
        try:
            return settings.open_store(self._url, self._options, uploads=uploads)
        except StorageError:
            raise
        except ImportError as error:
            package = str(error.name).partition(".")[0]
            problem = (
                f"it needs {package}. Run `pip install {package}`, or install fastload with its "
                "extra [cloud]."
            )
        except Exception as error:
            cause = without_secrets(str(error), settings.secrets_of(self._url, self._options))
            problem = f"{cause}. Check storage_options and the service's variables."
        raise ValueError(f"Cannot open {self._url}: {problem}")

    @contextmanager
    def _explaining(self, verb: str, url: Url) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except BaseException as error:
            # A panic in Rust is no Exception, so it would end a thread that others wait for.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            ours = explained(
                error,
                verb,
                str(url),
                credentials=settings.CREDENTIALS[url.service],
                secrets=settings.secrets_of(url, self._options),
            )
            vars(ours)["is_spoiled_reply"] = _SPOILED.search(str(error)) is not None
            try:
                raise ours from None
            finally:  # Even hidden, the context would carry credentials to error trackers.
                ours.__context__ = None


def _part_bytes(size: int) -> int:
    return max(_PART_BYTES, size // _MOST_PARTS)


def _streamed(reply: Any, into: memoryview) -> memoryview:
    """New memory for each large reply would cost as much as all the rest of reading it."""
    size = 0
    for chunk in reply.stream(_CHUNK_BYTES):
        into[size : size + len(chunk)] = chunk
        size += len(chunk)
    return into[:size]


def _entry(meta: Mapping[str, Any], folder: Url) -> Entry:
    name = meta["path"][len(folder.key) :].lstrip("/")
    return Entry(name, meta["size"], meta["e_tag"] or "", meta["last_modified"].timestamp())
