"""A BlockShuffleSampler's epoch goes on with other ranks, which run here one after another."""

import base64
import json
import random
import zlib
from collections import Counter
from itertools import islice

import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, Subset
from torchvision import transforms as v1

from fastload import BlockShuffleSampler, FastLoader, PackedDataset, pack
from fastload._samplers import block_shuffle
from fastload._samplers.block_order import BlockOrder
from support.awkward import encode, picture
from support.engines import ENGINES

COUNT, EPOCH = 203, 3
SIZES = {"block_size": 4, "window": 16}
CROP = v1.Compose([v1.CenterCrop(16), v1.ToTensor()])


def numbered_pack(path, **options):
    """Each sample's label is its index."""
    image = encode(picture(0, 24, 24))
    return pack(((image, number) for number in range(COUNT)), path, **options).path


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return PackedDataset(numbered_pack(tmp_path_factory.mktemp("stages") / "pack"), CROP)


@pytest.fixture
def build(dataset, monkeypatch):
    def build(ranks, rank, batch_size=5, *, sampler=None, data=dataset, **options):
        monkeypatch.setenv("RANK", str(rank))
        sampler = BlockShuffleSampler(data, ranks, rank, **{"seed": 7} | SIZES | (sampler or {}))
        return FastLoader(data, batch_size, sampler=sampler, **options)

    return build


def labels_of(batches):
    return [label for _, labels in batches for label in torch.as_tensor(labels).view(-1).tolist()]


def run(build, ranks, states=None, batches=None, **options):
    """What each rank delivers, and the state of each afterwards."""
    shares, saved = [], []
    for rank in range(ranks):
        loader = build(ranks, rank, **options)
        if states:
            loader.load_state_dict(states[rank if rank < len(states) else 0])
        loader.sampler.set_epoch(EPOCH)
        shares.append(labels_of(islice(loader, batches)))
        saved.append(json.loads(json.dumps(loader.state_dict())))
    assert len({*map(len, shares)}) == 1
    return [index for share in shares for index in share], saved


def assert_rest(seen, rest, ranks):
    """`rest` is all that `seen` lacks, padded to a multiple of the ranks."""
    assert set(rest) == set(range(COUNT)) - set(seen)
    assert len(rest) == -(-len(set(rest)) // ranks) * ranks


@pytest.mark.parametrize(("before", "after"), [(4, 2), (2, 3), (1, 4), (3, 1), (3, 3)])
@pytest.mark.parametrize("kept", [1, 4], ids=["rank 0's state", "each its own"])
def test_the_new_ranks_share_what_is_left(build, before, after, kept):
    seen, states = run(build, before, batches=4)
    rest, _ = run(build, after, states[:kept])
    if before == after:
        assert Counter(seen + rest) == Counter(run(build, before)[0])
    else:
        assert_rest(seen, rest, after)


@pytest.mark.parametrize("seed", range(6))
def test_any_chain_of_settings_delivers_each_sample_once(build, seed):
    draw, seen, states, padding = random.Random(seed), [], None, 0
    for batches in (draw.randint(0, 3), draw.randint(0, 2), draw.randint(0, 2), None):
        ranks, size = draw.randint(1, 4), draw.choice([1, 3, 6]) if seed % 4 else None
        sampler = {"block_size": draw.choice([1, 4, 7]), "window": draw.choice([7, 16, 999])}
        sampler["drop_last"] = batches is not None and draw.random() < 0.5
        more, saved = run(build, ranks, states, batches, batch_size=size, sampler=sampler)
        seen, states, padding = seen + more, [draw.choice(saved)], padding + ranks - 1
    assert set(seen) == set(range(COUNT))
    assert len(seen) <= COUNT + padding


def test_a_resized_epoch_resumes_exactly_on_the_same_ranks(build, dataset):
    crops = PackedDataset(dataset.root, v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()]))
    first, second = (build(2, 1, data=crops) for _ in range(2))
    first.load_state_dict(run(build, 3, batches=4)[1][0])
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    for ours, theirs in zip(second, batches, strict=True):
        assert all(map(torch.equal, ours, theirs))


def test_the_cores_draws_are_not_repeated(build, dataset):
    crops = PackedDataset(dataset.root, v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()]))
    first, second = build(1, 0, data=crops), build(2, 0, data=crops)
    before, _ = next(iter(first))
    second.load_state_dict(first.state_dict())
    assert not torch.equal(next(iter(second))[0], before)  # All the images are the same.


@pytest.mark.parametrize("starts", [False, True])
def test_a_save_right_after_a_resume_keeps_the_place(build, starts):
    seen, states = run(build, 4, batches=3)
    loader = build(2, 0)
    loader.load_state_dict(states[0])
    if starts:
        iter(loader)
    assert_rest(seen, run(build, 3, [loader.state_dict()])[0], 3)


@pytest.mark.parametrize(
    ("options", "unit", "padding"),
    [({"sampler": {"drop_last": True}}, 3, 0), ({"drop_last": True}, 15, 1)],
)
def test_drop_last_drops_only_at_the_new_end(build, options, unit, padding):
    seen, states = run(build, 4, batches=3, **options)
    rest, _ = run(build, 3, states, **options)
    assert len(seen + rest) == 60 + (COUNT - 60) // unit * unit
    assert len(rest) - len(set(rest) - set(seen)) <= padding


@pytest.mark.parametrize(("drop_last", "count"), [(False, 4), (True, 0)])
def test_fewer_samples_are_left_than_there_are_ranks(build, drop_last, count):
    seen, states = run(build, 1, batches=40)
    rest, _ = run(build, 4, states, sampler={"drop_last": drop_last})
    assert len(rest) == count
    assert drop_last or set(seen + rest) == set(range(COUNT))


