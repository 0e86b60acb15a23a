"""Read one split of a pack in object storage, through the cache."""

import os
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.remote_batch import BatchDelivery, Ranged, in_use
from fastload._pack.remote_column import RemoteColumn
from fastload._pack.remote_files import UPLOAD_AGAIN, find_remote_pack, key_of, read_cached
from fastload._pack.remote_recovery import Recovery, Wanted
from fastload._pack.split import BaseReader, choose_splits, only_split
from fastload._platform.per_process import PerProcess
from fastload._storage.cache_settings import cache_bytes, cache_folder
from fastload._storage.errors import as_fetch_error
from fastload._storage.fetch_ahead import FetchAhead, Schedule, Trail
from fastload._storage.ranges import RANGE, Ranges, first_key, is_sound
from fastload._storage.records import NO_FILE, FilesAndMemory, Records
from fastload._storage.remote import Remote
from fastload._storage.store import Store

Samples = NDArray[np.int64]

# After this many samples have been fetched one at a time, each brings its neighbours along.
_LONE_FETCHES, _NEIGHBOURS_BYTES = 16, 1 << 20

_fetching_ahead = PerProcess(weakref.WeakKeyDictionary[object, dict[int, FetchAhead]])


def open_remote_split(
    url: str,
    split: str | None,
    cache_dir: str | os.PathLike[str] | None,
    cache_size: object,
    storage_options: Mapping[str, Any] | None,
) -> "RemoteReader":
    """Open the split that the URL, the name or both ask for."""
    root = Store(url, storage_options)
    folder, size = cache_folder(cache_dir), cache_bytes(cache_size)
    pack, manifest, in_path = find_remote_pack(root)
    chosen = only_split(pack, manifest, choose_splits(root, pack, manifest, in_path, split))
    return RemoteReader(Remote(pack, folder, size), manifest.classes, chosen)


