"""Order, held batches, torch's modes, resuming, stats and reading ahead."""

import itertools

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import _core
from fastload._engines.base import prefetch
from support.engines import epoch_of, numbered, numbers_in
from support.pictures import assert_same_batches
from support.systems import IS_WINDOWS

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ORDERS = {
    "plain": lambda: {"batch_size": 5},
    "shuffled": lambda: {"batch_size": 5, "shuffle": True, "drop_last": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "distributed": lambda: {"batch_size": 4, "sampler": DistributedSampler(range(12), 2, 1)},
    "lists": lambda: {"batch_sampler": [[3], [-1, 0, 3, 3], [7, 2]]},
}


@pytest.mark.parametrize("order", ORDERS)
def test_one_seed_gives_dataloaders_order_and_leaves_its_generator(engine, folder, order):
    def run(loader):
        torch.manual_seed(0)
        epochs = [epoch_of(loader), epoch_of(loader)]
        return epochs, torch.rand(()), len(iter(loader))

    theirs = DataLoader(numbered(folder), num_workers=engine.workers, **ORDERS[order]())
    assert run(engine(numbered(folder), **ORDERS[order]())) == run(theirs)


def test_a_batch_has_dataloaders_structure_and_is_placed(engine, folder):
    dataset = numbered(folder, lambda label: {"hot": torch.eye(12)[label], "name": str(label)})
    form = {"dtype": torch.float16, "memory_format": torch.channels_last}
    loader = engine(dataset, 3, **form)
    assert loader.explain().engine == engine.name
    batch, (images, targets) = next(iter(loader)), next(iter(DataLoader(dataset, 3)))
    assert type(batch) is list
    wanted = images.to(engine.device, **form)
    torch.testing.assert_close(batch[0], wanted, rtol=0, atol=0.005, check_stride=True)
    torch.testing.assert_close(batch[1]["hot"], targets["hot"].to(engine.device, torch.float16))
    assert list(batch[1]["name"]) == ["0", "1", "2"]


def test_an_endless_sampler(engine, folder):
    loader = engine(numbered(folder), 2, sampler=itertools.cycle([0, 11, 5]))
    assert epoch_of(itertools.islice(loader, 3)) == [[0, 11], [5, 0], [11, 5]]


def test_two_iterators_of_one_loader_are_independent(engine, folder):
    loader = engine(numbered(folder), 4)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert epoch_of(first) == epoch_of(second) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_held_batches_and_views_never_change(engine, photo_folder):
    # Large enough for the workers to send through their ring.
    dataset = ImageFolder(photo_folder, v1.Compose([v1.RandomResizedCrop(96), v1.ToTensor()]))
    loader, held = engine(dataset, 2, shuffle=True), []
    for number, (images, _) in enumerate(itertools.chain(loader, loader)):
        exported = images.numpy() if images.is_cpu else torch.from_dlpack(images)
        view = (images, images[1, 0], exported, images.detach()[:1], None)[number % 5]
        if view is not None:
            held.append((view, torch.as_tensor(view).clone()))
    del loader
    assert all(torch.equal(torch.as_tensor(view), copy) for view, copy in held)


MODES = {
    "inference": lambda device: torch.inference_mode(),
    "no_grad": lambda device: torch.no_grad(),
    "autocast": lambda device: torch.autocast("cpu", torch.bfloat16),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("covers_iter", [False, True])
def test_a_mode_around_one_batch_does_not_reach_the_others(engine, folder, mode, covers_iter):
    def target(label):
        return (torch.ones(1, 1) @ torch.ones(1, 1))[0], torch.is_grad_enabled()

    if covers_iter and engine.has_processes:
        target = None  # As under DataLoader, a forked worker inherits the mode.
    loader = engine(numbered(folder, target), sampler=list(range(12)) * 4)
    batches = None if covers_iter else iter(loader)
    with MODES[mode](engine.device):
        batches = iter(loader) if covers_iter else batches
        for _ in range(3):
            next(batches)
    weight = torch.ones((), requires_grad=True, device=engine.device)
    for images, labels in batches:
        if target is not None:
            labels, had_autograd = labels
            assert (labels.dtype, had_autograd.item()) == (torch.float32, True)
        ((images * weight).sum() + (labels * weight).sum()).backward()


@pytest.mark.parametrize("taken", [0, 2, 4])
def test_a_state_resumes_after_the_last_batch_delivered(engine, folder, taken):
    unbroken, resumed = (engine(numbered(folder), 3, shuffle=True) for _ in range(2))
    batches = iter(unbroken)
    for _ in range(taken):
        next(batches)
    state, expected = unbroken.state_dict(), epoch_of(batches) + epoch_of(unbroken)
    assert state["batches_delivered"] == taken
    torch.manual_seed(9)
    resumed.load_state_dict(state)
    assert (epoch_of(resumed) + epoch_of(resumed))[: len(expected)] == expected


def test_the_cores_draws_resume_byte_for_byte(engine, photo_folder):
    if engine.name in ("workers", "inline"):
        pytest.skip("Python's own draws resume in order only")
    dataset = ImageFolder(photo_folder, v1.Compose([v1.RandomResizedCrop(32), v1.ToTensor()]))
    unbroken, resumed = engine(dataset, 4, shuffle=True), engine(dataset, 4, shuffle=True)
    batches = iter(unbroken)
    next(batches), next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    assert_same_batches(resumed, batches)


def test_stats_count_what_was_delivered(engine, folder):
    loader = engine(numbered(folder), 5)
    assert loader.stats().engine is None
    list(loader)
    assert numbers_in(next(iter(loader))) == [0, 1, 2, 3, 4]
    stats = loader.stats(reset=True)
    assert (stats.engine, stats.batches, stats.samples, stats.skipped) == (engine.name, 4, 17, 0)
    assert 0 <= stats.wait_seconds <= stats.seconds > 0
    assert loader.stats().samples == 0
    # Windows counts CPU time in ticks of 16 ms, and so short an epoch can fall between two.
    for _ in range(50 if IS_WINDOWS else 0):
        if not stats.decode_seconds + stats.transform_seconds:
            list(loader)
            stats = loader.stats()
    assert stats.decode_seconds + stats.transform_seconds > 0


def test_only_slow_reads_start_the_read_ahead_and_each_batch_goes_once(engine, folder, monkeypatch):
    if engine.name in ("workers", "inline"):
        pytest.skip("the dataset does its own reading")
    if engine.has_processes:
        pytest.skip("each worker reads ahead for itself")
    positions = []
    monkeypatch.setattr(_core.ReadAhead, "request", lambda _, __, at: positions.append(at))
    loader = engine(numbered(folder), 20, sampler=[0] * 300)
    monkeypatch.setattr(prefetch, "_CACHED_SECONDS_PER_READ", 100)
    list(loader)
    assert positions == []
    monkeypatch.setattr(prefetch, "_CACHED_SECONDS_PER_READ", -1)
    list(loader)
    assert positions == list(range(positions[0], 300, 20))
    assert positions[0] <= 120
