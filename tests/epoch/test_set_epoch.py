"""Whatever `set_epoch` does to a sampler, and whenever it is called, a resume is exact."""

import multiprocessing
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, RandomSampler

from fastload import FastLoader

SIZE = 24


def shuffled(source):
    if isinstance(source, torch.Generator):
        return torch.randperm(SIZE, generator=source).tolist()
    if source is random or isinstance(source, random.Random):
        return source.sample(range(SIZE), SIZE)
    if hasattr(source, "permutation"):
        return source.permutation(SIZE).tolist()
    return shuffled(random.Random(int(getattr(source, "value", source))))


class Base:
    __slots__ = ()

    def __len__(self):
        return SIZE

    def __iter__(self):
        return iter(shuffled(self.epoch))

    def set_epoch(self, epoch):
        self.epoch = epoch


def kind(name, first, change):
    """Samplers that shuffle by one attribute. It starts as `first()`, or unset."""

    class Sampler(Base):
        def __init__(self):
            if first:
                setattr(self, name, first())

        def __iter__(self):
            value = getattr(self, name)
            return iter(value if isinstance(value, list) else shuffled(value))

        def set_epoch(self, epoch):
            value = change(getattr(self, name, None), epoch)
            if value is not None:
                setattr(self, name, value)

    return Sampler


def reseeds_global(seed, source):
    class Sampler(Base):
        def __iter__(self):
            return iter(shuffled(source))

        def set_epoch(self, epoch):
            seed(epoch)

    return Sampler


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def none():
    return None


class SeedsAndShuffles(Base):
    def __init__(self):
        self.generator, self.calls = torch.Generator(), 0

    def set_epoch(self, epoch):
        self.calls += 1
        self.order = shuffled(self.generator.manual_seed(epoch))

    def __iter__(self):
        return iter(self.order)


class Unset(Base):
    pass


class ClassDefault(Base):
    epoch = 0


class Slots(Base):
    __slots__ = ("epoch",)


class ReadOnly(Base):
    number = 0
    epoch = property(lambda self: self.number)

    def set_epoch(self, epoch):
        self.number = epoch


class EpochAndGenerator(Base):
    epoch = generator = None

    def set_epoch(self, epoch):
        self.epoch, self.generator = epoch, seeded(epoch)

    def __iter__(self):
        return iter(shuffled(self.generator))


class LazyGenerator(Base):
    def __init__(self):
        self.rng, self.seed = None, torch.initial_seed()

    def __iter__(self):
        if self.rng is None:
            self.rng = np.random.default_rng(self.seed)
        return iter(shuffled(self.rng))


class UnsetGenerator(Base):
    def __iter__(self):
        if not hasattr(self, "rng"):
            self.rng = random.Random(3)
        return iter(shuffled(self.rng))


class Grows(Base):
    epoch = 0

    def __len__(self):
        return SIZE - 4 * (3 - self.epoch)

    def __iter__(self):
        return iter(shuffled(self.epoch)[: len(self)])


class CountsToo(Base):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(shuffled(self.epoch))


def lightning_wrapper():
    module = pytest.importorskip("lightning.fabric.utilities.distributed")
    return module.DistributedSamplerWrapper(EpochAndGenerator(), 1, 0)


def timm_sampler():
    module = pytest.importorskip("timm.data.distributed_sampler")
    return module.RepeatAugSampler(range(SIZE), 1, 0)


def accelerate_sampler():
    return pytest.importorskip("accelerate.data_loader").SeedableRandomSampler(range(SIZE))


# A state holds all that these depend on.
SAVED = {
    "reseeds torch": kind("generator", torch.Generator, lambda old, n: old.manual_seed(n)),
    "reseeds numpy": kind("rng", np.random.RandomState, lambda old, n: old.seed(n)),
    "reseeds random": kind("rng", random.Random, lambda old, n: old.seed(n)),
    "replaces torch": kind("generator", torch.Generator, lambda _, n: seeded(n)),
    "makes torch": kind("generator", none, lambda _, n: seeded(n)),
    "makes numpy": kind("rng", None, lambda _, n: np.random.default_rng(n)),
    "makes legacy numpy": kind("rng", none, lambda _, n: np.random.RandomState(n)),
    "makes random": kind("rng", None, lambda _, n: random.Random(n)),
    "global torch": reseeds_global(torch.manual_seed, torch.default_generator),
    "global numpy": reseeds_global(np.random.seed, np.random),
    "global random": reseeds_global(random.seed, random),
    "seed": kind("seed", lambda: 100, lambda _, n: 100 + n),
    "seed none": kind("seed", none, lambda _, n: np.int64(n)),
    "epoch none": kind("epoch", none, lambda _, n: n),
    "epoch unset": Unset,
    "current_epoch": kind("current_epoch", int, lambda _, n: n),
    "numpy epoch": kind("epoch", int, lambda _, n: np.int64(n)),
    "float epoch": kind("epoch", int, lambda _, n: float(n)),
    "tensor epoch": kind("epoch", lambda: torch.tensor(0), lambda old, n: old.fill_(n)),
    "shared epoch": kind(
        "epoch", lambda: multiprocessing.Value("i"), lambda old, n: setattr(old, "value", n)
    ),
    **{each.__name__: each for each in (ClassDefault, Slots, ReadOnly, EpochAndGenerator)},
    **{each.__name__: each for each in (LazyGenerator, UnsetGenerator, Grows, CountsToo)},
    **{each.__name__: each for each in (lightning_wrapper, timm_sampler, accelerate_sampler)},
    "distributed": lambda: DistributedSampler(range(SIZE), 1, 0, seed=torch.initial_seed()),
}
SAMPLERS = SAVED | {
    "another attribute": kind("turn", int, lambda _, n: n),
    "a list": kind("order", none, lambda _, n: shuffled(n)),
    "SeedsAndShuffles": SeedsAndShuffles,
}


