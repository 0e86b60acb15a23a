"""A resumed loader gives what the unbroken one would have."""

import io
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import (
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
)
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.pictures import assert_same_batches

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

AUGMENT = v1.Compose([v1.RandomResizedCrop(8), v1.RandomHorizontalFlip(), v1.ToTensor()])
FIXTURE = Path(__file__).parents[1] / "fixtures" / "state_version_1.json"


class Shuffles:
    """Draws when started, and has no length."""

    def __init__(self, shuffle):
        self.shuffle = shuffle

    def __iter__(self):
        order = list(range(30))
        self.shuffle(order)
        return iter(order)


class OwnGenerator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        return (int(self.rng.integers(30)) for _ in range(30))


class CountsItsEpochs:
    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        yield from random.Random(self.epoch).sample(range(30), 30)
        self.epoch += 1


class Draws:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return torch.rand(())


def generator(seed):
    return torch.Generator().manual_seed(seed)


ORDERS = {
    "plain": lambda seed: {},
    "shuffle": lambda seed: {"shuffle": True},
    "generator": lambda seed: {"shuffle": True, "generator": generator(seed)},
    "lazy": lambda seed: {"sampler": RandomSampler(range(30), True, 70, generator(seed))},
    "weighted": lambda seed: {"sampler": WeightedRandomSampler(range(1, 31), 20)},
    "distributed": lambda seed: {"sampler": DistributedSampler(range(30), 2, 1, seed=seed)},
    "random": lambda seed: {"sampler": Shuffles(random.shuffle)},
    "numpy": lambda seed: {"sampler": Shuffles(np.random.shuffle)},
    "own": lambda seed: {"sampler": OwnGenerator(seed)},
    "counting": lambda seed: {"sampler": CountsItsEpochs()},
}


def build(dataset, order, seed, workers=0, persistent=False):
    for seed_globally in (torch.manual_seed, random.seed, np.random.seed):
        seed_globally(seed)
    options = {"num_workers": workers, "persistent_workers": persistent}
    return FastLoader(dataset, 7, **ORDERS[order](seed), **options)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    assert file.tell() < 64_000
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def train(loader, first_epoch=0):
    """The batches, and each place at which to save: (state, epoch to go on in, batches done)."""
    batches, saves = [], [(loader.state_dict(), first_epoch, 0)]
    for epoch in range(first_epoch, 3):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            batches.append(batch)
            torch.rand(3)  # As dropout would.
            saves.append((loader.state_dict(), epoch, len(batches)))
        saves[-1] = (saves[-1][0], epoch + 1, len(batches))
        saves.append((loader.state_dict(), epoch + 1, len(batches)))
    return batches, saves[:-2]


def check_resuming_twice(dataset, order, workers, cuts):
    expected, saves = train(build(dataset, order, 0, *workers[0]))
    for seed, cut in enumerate(cuts, 1):
        state, epoch, done = saves[cut % len(saves)]
        loader, expected = build(dataset, order, seed, *workers[seed]), expected[done:]
        loader.load_state_dict(through_a_file(state))
        batches, saves = train(loader, epoch)
        assert_same_batches(batches, expected)


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=12)
@given(
    workers=st.tuples(*[st.sampled_from([(0, False), (1, False), (3, False), (2, True)])] * 3),
    cuts=st.tuples(st.integers(0, 20), st.integers(0, 20)),
)
def test_the_native_engine_resumes_byte_for_byte(photo_folder, order, workers, cuts):
    check_resuming_twice(ImageFolder(photo_folder, AUGMENT), order, workers, cuts)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("cut", range(8))
def test_the_inline_engine_resumes_its_order(order, cut):
    check_resuming_twice(range(30), order, [(0,)] * 3, (cut, 2))


@pytest.mark.parametrize(
    ("order", "workers", "cuts"),
    [
        ("shuffle", [(2, True), (1, True), (0, False)], (6, 2)),
        ("generator", [(0, False), (2, False), (1, True)], (5, 3)),
        ("random", [(1, False), (0, False), (2, True)], (2, 0)),
    ],
)
def test_the_workers_engine_resumes_its_order(order, workers, cuts):
    check_resuming_twice(range(30), order, workers, cuts)


def state_after(loader, count):
    list(itertools.islice(loader, count))
    return loader.state_dict()


def test_skipping_loads_nothing():
    class Logged(list):
        def __getitem__(self, index):
            loaded.append(index)
            return index

    loaded, loader = [], FastLoader(Logged(range(9)), 2)
    loader.load_state_dict(state_after(FastLoader(range(9), 2), 3))
    assert torch.cat(list(loader)).tolist() == loaded == [6, 7, 8]


