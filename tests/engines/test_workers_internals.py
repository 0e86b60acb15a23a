"""What PyTorch's own tests, and frameworks, reach for inside a loader."""

import copy

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.datapipes.iter import IterableWrapper

from fastload import FastLoader
from support.toy_data import DrawingStream, Filled, assert_identical


@pytest.mark.parametrize("dataset", [Filled(20), DrawingStream(20)], ids=["map", "iterable"])
@pytest.mark.parametrize("batches_taken", [3, 100])
def test_workers_exit_cleanly_with_their_iterator(dataset, batches_taken):
    batches = iter(FastLoader(dataset, num_workers=2))
    workers = batches._workers
    for _ in range(batches_taken):
        next(batches, None)
    del batches
    assert [worker.exitcode for worker in workers] == [0, 0]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_longer_than_its_length_warns(workers):
    class Understated(IterableDataset):
        def __iter__(self):
            return iter(range(3))

        def __len__(self):
            return 2

    loader = FastLoader(Understated(), num_workers=workers)
    assert len(loader) == 2
    with pytest.warns(UserWarning, match="but 3 samples have been fetched"):
        list(loader)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_datapipes_shuffle_and_shard_alike(options):
    def epochs(kind):
        torch.manual_seed(0)
        loader = kind(IterableWrapper(range(20)).shuffle().sharding_filter(), 3, **options)
        return [list(loader), list(loader)]

    assert_identical(epochs(FastLoader), epochs(DataLoader))


@pytest.mark.filterwarnings("ignore:Got pickle error")  # Newer torches warn as well.
def test_a_worker_that_cannot_start_is_an_error():
    loader = FastLoader([lambda: 0], num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(Exception, match=r"pickle|local"):
        iter(loader)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_starts_persistent_workers_of_its_own(duplicate):
    loader = FastLoader(Filled(6), num_workers=1, persistent_workers=True)
    expected = list(loader)
    twin = duplicate(loader)
    assert_identical(list(twin), expected)
    assert twin._iterator._workers != loader._iterator._workers
