"""Every engine reads a pack from a bucket as it reads the local one."""

import signal
import threading

import pytest
import torch

from fastload import BlockShuffleSampler, PackedDataset
from fastload._storage.errors import FetchError
from support.pictures import assert_same_batches
from support.remote_packs import RANDOM_CROP

SHARDS = "data.mdb"
# By how many requests come before them.
FAULTS = {0: "corrupt", 2: 503, 4: "cut"}


def loader_of(engine, root, storage_options=None, **options):
    torch.manual_seed(1)
    dataset = PackedDataset(root, RANDOM_CROP, storage_options=storage_options)
    sampler = BlockShuffleSampler(dataset, block_size=4, window=16)
    return engine(dataset, 8, sampler=sampler, **options)


def test_the_batches_are_the_local_packs_despite_faults(engine, bucket, small_twins):
    faults = [bucket.proxy.fail(kind, SHARDS, times=2, after=n) for n, kind in FAULTS.items()]
    expected = list(loader_of(engine, small_twins.path))
    loader = loader_of(engine, small_twins.url, on_error="skip")
    assert_same_batches(loader, expected)
    assert all(fault.hits for fault in faults)
    stats = loader.stats()
    assert stats.skipped == 0
    assert stats.cache_hits + stats.cache_misses == 48
    assert stats.cache_misses >= 8
    assert 0.5 * bucket.proxy.sent(SHARDS) < stats.bytes_fetched <= bucket.proxy.sent()


def test_a_lasting_fault_is_raised_and_never_skipped(engine, bucket, small_twins):
    loader = loader_of(
        engine, small_twins.url, {"retry_config": {"max_retries": 1}}, on_error="skip"
    )
    bucket.proxy.fail(503, "shard-00001")
    with pytest.raises(FetchError, match=f"{small_twins.url}/shard-00001.*503.*Check the network"):
        list(loader)
    assert loader.stats().skipped == 0


def test_a_timeout_or_ctrl_c_in_a_wait_for_the_network_loses_no_batch(
    engine, bucket, small_twins, default_sigint
):
    expected = list(loader_of(engine, small_twins.path))
    loader = loader_of(engine, small_twins.url, timeout=0.2 if engine.workers else 0)
    gate = bucket.proxy.hold(SHARDS)
    batches = iter(loader)
    if engine.workers:
        with pytest.raises(RuntimeError, match="timed out"):
            next(batches)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        while True:
            with pytest.raises(RuntimeError, match="timed out"):
                next(batches)
    gate.set()
    found = []
    while len(found) < len(expected):
        try:
            found.append(next(batches))
        except RuntimeError as error:
            assert "timed out" in str(error)
    assert [labels.tolist() for _, labels in found] == [labels.tolist() for _, labels in expected]
