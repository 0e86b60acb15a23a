import warnings
from dataclasses import dataclass
from itertools import islice

import pytest
import torch

from fastload import FastLoader
from fastload._device.driver import Driver, DriverError
from fastload._memory import ring
from support.toy_data import Filled

pytestmark = pytest.mark.gpu

COUNT, LENGTH = 24, 1 << 20
KEPT_RINGS = []


@pytest.fixture
def fresh_ring(monkeypatch):
    """Gives the process a new locked ring. The old ones stay alive, as they would for good."""
    monkeypatch.setattr(ring, "_LOCKED_RINGS", rings := {})
    KEPT_RINGS.append(rings)


def loader(**options):
    return FastLoader(Filled(COUNT, LENGTH), num_workers=2, pin_memory=True, **options)


def contents(batches):
    return [batch.unique().tolist() for batch in batches]


RIGHT = [[index] for index in range(COUNT)]


def copies_behind_a_long_kernel():
    """Drop each batch while its copy still waits on a side stream."""
    batches, side = loader(persistent_workers=True), torch.cuda.Stream()
    targets = torch.empty(COUNT, 1, LENGTH, device="cuda")
    # Enough slots beforehand: locking a new one might wait for the GPU, and hide the race.
    held = list(islice(batches, COUNT // 2))
    del held
    torch.cuda.synchronize()
    for index, (values, _) in enumerate(batches):
        with torch.cuda.stream(side):
            if index == 0:  # Not sooner: on a busy machine the first batch could outlast it.
                torch.cuda._sleep(3_000_000_000)
            targets[index].copy_(values, non_blocking=True)
    torch.cuda.synchronize()
    return contents(targets)


@pytest.mark.usefixtures("fresh_ring")
@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_a_dropped_batch_waits_for_its_copy_on_a_side_stream(budget, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", str(budget))
    assert copies_behind_a_long_kernel() == RIGHT


@pytest.mark.usefixtures("fresh_ring")
def test_without_the_fence_those_copies_go_wrong(monkeypatch):
    monkeypatch.setattr(Driver, "fence", lambda self: [])
    assert copies_behind_a_long_kernel() != RIGHT


@pytest.mark.usefixtures("fresh_ring")
def test_where_there_is_no_fence_a_thread_copies_to_torchs_pinned_memory(monkeypatch):
    monkeypatch.setattr(Driver, "load", lambda: None)
    batches = iter(loader())
    assert batches._pin_memory_thread.is_alive()
    assert all(values.is_pinned() and label.is_pinned() for values, label in batches)
    assert copies_behind_a_long_kernel() == RIGHT


@pytest.mark.usefixtures("fresh_ring")
def test_the_batch_is_the_slot_and_later_loaders_lock_nothing_more(monkeypatch):
    locked, lock = [], Driver.lock
    monkeypatch.setattr(Driver, "lock", lambda *call: (locked.append(call[1]), lock(*call)))
    batches = iter(loader())
    assert not hasattr(batches, "_pin_memory_thread")
    held = list(batches)
    assert all(values.is_pinned() and label.is_pinned() for values, label in held)
    assert {values.data_ptr() for values, _ in held} == set(locked)
    assert contents(values for values, _ in held) == RIGHT
    del held
    assert contents(values.cuda() for values, _ in loader()) == RIGHT
    assert len(locked) == COUNT


def test_slots_grow_and_stay_pinned():
    items = [torch.rand(LENGTH + index * 300_000) for index in range(20)]
    batches = FastLoader(items, None, num_workers=2, pin_memory=True)
    for ours, item in zip(batches, items, strict=True):
        assert ours.is_pinned()
        assert torch.equal(ours.to("cuda", non_blocking=True).cpu(), item)


def test_device_keyword():
    assert contents(values for values, _ in loader(device="cuda")) == RIGHT


@pytest.mark.usefixtures("fresh_ring")
def test_when_locking_fails_it_warns_once_and_goes_on(monkeypatch):
    lock = Driver.lock
    with pytest.raises(DriverError):
        Driver.load().lock(0, 0)
    monkeypatch.setattr(Driver, "lock", lambda self, address, size: lock(self, 0, 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert contents(values.cuda() for values, _ in loader()) == RIGHT
    assert sum("Cannot pin memory" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("length", [8, LENGTH])
def test_items_that_are_pinned_already(batch_size, length):
    items = [torch.full((length,), float(index)).pin_memory() for index in range(COUNT)]
    items[0].to("cuda", non_blocking=True)
    assert contents(FastLoader(items, batch_size, num_workers=2, pin_memory=True)) == RIGHT


def test_pinning_inside_a_forked_worker_says_what_to_change():
    with pytest.raises(RuntimeError, match="pass pin_memory=True to the loader"):
        list(loader(collate_fn=lambda samples: samples[0][0].pin_memory()))


@dataclass
class OwnBatch:
    values: torch.Tensor
    was_asked: bool = False

    def pin_memory(self):
        return OwnBatch(self.values.pin_memory(), True)


def test_an_objects_own_pin_memory_is_called():
    batches = list(loader(collate_fn=lambda samples: OwnBatch(samples[0][0])))
    assert all(batch.was_asked and batch.values.is_pinned() for batch in batches)


def test_dropping_batches_during_a_graph_capture_does_not_spoil_it():
    batches, total = iter(loader()), torch.zeros(1, device="cuda")
    held, graph = [next(batches) for _ in range(4)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        held.clear()
        total += 1
    graph.replay()
    assert total.item() == 1
    assert contents(values for values, _ in batches) == RIGHT[4:]