def build(make, seed=50, **options):
    for seed_globally in (torch.manual_seed, random.seed, np.random.seed):
        seed_globally(seed)
    return FastLoader(range(SIZE), 4, sampler=make(), **options)


def listed(batches):
    return [batch.tolist() for batch in batches]


def epoch_of(loader, epoch):
    loader.sampler.set_epoch(epoch)
    return listed(loader)


def saved_run(make, epoch, cut, **options):
    """A state from after `cut` batches of an epoch, the rest of that, and two more epochs."""
    loader = build(make, **options)
    for earlier in range(epoch):
        epoch_of(loader, earlier)
    loader.sampler.set_epoch(epoch)
    batches = iter(loader)
    for _ in range(len(loader) if cut == "last" else 99 if cut == "end" else cut):
        next(batches, None)
    state = loader.state_dict()
    return state, listed(batches), epoch_of(loader, epoch + 1), epoch_of(loader, epoch + 2)


def resume(loader, state, epoch, when):
    if when == "before load":
        loader.sampler.set_epoch(epoch)
    loader.load_state_dict(state)
    if when == "after load":
        loader.sampler.set_epoch(epoch)
    batches = iter(loader)
    if when == "after iter":
        loader.sampler.set_epoch(epoch)
    return listed(batches)


@pytest.mark.parametrize("when", ["before load", "after load", "after iter"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_set_epoch_gives_the_rest_of_the_saved_epoch_or_the_whole_of_the_next(name, when):
    make = SAMPLERS[name]
    for epoch in (0, 1):
        state, rest, second, third = saved_run(make, epoch, 2)
        loader = build(make, 51)
        assert resume(loader, state, epoch, when) == rest
        assert epoch_of(loader, epoch + 1) == second
        for cut in (2, "last", "end"):
            if (name, when, cut) == ("CountsToo", "after iter", 2):
                continue  # It has counted up to that epoch itself, so the call changes nothing.
            state, _, second, third = saved_run(make, epoch, cut)
            loader = build(make, 51)
            assert resume(loader, state, epoch + 1, when) == second
            assert epoch_of(loader, epoch + 2) == third


@pytest.mark.parametrize("name", SAVED)
def test_a_state_resumes_without_set_epoch_and_on_a_used_loader(name):
    for epoch in (0, 2):
        state, rest, second, _ = saved_run(SAVED[name], epoch, 1)
        loader = build(SAVED[name], 51)
        for _ in range(2):
            loader.load_state_dict(state)
            iter(loader)
            assert listed(loader) == rest
            assert epoch_of(loader, epoch + 1) == second


@pytest.mark.parametrize("when", ["after load", "after iter"])
@pytest.mark.parametrize("name", ["reseeds torch", "global numpy", "seed", "a list", "epoch none"])
def test_it_holds_with_workers_that_take_batches_early(name, when):
    options = {"num_workers": 1, "persistent_workers": True}
    state, rest, second, _ = saved_run(SAMPLERS[name], 1, 2, **options)
    assert resume(build(SAMPLERS[name], **options), state, 1, when) == rest
    assert resume(build(SAMPLERS[name], **options), state, 2, when) == second


def test_a_sampler_may_hold_anything():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    def make():
        sampler = ClassDefault()
        sampler.settings, sampler.graph = Settings(), torch.eye(3).to_sparse()
        return sampler

    state, rest, *_ = saved_run(make, 1, 2)
    assert resume(build(make), state, 1, "after load") == rest


def test_a_set_epoch_that_builds_on_the_last_order_is_refused_within_an_epoch():
    make = kind("order", lambda: list(range(SIZE)), lambda old, n: random.Random(n).shuffle(old))
    with pytest.raises(RuntimeError, match="Cannot resume"):
        resume(build(make), saved_run(make, 1, 2)[0], 1, "after load")


def test_a_refusal_for_want_of_set_epoch_keeps_the_state():
    make = SAMPLERS["another attribute"]
    state, rest, *_ = saved_run(make, 1, 2)
    loader = build(make)
    with pytest.raises(RuntimeError, match="call that after load_state_dict"):
        resume(loader, state, 1, "never")
    assert epoch_of(loader, 1) == rest


def test_another_loader_is_still_refused_and_left_as_it_was():
    loader = build(ClassDefault)
    with pytest.raises(ValueError, match=r"Slots.*ClassDefault"):
        loader.load_state_dict(saved_run(Slots, 2, 1)[0])
    assert loader.sampler.epoch == 0
    first = build(lambda: RandomSampler(range(SIZE), generator=seeded(0)))
    next(iter(first))
    with pytest.raises(ValueError, match="generators="):
        build(lambda: RandomSampler(range(SIZE))).load_state_dict(first.state_dict())
