"""The cache's ring, table and leases."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastload._platform import files
from fastload._storage import cache as module
from fastload._storage import leases
from fastload._storage.cache import Cache
from fastload._storage.cache_settings import LEAST_BYTES, cache_bytes
from fastload._storage.ranges import RANGE, Ranges, spans_of
from support.remote_packs import folder_bytes


def put(cache, key, data):
    with cache.locked():
        extent, positions = cache.extent(), cache.reserve(np.array([len(data)]))
    if positions is not None:
        cache.write(extent, int(positions[0]), memoryview(data))
        cache.record(extent, np.array([key]), positions)
    return positions


PUTS = st.tuples(st.integers(1, 30), st.integers(1, 90_000))
RESIZES = st.integers(LEAST_BYTES, 3 * LEAST_BYTES)


@settings(max_examples=40)
@given(st.lists(PUTS | PUTS | RESIZES, max_size=40))
def test_it_gives_what_was_put_or_nothing_and_keeps_to_its_size(tmp_path_factory, steps):
    folder, stored = tmp_path_factory.mktemp("cache"), {}
    cache, other = Cache(folder, size := LEAST_BYTES), Cache(folder, None)
    for number, step in enumerate(steps):
        if isinstance(step, int):
            cache.resize(size := step)
            continue
        key, length = 1 + 128 * step[0], step[1]  # Many share a bucket.
        stored[key] = bytes([number]) * length
        put(cache, key, stored[key])
        extent, positions, _ = other.find(np.array(list(stored)))
        assert positions[list(stored).index(key)] >= 0
        assert folder_bytes(folder) <= 1.1 * size
        for (key, data), position in zip(stored.items(), positions.tolist(), strict=True):
            if position >= 0:
                assert other.entry(extent, key) == position
                # A resize may cut the end off a range, which its checksum then shows.
                has_resized = any(isinstance(each, int) for each in steps[:number])
                found = other.read(extent, position, 1 if has_resized else len(data))
                assert found == data[: 1 if has_resized else None]


def test_a_lease_keeps_data_until_it_ends_or_lapses(tmp_path, monkeypatch):
    cache, block = Cache(tmp_path, LEAST_BYTES), bytes(100_000)
    token = cache.leases.take(keeps=int(put(cache, 1, block)[0]))
    assert put(cache, 2, block) is not None
    assert put(cache, 3, block) is None
    cache.leases.end(token)
    cache.leases.take(keeps=int(put(cache, 3, block)[0]))
    assert put(cache, 4, block) is not None
    assert put(cache, 5, block) is None
    monkeypatch.setattr(leases, "_SECONDS", 0.0)
    assert put(cache, 5, block) is not None


def test_a_claim_lasts_as_long_as_its_lease(tmp_path):
    cache, keys = Cache(tmp_path, LEAST_BYTES), np.array([7, 8])
    extent = cache.extent()
    token = cache.leases.take()
    cache.record(extent, keys[:1], np.array([token]))
    assert cache.find(keys).is_coming.tolist() == [True, False]
    cache.leases.end(token)
    assert cache.find(keys).is_coming.tolist() == [False, False]


def test_a_frozen_holder_of_the_lock_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LOCK_SECONDS", 0.05)
    cache = Cache(tmp_path, LEAST_BYTES)
    with files.open_file(tmp_path / module.TABLE_FILE, "r+b") as frozen:
        files.lock(frozen.fileno())
        put(cache, 1, b"data")
    assert cache.find(np.array([1])).positions.tolist() == [0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 60)), min_size=1), st.integers(1, 9999))
def test_requests_cover_their_ranges_and_little_else(places, most_bytes):
    rows = np.array([(1, file, 1100 * n, 1000, 0) for file, n in places], RANGE)
    spans = spans_of(Ranges([], rows, None, 0.1), np.arange(len(rows)), most_bytes)
    assert sorted(np.concatenate([span.members for span in spans])) == list(range(len(rows)))
    assert sum(span.end - span.start for span in spans) <= 1120 * len(rows)
    for span in spans:
        own = rows[span.members]
        assert set(own["file"]) == {span.file}
        assert (span.start, span.end) == (own["offset"].min(), own["offset"].max() + 1000)
        assert span.end - span.start <= most_bytes + 1000


@pytest.mark.parametrize(
    ("given", "size"),
    [(1e9, 10**9), (np.int64(1 << 20), 1 << 20), ("1.5 GB", 15 * 10**8), ("2MiB", 2 << 20)],
)
def test_sizes(given, size):
    assert cache_bytes(given) == size
