"""Datasets for the engines that run Python. They live in a module so that spawn can find them."""

import random
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

# This many float32 values are too many to travel inside a message.
LARGE = 20_000


def drawn(index, length):
    """A sample that shows its index, its worker and the state of all three generators."""
    info = get_worker_info()
    return {
        "index": index,
        "worker": -1 if info is None else info.id,
        "values": torch.rand(length) + index,
        "others": (random.random(), np.random.rand(2)),
    }


class Drawing(Dataset):
    def __init__(self, count, length=LARGE):
        self.count, self.length = count, length

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return drawn(index, self.length)


class DrawingInBulk(Drawing):
    def __getitems__(self, indices):
        return [drawn(-index, self.length) for index in indices]


class DrawingStream(IterableDataset):
    """Each worker's stream is shorter than the last one's."""

    def __init__(self, count, length=LARGE):
        self.count, self.length = count, length

    def __iter__(self):
        info = get_worker_info()
        for index in range(self.count // (1 + (info.id if info else 0))):
            yield drawn(index, self.length)


class FirstWaits(Dataset):
    """Sample i is i. Sample 0 takes until `released` is set, or a minute."""

    def __init__(self, count):
        self.count, self.released = count, torch.zeros(1).share_memory_()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        deadline = time.monotonic() + 60
        while index == 0 and not self.released and time.monotonic() < deadline:
            time.sleep(0.01)
        return index


class Filled(Dataset):
    """Sample i is all i. It fails at the indices in `bad`, and sleeps at those in `slow`."""

    def __init__(self, count, length=LARGE, bad=(), slow=None):
        self.count, self.length, self.bad, self.slow = count, length, bad, slow or {}

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.slow.get(index, 0))
        if index in self.bad:
            raise KeyError(f"no sample {index}")
        return torch.full((self.length,), float(index)), index


def reseed(worker):
    torch.manual_seed(get_worker_info().seed + 7)


def unchanged(batch):
    return batch


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def assert_identical(ours, theirs):
    """The same types and values, all the way down."""
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(ours, theirs)
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, dict):
        assert_identical(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_identical(our_item, their_item)
    else:
        assert ours == theirs
