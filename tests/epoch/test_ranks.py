"""Every rank loads rank 0's state. The ranks run one after another, told apart by `RANK`."""

import os
import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader

SIZE = 24
CUTS = ["before iter", 0, 1, 3, "end"]


class Noise:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index, torch.tensor([torch.rand(()), random.random(), np.random.rand()])


class Sharded:
    """Shuffles by its epoch, and then takes this rank's share."""

    def __init__(self):
        self.rank, self.epoch = int(os.environ["RANK"]), 0

    def __len__(self):
        return SIZE // 2

    def __iter__(self):
        return iter(self.order()[self.rank :: 2])

    def order(self):
        return random.Random(self.epoch).sample(range(SIZE), SIZE)

    def set_epoch(self, epoch):
        self.epoch = epoch


class FromTorch(Sharded):
    def order(self):
        return torch.randperm(SIZE).tolist()


class FromNumpy(Sharded):
    def order(self):
        return np.random.permutation(SIZE).tolist()


class FromSharedGenerator(Sharded):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(7)

    def order(self):
        return self.rng.permutation(SIZE).tolist()


class OwnSeed(Sharded):
    def __init__(self):
        super().__init__()
        self.seed = 10 + self.rank

    def __iter__(self):
        share = range(self.rank, SIZE, 2)
        return iter(random.Random(self.seed * 9 + self.epoch).sample(share, len(share)))


class ShufflesItsShare(Sharded):
    def __iter__(self):
        return iter(np.random.permutation(range(self.rank, SIZE, 2)).tolist())


def distributed():
    return DistributedSampler(range(SIZE), 2, int(os.environ["RANK"]))


@pytest.fixture
def build(monkeypatch):
    def build(rank, seed, sampler, dataset=None, *, generator=False, **options):
        monkeypatch.setenv("RANK", str(rank))
        for seed_globally in (torch.manual_seed, random.seed, np.random.seed):
            seed_globally(seed)
        own = torch.Generator().manual_seed(seed) if generator else None
        return FastLoader(dataset or Noise(), 4, sampler=sampler(), generator=own, **options)

    return build


def run(loader, first_epoch):
    """Each epoch's indices and draws, and then the training loop's own draws."""
    orders, draws = [], []
    for epoch in range(first_epoch, 3):
        loader.sampler.set_epoch(epoch)
        indices, noise = zip(*loader, strict=True)
        orders.append(torch.cat(indices).tolist())
        draws += torch.cat(noise).flatten().tolist()
    return orders, [*draws, *Noise()[0][1].tolist()]


def interrupted(loader, cut):
    """A state, the epoch in which to go on, and the orders that the unbroken run goes on to."""
    if cut == "before iter":
        return loader.state_dict(), 0, run(loader, 0)[0]
    list(loader)
    loader.sampler.set_epoch(1)
    batches = iter(loader)
    for _ in range(9 if cut == "end" else cut):
        next(batches, None)
    state, rest = loader.state_dict(), [index for each in batches for index in each[0].tolist()]
    return state, 1 if rest else 2, [rest] * bool(rest) + run(loader, 2)[0]


def both_ranks(build, cut, seeds, new_seeds, *arguments, **options):
    """The unbroken orders, and the resumed orders and draws, each by rank."""
    saves = [interrupted(build(n, seeds[n], *arguments, **options), cut) for n in range(2)]
    results = []
    for rank in range(2):
        loader = build(rank, new_seeds[rank], *arguments, **options)
        loader.load_state_dict(saves[0][0])
        results.append(run(loader, saves[0][1]))
    return [save[2] for save in saves], *map(list, zip(*results, strict=True))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        *[(each, {}) for each in (distributed, Sharded, FromSharedGenerator, OwnSeed)],
        (distributed, {"num_workers": 1}),
        (distributed, {"num_workers": 1, "generator": True}),
        (Sharded, {"num_workers": 1, "persistent_workers": True}),
    ],
)
def test_ranks_seeded_apart_draw_apart_and_keep_their_shares(build, sampler, options, cut):
    expected, orders, draws = both_ranks(build, cut, (42, 43), (42, 43), sampler, **options)
    assert orders == expected
    assert not set(draws[0]) & set(draws[1])


@pytest.mark.parametrize("cut", CUTS)
def test_the_cores_draws_stay_apart(build, photo_folder, cut):
    images = ImageFolder(photo_folder, v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()]))
    images.samples = images.samples[:1] * SIZE
    state, seen = interrupted(build(0, 42, distributed, images), cut)[0], []
    for rank in range(2):
        loader = build(rank, 42 + rank, distributed, images, engine="native")
        loader.load_state_dict(state)
        seen.append([batch for _ in range(3) for batch, _ in loader])
    assert not any(torch.equal(zero, one) for zero in seen[0] for one in seen[1])


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("new_seed", [0, 5])
@pytest.mark.parametrize("sampler", [FromTorch, FromNumpy])
def test_ranks_seeded_alike_still_split_one_order(build, sampler, new_seed, cut):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected, orders, _ = both_ranks(build, cut, (0, 0), (new_seed,) * 2, sampler)
    assert orders == expected
    assert sorted(orders[0][-1] + orders[1][-1]) == list(range(SIZE))
    # With another seed they cannot be told from ranks that were seeded apart.
    assert any("draws alike" in str(each.message) for each in caught) == bool(new_seed)


@pytest.mark.parametrize("cut", CUTS)
def test_ranks_seeded_alike_go_on_drawing_alike(build, cut):
    _, _, draws = both_ranks(build, cut, (3, 3), (3, 3), Sharded)
    assert draws[0] == draws[1]


def test_ranks_that_shuffle_fixed_shares_keep_their_generators(build):
    with pytest.warns(UserWarning, match="ends the epoch in a new order"):
        _, orders, draws = both_ranks(build, 1, (42, 43), (42, 43), ShufflesItsShare)
    assert sorted(orders[1][-1]) == list(range(1, SIZE, 2))
    assert not set(draws[0]) & set(draws[1])


def test_another_ranks_state_is_refused_if_the_epoch_cannot_be_told(build):
    class NoEpoch(OwnSeed):
        def __init__(self):
            self.rank = self.seed = int(os.environ["RANK"])

        def set_epoch(self, epoch):
            self.seed = 2 * epoch + self.rank

        def __iter__(self):
            return iter(random.Random(self.seed).sample(range(SIZE), SIZE // 2))

    with pytest.raises(RuntimeError, match="`epoch` attribute"):
        both_ranks(build, 1, (0, 1), (0, 1), NoEpoch)
