"""A folder in object storage, together with the cache through which it is read."""

import errno
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fastload._platform.per_process import PerProcess
from fastload._storage.cache import Cache
from fastload._storage.errors import StorageError
from fastload._storage.store import Store

_open_caches = PerProcess(weakref.WeakValueDictionary[tuple[Path, object], Cache])
_this_thread = PerProcess(threading.local)


class Traffic:
    """Totals for `stats()`, which any thread may add to."""

    def __init__(self) -> None:
        self._totals, self._lock = Counter[str](), threading.Lock()

    def add(self, **amounts: float) -> None:
        with self._lock:
            self._totals.update(amounts)

    def take(self) -> Counter[str]:
        with self._lock:
            totals, self._totals = self._totals, Counter()
        return totals


class Remote:
    """It may be pickled and forked. Each process opens the cache, and counts, for itself."""

    def __init__(self, store: Store, folder: Path, size: int | None) -> None:
        self.store, self.folder = store, folder
        self.cache = PerProcess(partial(_cache_in, folder, size))
        self.traffic = PerProcess(Traffic)
        with self.cache_errors():
            if size is not None:
                self.cache().resize(size)
            self.cache().extent()

    def read_range(
        self, name: str, start: int, end: int, spare: memoryview | None = None
    ) -> memoryview:
        """From the server, and not from the cache."""
        data = self.store.read_range(name, start, end, spare)
        self.traffic().add(bytes_fetched=len(data))
        return data

    def count(self, **amounts: float) -> None:
        """Add to the totals, and have `take_traffic` on this thread include them."""
        self.traffic().add(**amounts)
        vars(_this_thread()).setdefault("used", set()).add(self.traffic())

    @contextmanager
    def cache_errors(self) -> Iterator[None]:
        """Explain the errors of the cache's disk."""
        try:
            yield
        except OSError as error:
            if error.errno is None:  # One of ours, which is explained already.
                raise
            problem = f"{error.strerror}. Choose a cache_dir that you can write to"
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                problem = (
                    f"its disk is full ({error.strerror}). Free some space there, lower "
                    "cache_size, or choose another cache_dir"
                )
            raise StorageError(f"Cannot cache {self.store} in {self.folder}: {problem}.") from None


def take_traffic() -> Counter[str]:
    """The new totals of every `Remote` that this thread has read from since the last call."""
    totals = Counter[str]()
    for traffic in vars(_this_thread()).pop("used", ()):
        totals.update(traffic.take())
    return totals


def forget_use() -> None:
    """Keep what this thread has read so far out of the next `take_traffic`."""
    vars(_this_thread()).pop("used", None)


def _cache_in(folder: Path, size: int | None) -> Cache:
    """Datasets share a handle, unless the files have been removed since it was opened."""
    caches = _open_caches()
    cache = caches.get((folder, size))
    if cache is None or cache.is_removed():
        caches[folder, size] = cache = Cache(folder, size)
    return cache