def test_draws_between_iter_and_the_first_batch_and_an_unused_iter():
    loader = build(range(30), "shuffle", 0)
    batches = iter(loader)
    torch.rand(1)
    next(batches)
    state, expected = loader.state_dict(), [*batches, *loader]
    loader.load_state_dict(state)
    iter(loader)
    assert loader.state_dict() == state
    assert_same_batches([*loader, *loader], expected)


def test_a_peek_during_an_epoch_does_not_displace_it(photo_folder):
    unbroken, loader = (build(ImageFolder(photo_folder, AUGMENT), "shuffle", n) for n in range(2))
    batches = iter(unbroken)
    next(batches), next(iter(unbroken)), next(batches)
    state, expected = unbroken.state_dict(), [*batches, *unbroken]
    loader.load_state_dict(state)
    assert_same_batches([*loader, *loader], expected)


def test_a_random_target_transform_resumes_too(photo_folder):
    def noisy(label):
        return label + random.random() + np.random.rand() + torch.rand(()).item()

    dataset = ImageFolder(photo_folder, AUGMENT, noisy)
    check_resuming_twice(dataset, "shuffle", [(3,), (0,), (1,)], (2, 5))
    loader = FastLoader(dataset, 7)
    assert len(torch.cat([labels for _ in range(2) for _, labels in loader]).unique()) == 60


def test_workers_that_no_longer_persist_draw_anew_each_epoch():
    loader = FastLoader(Draws(), num_workers=1)
    first = FastLoader(Draws(), num_workers=1, persistent_workers=True)
    draws = list(first)
    loader.load_state_dict(first.state_dict())
    draws += [*loader, *loader, *loader]
    assert len(torch.cat(draws).unique()) == 4


def test_a_later_set_epoch_leaves_the_saved_epoch_even_after_iter():
    unbroken, loader = (build(range(30), "distributed", 0, 1) for _ in range(2))
    loader.load_state_dict(state_after(unbroken, 1))
    batches = iter(loader)
    for each in (unbroken, loader):
        each.sampler.set_epoch(1)
    assert_same_batches(batches, unbroken)


def test_a_state_of_another_loader_is_refused_with_both_values(photo_folder):
    dataset = ImageFolder(photo_folder, AUGMENT)
    state = state_after(FastLoader(Subset(dataset, range(20)), 4), 1)
    for other, message in [
        (FastLoader(dataset, 4), "length=20.*length=30"),
        (FastLoader(Subset(dataset, range(20)), 5), "batch_size=4.*batch_size=5"),
        (FastLoader(Subset(dataset, range(1, 21)), 4), "fingerprint=.*fingerprint="),
        (FastLoader(Subset(dataset, range(20)), 4, True), "SequentialSampler.*RandomSampler"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"version": None}, "not a loader's"),
        ({"replay": "AA"}, "dama"),
    ],
)
def test_an_unreadable_state_is_refused(change, message):
    loader = FastLoader(range(4))
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_replay_that_differs_is_refused_and_disturbs_no_generator():
    loader = FastLoader(range(30), 7, sampler=Shuffles(random.SystemRandom().shuffle))
    loader.load_state_dict(state_after(loader, 2))
    before = torch.manual_seed(5).get_state()
    with pytest.raises(RuntimeError, match="Cannot resume"):
        iter(loader)
    assert torch.equal(torch.get_rng_state(), before)


def test_another_ranks_state_does_not_make_the_ranks_see_the_same_samples(monkeypatch):
    first = build(range(30), "weighted", 0)
    batches = iter(first)
    next(batches)
    state, rest = first.state_dict(), torch.cat(list(batches))
    monkeypatch.setenv("RANK", "1")
    second = build(range(30), "weighted", 1)
    second.load_state_dict(state)
    with pytest.warns(UserWarning, match="rank 0's"):
        own = torch.cat(list(second))
    assert len(own) == len(rest)
    assert not torch.equal(own, rest)


def test_the_number_of_ranks_may_change_between_epochs():
    first, second = (
        FastLoader(range(30), 5, sampler=DistributedSampler(range(30), ranks, 0))
        for ranks in (2, 3)
    )
    with pytest.raises(ValueError, match=r"per_epoch=3.*per_epoch=2"):
        second.load_state_dict(state_after(first, 1))
    second.load_state_dict(state_after(first, 3))
    assert len(list(second)) == 2


def test_a_stream_saves_and_says_that_it_starts_again():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(5))

    loader = FastLoader(Stream(), 2)
    state = through_a_file(state_after(loader, 1))
    with pytest.warns(UserWarning, match="beginning"):
        loader.load_state_dict(state)
    assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3, 4]


def test_a_state_of_version_1_still_resumes(photo_folder):
    for order, saved in json.loads(FIXTURE.read_text()).items():
        loader = build(ImageFolder(photo_folder, AUGMENT), order, 1)
        loader.load_state_dict(saved["state"])
        assert [labels.tolist() for _ in range(2) for _, labels in loader] == saved["labels"]
