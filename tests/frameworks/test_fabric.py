import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from fastload import FastLoader
from support.pictures import assert_same_batches

lightning = pytest.importorskip("lightning")


@pytest.fixture
def fabric():
    return lightning.Fabric(accelerator="cpu")


def test_the_keywords_and_methods_survive(fabric, photos):
    loader = fabric.setup_dataloaders(FastLoader(photos, 4, dtype=torch.float64))
    assert_same_batches(loader, [[x.double(), y] for x, y in DataLoader(photos, 4)])
    assert (loader.explain().engine, loader.stats().samples) == ("native", 30)
    assert not hasattr(fabric.setup_dataloaders(DataLoader(photos)), "stats")


@pytest.mark.parametrize("taken", [2, 5])
@pytest.mark.parametrize("by_fabric", [False, True])
def test_a_resumed_run_goes_on_with_the_saved_epoch(fabric, tmp_path, taken, by_fabric):
    def build():
        sampler = DistributedSampler(range(20), 2, 0)
        return fabric.setup_dataloaders(FastLoader(range(20), 2, sampler=sampler))

    unbroken, first, second = build(), build(), build()
    expected = [batch for _ in range(5) for batch in unbroken][10 + taken :]
    list(first), list(first)
    batches = iter(first)
    for _ in range(taken):
        next(batches)
    if by_fabric:
        fabric.save(tmp_path / "state", {"loader": first})
        fabric.load(tmp_path / "state", {"loader": second})
    else:
        second.load_state_dict(first.state_dict())
    assert_same_batches([batch for _ in range(2 + taken // 5, 5) for batch in second], expected)