@pytest.mark.parametrize(
    "name", ["native", "workers", "inline", "native-in-workers", "cuda-on-host", "dali-on-cpu"]
)
def test_every_engine_counts_only_the_batches_delivered(build, name, monkeypatch):
    monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
    if name.startswith("dali"):
        pytest.importorskip("nvidia.dali")
    seen, states = run(build, 2, batches=3, **ENGINES[name].options)
    assert_rest(seen, run(build, 1, states, **ENGINES[name].options)[0], 1)


@pytest.mark.parametrize("batches", [0, 2, 13, None])
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_epochs_after_it_are_ordinary(build, dataset, batches):
    """The second run ends at its stage's last batch if it takes 13, and past it with None."""
    states = run(build, 3, run(build, 2, batches=1)[1], batches)[1]
    loader = build(4, 1, 3)
    loader.load_state_dict(states[0])
    if batches in (0, 2):
        assert 0 < len(labels_of(loader)) < len(loader.sampler)
    for epoch in (EPOCH + 1, EPOCH + 2):
        expected = build(4, 1).sampler
        expected.set_epoch(epoch)
        loader.sampler.set_epoch(epoch)
        assert labels_of(loader) == list(expected)


def test_the_state_brings_its_seed_and_epoch(build):
    seen, states = run(build, 3, batches=3)
    loader = build(1, 0, sampler={"seed": 99})
    loader.load_state_dict(states[0])
    assert_rest(seen, labels_of(loader), 1)


@pytest.mark.parametrize("ranks", [4, 1])
def test_only_what_is_left_is_read_and_a_window_spans_few_blocks(build, monkeypatch, ranks):
    _, states = run(build, 4, batches=7)
    read = []
    monkeypatch.setattr(block_shuffle, "_SKIPPING_SECONDS_EACH", 0)
    monkeypatch.setattr(block_shuffle, "_extents", lambda _, indices: read.append(indices) or [])
    rest, _ = run(build, ranks, states[:1])
    assert [index for window in read for index in window] == rest
    blocks = build(1, 0).sampler._disk_order.argsort() // 4
    assert max(len({*blocks[window]}) for window in read) <= (4 if ranks == 1 else 5)


def test_the_new_ranks_fetch_only_what_is_left(build, bucket, large_twins, tmp_path):
    """Each is a machine, with its own cache."""
    sizes = {"sampler": {"block_size": 32, "window": 96}, "batch_size": 16}
    local = PackedDataset(large_twins.path, CROP)
    seen, states = run(build, 4, batches=20, data=local, **sizes)

    def build_remote(ranks, rank):
        cache = {"cache_dir": tmp_path / str(rank), "cache_size": large_twins.size // 5}
        return build(ranks, rank, data=PackedDataset(large_twins.url, CROP, **cache), **sizes)

    rest, _ = run(build_remote, 3, states)
    assert sorted(seen + rest) == list(range(2048))
    assert bucket.proxy.sent("data.mdb") <= 1.03 * large_twins.size * len(rest) / 2048


def test_the_order_is_fixed_for_good():
    """Saved states describe their epochs by it."""
    stage = {"num_replicas": 2, "rank": 1, "drop_last": 0, "block_size": 2, "window": 4}
    first = BlockOrder(15, 7, 3).windows(stage)
    assert [window.tolist() for window in first] == [[13, 7, 12, 6], [2, 0, 3, 14]]
    second = BlockOrder(15, 7, 3, [stage | {"consumed": 3}]).windows(stage)
    assert [window.tolist() for window in second] == [[6, 14], [2, 1, 3]]


def test_a_pack_in_another_order_is_refused(build, tmp_path):
    other = PackedDataset(numbered_pack(tmp_path / "plain", shuffle=False), CROP)
    state = run(build, 2, batches=2)[1][0] | {"dataset_fingerprint": None}
    with pytest.raises(ValueError, match="which samples the saved epoch has consumed"):
        build(3, 1, data=other).load_state_dict(state)
    with pytest.raises(ValueError, match="dataset_length=203"):
        build(3, 1, data=Subset(other, range(99))).load_state_dict(state)


class Reversed(BlockShuffleSampler):
    def __iter__(self):
        return reversed([*super().__iter__()])


class OwnBatches(BatchSampler):
    pass


@pytest.mark.parametrize("batch_size", [5, 40], ids=["other lengths", "equal lengths"])
@pytest.mark.parametrize(
    ("sampler", "batches"),
    [
        (DistributedSampler, BatchSampler),
        (Reversed, BatchSampler),
        (BlockShuffleSampler, OwnBatches),
    ],
)
def test_other_samplers_are_refused(dataset, sampler, batches, batch_size):
    first, second = (
        FastLoader(dataset, batch_sampler=batches(sampler(dataset, ranks, 0), batch_size, False))
        for ranks in (3, 4)
    )
    next(iter(first))
    with pytest.raises(ValueError, match=r"only if .* fastload\.BlockShuffleSampler"):
        second.load_state_dict(first.state_dict())


def test_a_state_that_does_not_record_the_ranks_resumes_only_on_as_many(build):
    seen, (state, _) = run(build, 2, batches=3)
    replay = json.loads(zlib.decompress(base64.b64decode(state["replay"])))
    del replay["stages"]
    state["replay"] = base64.b64encode(zlib.compress(json.dumps(replay).encode())).decode()
    with pytest.raises(ValueError, match="resume it on as many as before"):
        build(3, 0).load_state_dict(state)
    more, states = run(build, 2, [state], 1)
    assert_rest(seen + more, run(build, 3, states)[0], 3)
