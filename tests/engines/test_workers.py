"""For one seed, the workers engine gives what DataLoader gives."""

import copy
import os
import pickle
import time
from itertools import islice
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, WeightedRandomSampler, get_worker_info

from fastload import FastLoader
from support.systems import needs_fork, with_workers
from support.toy_data import (
    LARGE,
    Drawing,
    DrawingInBulk,
    DrawingStream,
    Filled,
    FirstWaits,
    assert_identical,
    reseed,
    seed_everything,
    unchanged,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@st.composite
def loaders(draw):
    kind = draw(st.sampled_from([Drawing, DrawingInBulk, DrawingStream]))
    count = draw(st.integers(1, 14))
    options = {
        "num_workers": draw(st.integers(0, 3)),
        "batch_size": draw(st.sampled_from([None, 1, 2, 3])),
        "worker_init_fn": draw(st.sampled_from([None, reseed])),
        "collate_fn": draw(st.sampled_from([None, None, unchanged])),
    }
    if options["num_workers"]:
        options["prefetch_factor"] = draw(st.integers(1, 3))
        options["persistent_workers"] = draw(st.booleans())
    order = "plain" if kind is DrawingStream else draw(st.sampled_from(["shuffle", "one", "lists"]))
    if order == "lists":
        lists = st.lists(st.lists(st.integers(0, count - 1), min_size=1, max_size=4), max_size=6)
        options |= {"batch_sampler": draw(lists), "batch_size": 1}
    else:
        options["drop_last"] = bool(options["batch_size"]) and draw(st.booleans())
        options["shuffle"] = order == "shuffle"
        if order == "one":
            options["sampler"] = WeightedRandomSampler(range(1, count + 1), count)
    return kind(count, draw(st.sampled_from([3, LARGE]))), options


def two_epochs(kind, dataset, options, own_generator=False):
    seed_everything(1)
    loader = kind(dataset, generator=torch.Generator() if own_generator else None, **options)
    # Copied and dropped, so that slots are used again.
    return [[copy.deepcopy(batch) for batch in loader] for _ in range(2)], torch.rand(1)


@with_workers(examples=50)
@given(loaders(), st.booleans(), st.sampled_from([0, 400_000, 1 << 30]))
def test_batches_equal_dataloaders(loader, own_generator, budget):
    with mock.patch.dict(os.environ, FASTLOAD_RING_BYTES=str(budget)):
        ours = two_epochs(FastLoader, *loader, own_generator)
    assert_identical(ours, two_epochs(DataLoader, *loader, own_generator))


@pytest.mark.parametrize(
    ("method", "has_ring"),
    [("spawn", True), pytest.param("forkserver", True, marks=needs_fork), ("spawn", False)],
)
def test_other_start_methods(method, has_ring, monkeypatch):
    options = {"batch_size": 2, "num_workers": 1, "shuffle": True, "persistent_workers": True}
    theirs = two_epochs(DataLoader, Drawing(9), options)
    if not has_ring:
        monkeypatch.setattr("fastload._memory.ring.new_arena", lambda: None)
    ours = two_epochs(FastLoader, Drawing(9), options | {"multiprocessing_context": method})
    assert_identical(ours, theirs)


@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_persistent_workers_survive_abandoned_epochs(budget, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", str(budget))
    loader = FastLoader(Filled(24), num_workers=3, persistent_workers=True)
    workers = iter(loader)._workers
    for length in [0, 1, 5, 2, 24, 3, 24]:
        batches = list(islice(loader, length))
        assert [values.unique().item() for values, _ in batches] == list(range(length))
    assert iter(loader)._workers == workers


@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_an_error_arrives_at_its_own_batch(budget, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", str(budget))
    batches = iter(FastLoader(Filled(8, bad={2, 3, 4}), num_workers=2))
    for index in range(8):
        if index in (2, 3, 4):
            with pytest.raises(KeyError, match=rf"(?s)in __getitem__.*no sample {index}"):
                next(batches)
        else:
            assert next(batches)[0].unique() == index


def test_a_batch_that_cannot_be_pickled_is_an_error_not_a_hang():
    with pytest.raises(Exception, match=r"pickle|local object"):
        next(iter(FastLoader([1], num_workers=1, collate_fn=lambda batch: lambda: batch)))


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch always keeps the order")
def test_out_of_order_batches_pass_a_slow_one():
    dataset = FirstWaits(8)
    batches = iter(FastLoader(dataset, num_workers=2, in_order=False))
    assert next(batches).item() == 1
    dataset.released += 1
    assert sorted(batch.item() for batch in batches) == [0, 2, 3, 4, 5, 6, 7]


def test_workers_prefetch_before_the_first_next():
    done = torch.zeros(20).share_memory_()

    def note(batch):
        done[batch[0][1]] = 1
        return batch

    batches = iter(FastLoader(Filled(20), num_workers=2, prefetch_factor=3, collate_fn=note))
    deadline = time.monotonic() + 20
    while done.sum() < 6 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert done.tolist() == [1] * 6 + [0] * 14
    del batches


def test_the_worker_sees_the_users_dataset():
    def lengthen(_):
        get_worker_info().dataset.length = 5

    assert next(iter(FastLoader(Filled(1), num_workers=1, worker_init_fn=lengthen)))[0].numel() == 5


def test_a_loader_inside_the_dataset_is_left_alone():
    def collate(_):
        return list(DataLoader(Filled(4), 2))

    (batch,) = FastLoader([0], num_workers=1, collate_fn=collate)
    assert_identical(batch, collate(None))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))]
)
def test_a_used_loader_can_be_copied(duplicate):
    loader = FastLoader(Filled(6), 2, num_workers=1)
    expected = list(loader)
    for ours, theirs, right in zip(duplicate(loader), loader, expected, strict=True):
        assert_identical([ours, theirs], [right, right])


def test_cuda_in_a_forked_worker_says_what_to_change():
    def collate(_):
        raise RuntimeError("CUDA error: initialization error")

    with pytest.raises(RuntimeError, match="pass pin_memory=True to the loader"):
        list(FastLoader([0], num_workers=1, collate_fn=collate))
