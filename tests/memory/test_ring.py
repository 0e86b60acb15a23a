"""A slot is used again only when nothing can see it. A stand-in plays the GPU's driver."""

import multiprocessing
import os
import warnings
from itertools import islice

import pytest
import torch

from fastload import FastLoader
from fastload._device import pinning
from fastload._device.driver import DriverError
from fastload._engines.base.workers import launcher as workers
from fastload._loader import loader as loader_module
from fastload._memory.ring import SlotRing
from fastload._platform.shared_memory import Arena, new_arena
from support.systems import IS_WINDOWS, needs_fork, needs_limits, open_handles
from support.toy_data import LARGE, Filled

pytestmark = [
    pytest.mark.skipif(new_arena() is None, reason="needs shared memory"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
MEGABYTE = 1 << 18  # In float32 values.


def resident_bytes(loader):
    ring = loader._fastload_engines["workers"]._launcher._ring
    if IS_WINDOWS:  # It does not say. Each slot whose section is open has committed its size.
        assert len(ring.arena._sections) == len(ring._slots)
        return ring.usage()[0]
    return os.fstat(ring.arena._descriptor).st_blocks * 512


def test_slots_are_reused_within_and_across_epochs():
    loader = FastLoader(Filled(40), num_workers=2)
    assert len({values.data_ptr() for _ in range(3) for values, _ in loader}) <= 12


@pytest.mark.parametrize(
    "view", [lambda t: t[0, 5:9], torch.Tensor.numpy, torch.Tensor.detach, torch.from_dlpack]
)
def test_any_view_keeps_its_values_even_after_the_loader(view, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", "0")
    views = [view(values) for values, _ in FastLoader(Filled(30), num_workers=2)]
    assert all((each == index).all() for index, each in enumerate(views))


def test_kept_small_fields_hold_no_slot():
    loader = FastLoader([(torch.rand(4 * MEGABYTE), torch.rand(LARGE), 1)] * 30, num_workers=1)
    kept = [batch[1:] for batch in loader]
    assert len(kept) == 30
    assert resident_bytes(loader) < 8 * (5 << 20)


@needs_limits
def test_holding_batches_takes_no_descriptors_and_dropping_them_frees_memory(monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", "0")
    loader, before = FastLoader(Filled(300), num_workers=1), open_handles()
    held = list(loader)
    assert open_handles() < before + 10
    assert resident_bytes(loader) >= 300 * 4 * LARGE
    del held
    assert resident_bytes(loader) < 5 * 4 * LARGE


@pytest.mark.parametrize(("budget", "most_slots"), [(0, 5), (4 << 20, 8)])
def test_the_budget_bounds_the_ring(budget, most_slots, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", str(budget))
    loader = FastLoader(Filled(60, MEGABYTE, slow={10: 0.3}), num_workers=4, prefetch_factor=4)
    assert max(resident_bytes(loader) for _ in loader) <= most_slots << 20
    assert 0 < loader.stats().ring_bytes <= most_slots << 20


def test_a_bad_budget_is_named(monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", "4G")
    with pytest.raises(ValueError, match="FASTLOAD_RING_BYTES must be a whole number"):
        iter(FastLoader(Filled(1), num_workers=1))


@needs_fork
def test_a_forked_child_keeps_the_batch_that_its_parent_drops():
    batches, fork = iter(FastLoader(Filled(30), num_workers=1)), multiprocessing.get_context("fork")
    held, go = [next(batches)[0].numpy()], fork.Event()
    child = fork.Process(target=lambda: go.wait() and os._exit(int(held[0].any())))
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 29
    go.set()
    child.join()
    assert child.exitcode == 0


class StandInDriver:
    def __init__(self):
        self.locked, self.is_busy, self.refuses = set(), False, False

    def lock(self, address, size):
        if self.refuses:
            raise DriverError("out of memory")
        self.locked.add(address)

    def unlock(self, address):
        self.locked.remove(address)

    def fence(self):
        return []

    def has_passed(self, fence):
        return not self.is_busy


@pytest.fixture
def driver(monkeypatch):
    ring = SlotRing(Arena.create(), driver := StandInDriver())
    monkeypatch.setattr(workers, "locked_ring", lambda: ring)
    monkeypatch.setattr(loader_module, "can_pin", lambda: True)
    monkeypatch.setattr(pinning, "pin", lambda batch: batch)
    return driver


def test_no_slot_is_reused_while_the_gpu_is_busy(driver):
    batches = iter(FastLoader(Filled(60), num_workers=2, pin_memory=True))
    driver.is_busy = True
    addresses = {values.data_ptr() for values, _ in islice(batches, 20)}
    assert len(addresses) == 20
    assert addresses <= driver.locked
    driver.is_busy = False
    assert addresses & {values.data_ptr() for values, _ in batches}


@needs_fork  # To start a worker within the timeout.
def test_past_the_budget_the_ring_waits_for_the_gpu(driver, monkeypatch):
    monkeypatch.setenv("FASTLOAD_RING_BYTES", "0")
    batches = iter(FastLoader(Filled(30), num_workers=1, pin_memory=True, timeout=1))
    driver.is_busy, labels = True, []
    with pytest.raises(RuntimeError, match="timed out"):
        for _, label in batches:
            labels.append(int(label))
    driver.is_busy = False
    assert labels + [int(label) for _, label in batches] == list(range(30))
    assert len(driver.locked) <= 6


def test_when_locking_fails_it_warns_once_and_goes_on(driver):
    driver.refuses = True
    loader = FastLoader(Filled(9), num_workers=2, pin_memory=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [int(v.unique()) for _ in range(2) for v, _ in loader] == list(range(9)) * 2
    assert sum("Cannot pin memory" in str(each.message) for each in caught) == 1


def test_while_no_fence_can_be_recorded_no_slot_is_reused(driver):
    batches = iter(FastLoader(Filled(60), num_workers=2, pin_memory=True))
    driver.fence = lambda: None
    addresses = {values.data_ptr() for values, _ in islice(batches, 20)}
    assert len(addresses) == 20
    del driver.fence
    assert addresses & {values.data_ptr() for values, _ in batches}
