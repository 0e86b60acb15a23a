"""Looking at a sampler, in case its state is saved, changes nothing and never fails."""

import copy
import functools
import itertools
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from fastload import FastLoader

SIZE = 24


def order_from(seed):
    return np.random.default_rng(seed).permutation(SIZE).tolist()


class Seeded:
    def set_epoch(self, epoch):
        self.number = epoch

    def __len__(self):
        return SIZE

    def __iter__(self):
        return iter(order_from(self.seed + self.number))


class Lazy(Seeded):
    seed = functools.cached_property(lambda _: int(torch.randint(10**6, ())))


class Drawing(Seeded):
    seed = property(lambda _: int(torch.randint(10**6, ())))


class Counting(Seeded):
    seed = property(lambda self: next(self.counter))

    def __init__(self):
        self.counter = itertools.count()


class Forwarding:
    def __getattr__(self, name):
        return {}[name]

    def __iter__(self):
        return iter(range(SIZE))


class Huge(Seeded):
    def __init__(self):
        self.seed, self.orders = 0, 10**5000


class Locked(Seeded):
    def __init__(self):
        self.seed, self.lock = 3, threading.Lock()

    def __getstate__(self):
        return {"seed": self.seed}


class FromOne(Seeded):
    def set_epoch(self, epoch):
        self.epoch, self.order = epoch + 1, order_from(epoch)

    def __iter__(self):
        return iter(self.order)


class WithNumpyEpoch(Seeded):
    def set_epoch(self, epoch):
        self.epoch = np.int64(epoch)

    def __iter__(self):
        return iter(order_from(self.epoch.item()))


def epoch_of(loader, number=None):
    if number is not None and isinstance(loader.sampler, Seeded):
        loader.sampler.set_epoch(number)
    return torch.cat([batch for batch in loader]).tolist()  # noqa: C416 (list() asks for a length)


@pytest.mark.parametrize("kind", [Lazy, Drawing, Counting, Forwarding, Huge])
def test_the_order_is_dataloaders(kind):
    import fastload._pack.remote_reader  # noqa: F401 (from now on, a loader looks at its sampler)

    def epochs(loader_type, seed_when_built):
        torch.manual_seed(seed_when_built)
        loader = loader_type(range(SIZE), 4, sampler=kind())
        torch.manual_seed(0)
        return [epoch_of(loader, number) for number in range(2)]

    assert epochs(FastLoader, 1) == epochs(DataLoader, 2)


def test_a_copy_leaves_out_what_the_sampler_does():
    twin = copy.deepcopy(FastLoader(range(SIZE), 4, sampler=Locked()))
    assert epoch_of(twin, 1) == order_from(4)


def test_a_subclass_may_make_its_sampler_after_the_loader():
    class Late(FastLoader):
        _index_sampler = property(lambda self: vars(self)["own"])

        def __init__(self):
            super().__init__(range(SIZE))
            self.own = [[3, 1], [2]]

    assert epoch_of(Late()) == [3, 1, 2]


@pytest.mark.parametrize("kind", [FromOne, WithNumpyEpoch])
def test_set_epoch_before_the_load_gives_that_epoch(kind):
    saved, resumed = (FastLoader(range(SIZE), 4, sampler=kind()) for _ in range(2))
    epoch_of(saved, 2)
    resumed.sampler.set_epoch(3)
    resumed.load_state_dict(saved.state_dict())
    assert epoch_of(resumed) == order_from(3)