class RemoteReader(BaseReader[RemoteColumn]):
    """A sample is read from the `BatchDelivery` that is in use, or else fetched on the spot."""

    pack: Store
    is_remote = True

    def __init__(
        self, remote: Remote, classes: list[str], split: fmt.Split, trail: Trail | None = None
    ) -> None:
        self.remote = remote
        # There is one once a BlockShuffleSampler has been made for it.
        self._trail = trail
        super().__init__(remote.store, classes, split)
        files = [key_of(split.name, shard.name, fmt.SHARD_FILE) for shard in split.shards]
        keys = [first_key(shard.id) for shard in split.shards]
        self._records = Ranged(files, self.rows, keys, sum(each.bytes for each in split.shards))
        self._recovery = Recovery(remote, split)
        self._damage: dict[tuple[Ranged, int], str] = {}
        self._lone_fetches, self._has_warned = 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteReader, (self.remote, self.classes, self.split, self._trail)

    def request(
        self, samples: Samples, columns: Iterable[object], *, for_core: bool
    ) -> BatchDelivery:
        """Start on a batch. Only the core can read its records from the cache's file."""
        delivery = self._deliver(self._kinds(columns), samples, in_file=len(samples) * for_core)
        with as_fetch_error(), self.remote.cache_errors():
            self._follow(samples)
        misses = int(np.count_nonzero(delivery.missed < len(samples)))
        self.remote.count(cache_hits=len(samples) - misses, cache_misses=misses)
        return delivery

    def prepare_for_sampler(self, rank: int) -> None:
        """Call it before any worker is started, and so before `expect`."""
        if self._trail is None or self._trail.made_in != os.getpid():
            self._trail = Trail(rank)

    def expect(
        self,
        owner: object,
        samples: Samples,
        window_ends: Samples,
        ranks: int,
        columns: Iterable[object],
    ) -> None:
        """Fetch these ahead once their loading begins, until `owner` goes or expects others."""
        if self._trail is None:
            return
        kinds = self._kinds(columns)
        size = sum(kind.size for kind in kinds)
        ranges_of = partial(self._ranges, kinds)
        schedule = Schedule(samples, window_ends, ranks, ranges_of, size, size / len(self.rows))
        threads = _fetching_ahead().setdefault(owner, {})
        if former := threads.get(id(self)):
            former.cancel()
        with as_fetch_error(), self.remote.cache_errors():
            threads[id(self)] = thread = FetchAhead(self.remote, self._trail, schedule, owner)
        thread.start()

    def warn_if_too_large(self) -> None:
        """For a loader that jumps about the whole split. It warns once."""
        if not self._has_warned and not self._fits():
            self._has_warned = True
            warnings.warn(
                f"The cache in {self.remote.folder} holds {self._capacity() / 1e6:,.1f} MB, and "
                f"{self.pack / self.split.name} has {self._records.size / 1e6:,.1f} MB, so a full "
                "shuffle makes a request for most samples in every epoch. Use "
                "sampler=fastload.BlockShuffleSampler(dataset), or a larger cache_size.",
                stacklevel=2,
            )

    def locate(self, samples: Samples) -> Records:
        delivery = next(
            (each for each in in_use.get() if each.is_for(self._records, samples)), None
        )
        delivery = delivery or self._fetch_now(self._records, samples)
        rows = self._core_rows(self.rows.take(samples))
        rows["file"], rows["offset"] = 0, delivery.offsets[: len(rows)]
        files = FilesAndMemory([os.fsencode(self.remote.cache().ring_path)])
        files.memory = held = {row: d for row, d in delivery.held.items() if row < len(rows)}
        rows["file"][list(held)] = NO_FILE
        rows["offset"][list(held)] = [np.frombuffer(d, np.uint8).ctypes.data for d in held.values()]
        # There is no such file, so the core refuses these, and `read` then says why.
        rows["file"][[row for row in delivery.damaged if row < len(rows)]] = len(files)
        return Records(files, rows)

    def read(self, sample: int) -> bytes:
        return self.read_one(self._records, int(sample))

    def read_some(self, samples: Samples) -> Iterator[bytes]:
        delivery = self._fetch_now(self._records, samples)
        return (bytes(data) for _, data in sorted(delivery.held.items()))

    def read_one(self, kind: Ranged, sample: int) -> bytes:
        """A record or a value, checked."""
        for delivery in in_use.get():
            if (data := delivery.take(kind, sample)) is not None:
                return data
        with as_fetch_error(), self.remote.cache_errors():
            data = self._read_cached(kind, sample)
            if kind is self._records:
                self.remote.count(**{"cache_misses" if data is None else "cache_hits": 1})
                self._follow(np.array([sample]))
            if data is None:
                data = self._fetch_now(kind, self._with_neighbours(kind, sample)).take(kind, sample)
        assert data is not None
        return data

    def _read_joined(self, name: str, files: list[tuple[str, fmt.FileCheck]]) -> NDArray[np.uint8]:
        pieces = [
            read_cached(self.remote, self.split, key_of(folder, name), check.bytes, check.checksum)
            for folder, check in files
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _open_column(self, number: int) -> RemoteColumn:
        return RemoteColumn(self, number)

    def _kinds(self, columns: Iterable[object]) -> list[Ranged]:
        remote = (each for each in columns if isinstance(each, RemoteColumn))
        return [self._records, *(each.ranged for each in remote if each.held is None)]

    def _capacity(self) -> int:
        with as_fetch_error(), self.remote.cache_errors():
            return self.remote.cache().extent().capacity

    def _fits(self) -> bool:
        return self._records.size <= self._capacity()

    def _follow(self, samples: Samples) -> None:
        if self._trail is not None:
            self._trail.extend(self.remote.cache(), samples.tolist())

    def _read_cached(self, kind: Ranged, sample: int) -> bytes | None:
        cache, (shard, record) = self.remote.cache(), self.rows.item(sample)[3:5]
        extent, (length, checksum) = cache.extent(), kind.rows.item(sample)[1:3]
        position = cache.entry(extent, kind.first_keys.item(shard) + record)
        if max(extent.tail, 0) <= position < extent.head and length <= extent.capacity:
            data = cache.read(extent, position, length)
            return data if is_sound(data, length, checksum) else None
        return None

    def _deliver(self, kinds: list[Ranged], samples: Samples, **options: Any) -> BatchDelivery:
        with as_fetch_error():
            ranges = self._ranges(kinds, samples)
            return BatchDelivery(kinds, samples, self.remote, ranges, **options)

    def _fetch_now(self, kind: Ranged, samples: Samples) -> BatchDelivery:
        began = time.perf_counter()
        with as_fetch_error():
            delivery = self._deliver([kind], samples)
            delivery.finish()
        if len(delivery.missed):
            self.remote.count(network_wait=time.perf_counter() - began)
        return delivery

    def _with_neighbours(self, kind: Ranged, sample: int) -> Samples:
        """A loader that asks for one sample at a time would wait a round trip for each."""
        self._lone_fetches += 1
        if self._lone_fetches <= _LONE_FETCHES or self._trail is not None:
            return np.array([sample])
        if not self._fits():
            self.warn_if_too_large()
            return np.array([sample])
        count = max(1, _NEIGHBOURS_BYTES * len(self.rows) // max(kind.size, 1))
        slot = self._first_records[self.rows["shard"][sample]] + self.rows["record"][sample]
        neighbours = self._in_disk_order[slot - slot % count :][:count]
        return np.append(sample, neighbours[neighbours != sample])

    @cached_property
    def _in_disk_order(self) -> NDArray[np.intp]:
        return np.argsort(self.disk_slots())

    def _ranges(self, kinds: list[Ranged], samples: Samples) -> Ranges:
        """The samples' ranges of the first kind, then those of the second, and so on."""
        found, files = self.rows.take(samples), list[str]()
        rows = np.empty((len(kinds), len(samples)), RANGE)
        for kind, own in zip(kinds, rows, strict=True):
            is_record = kind is self._records
            stored = found if is_record else kind.rows.take(samples)
            own["key"] = kind.first_keys[found["shard"]] + found["record"]
            own["file"] = len(files) + (found["shard"] if is_record else self.parts_of(samples))
            own["offset"] = self._offsets_of(found) if is_record else stored["offset"]
            own["length"], own["checksum"] = stored["length"], stored["checksum"]
            files += kind.files
        flat = rows.ravel()

        def recover(row: int) -> bytes:
            _, file, *place = flat.item(row)
            kind, sample = kinds[row // len(samples)], int(samples[row % len(samples)])
            return self._recover(kind, sample, files[file], *place)

        return Ranges(files, flat, recover, self._padding)

    @cached_property
    def _padding(self) -> float:
        return self._records.size / max(1, int(self.rows["length"].sum(dtype=np.int64))) - 1

    def _recover(self, kind: Ranged, sample: int, file: str, *place: int) -> bytes:
        if (kind, sample) not in self._damage:
            number, record = self.rows.item(sample)[3:5]
            shard = self.split.shards[number] if kind is self._records else None
            offset, length, checksum = place
            wanted = Wanted(file, offset, length, checksum, shard, record)
            data = self._recovery.read(wanted, partial(self._note_offsets, number))
            if data is not None:
                return data
            what = self.where(sample) if shard else f"{self.describe(sample)} in {self.pack / file}"
            self._damage[kind, sample] = (
                f"Cannot read {what}: the checksum does not match. {UPLOAD_AGAIN}"
            )
        raise fmt.DamagedPackError(self._damage[kind, sample])
