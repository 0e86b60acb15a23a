import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.transforms import PILToTensor

from fastload import BlockShuffleSampler, FastLoader, PackedDataset, pack
from fastload._samplers import block_shuffle
from support.awkward import encode, picture, write_tree
from support.systems import needs_limits

SIZES = {"block_size": 10, "window": 50}


@pytest.fixture(scope="module")
def tiny_tree(tmp_path_factory):
    files = {f"{i % 10}/{i}.jpg": encode(picture(i, 8, 8)) for i in range(400)}
    return write_tree(tmp_path_factory.mktemp("tiny") / "src", files)


@pytest.fixture(scope="module")
def dataset(tiny_tree):
    pack(tiny_tree, tiny_tree.parent / "pack", shard_size=100 << 16)
    return PackedDataset(tiny_tree.parent / "pack", PILToTensor())


def blocks(dataset, indices):
    rows = dataset._reader.rows[list(indices)]
    return set(zip(rows["shard"].tolist(), (rows["record"] // 10).tolist(), strict=True))


def test_each_window_is_a_shuffle_of_whole_blocks(dataset):
    order = list(BlockShuffleSampler(dataset, **SIZES))
    assert sorted(order) == list(range(400))
    for start in range(0, 400, 50):
        assert len(blocks(dataset, order[start : start + 50])) == 5
        assert len(blocks(dataset, order[start : start + 10])) > 2


def test_the_order_depends_on_seed_and_epoch_alone(dataset):
    def order(seed, epoch):
        sampler = BlockShuffleSampler(dataset, seed=seed, **SIZES)
        sampler.set_epoch(epoch)
        indices = iter(sampler)
        sampler.set_epoch(99)
        return tuple(indices)

    assert order(1, 2) == order(1, 2)
    assert len({order(seed, epoch)[:50] for seed in (0, 1, -1) for epoch in (0, 1)}) == 6


def test_forgetting_set_epoch_warns(dataset):
    sampler = BlockShuffleSampler(dataset)
    first = list(sampler)
    with pytest.warns(UserWarning, match="set_epoch"):
        assert list(sampler) == first


@pytest.mark.parametrize(("length", "ranks"), [(400, 4), (400, 7), (2, 5), (0, 2)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_shares_that_cover_the_epoch(dataset, length, ranks, drop_last):
    subset = Subset(dataset, range(length))
    samplers = [
        BlockShuffleSampler(subset, ranks, r, drop_last=drop_last, **SIZES) for r in range(ranks)
    ]
    shares = [list(sampler) for sampler in samplers]
    each = length // ranks if drop_last else -(-length // ranks)
    assert {*map(len, shares)} == {*map(len, samplers)} == {each}
    assert len({index for share in shares for index in share}) == min(length, each * ranks)


def test_blocks_follow_the_disk_through_subsets_and_edited_samples(dataset):
    edited = PackedDataset(dataset.root)
    edited.samples = edited.samples[::-1]
    mixed = torch.randperm(400, generator=torch.Generator().manual_seed(0))
    halves = ConcatDataset([Subset(Subset(edited, mixed), range(400)), Subset(dataset, [])])
    order = list(BlockShuffleSampler(halves, **SIZES))
    assert len(blocks(dataset, 399 - mixed[order[:50]].numpy())) == 5


def test_windows_are_read_ahead_in_extents_but_not_when_skipped(dataset, monkeypatch):
    read = []
    monkeypatch.setattr(block_shuffle, "_LONGEST_GAP", 0)
    monkeypatch.setattr(block_shuffle._ReadAhead, "run", lambda self: read.append(self._extents))
    for number, index in enumerate(BlockShuffleSampler(dataset, **SIZES)):
        (file,), (row,) = dataset._locate(np.array([index]))
        first, last = row["offset"], row["offset"] + row["length"]
        assert any(
            e.file == file and e.start <= first and last <= e.end for e in read[number // 50]
        )
        time.sleep(1e-5)
    read.clear()
    monkeypatch.setattr(block_shuffle, "_SKIPPING_SECONDS_EACH", 1)
    assert len(list(BlockShuffleSampler(dataset, **SIZES))) == 400
    for thread in threading.enumerate():
        if thread.name == "fastload-blocks":
            thread.join()
    assert len(read) == 2


def test_fastloader_follows_it_natively(dataset):
    ours = FastLoader(dataset, 32, sampler=BlockShuffleSampler(dataset, **SIZES), engine="native")
    theirs = DataLoader(dataset, 32, sampler=BlockShuffleSampler(dataset, **SIZES))
    for a, b in zip(ours, theirs, strict=True):
        assert all(map(torch.equal, a, b))


def test_a_loader_resumes_in_the_middle_of_a_later_epoch(dataset):
    first, second = (
        FastLoader(dataset, 32, sampler=BlockShuffleSampler(dataset, 2, 1, **SIZES)) for _ in "12"
    )
    list(first)
    first.sampler.set_epoch(3)
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    rest = [images for images, _ in batches]
    assert len(rest) == 5
    assert torch.equal(torch.cat([images for images, _ in second]), torch.cat(rest))


def test_bad_arguments_are_refused(dataset):
    with pytest.raises(TypeError, match="not TensorDataset"):
        BlockShuffleSampler(TensorDataset(torch.zeros(3)))
    with pytest.raises(ValueError, match="block_size=9"):
        BlockShuffleSampler(dataset, block_size=9, window=8)
    with pytest.raises(ValueError, match="Pass rank"):
        BlockShuffleSampler(dataset, 2)


@needs_limits
def test_more_shards_than_descriptors(dataset, tiny_tree, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = max(int(fd.name) for fd in Path("/dev/fd").iterdir()) + 64
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, limits[1]))
    try:
        assert pack(tiny_tree, tmp_path / "out", shard_size=1 << 16).splits[0].shards > allowed
        many = PackedDataset(tmp_path / "out", PILToTensor())
        for loader in (DataLoader(many, 400), FastLoader(many, 400, engine="native")):
            assert torch.equal(next(iter(loader))[0], next(iter(DataLoader(dataset, 400)))[0])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
