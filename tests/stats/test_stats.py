import copy
import json
import pickle
import weakref

import pytest
from torch.utils.data import IterableDataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from fastload._stats import loop_timer

CROP = v1.Compose([v1.RandomResizedCrop(32), v1.ToTensor()])


@pytest.fixture
def clock(monkeypatch):
    """Time moves only when the test says so."""
    now = [100.0]
    monkeypatch.setattr(loop_timer.time, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.mark.filterwarnings("ignore::fastload.PerformanceWarning")
def test_waiting_is_a_share_of_the_loop_without_the_time_between_epochs(clock):
    loader = FastLoader(range(10), 4, collate_fn=lambda batch: clock(1))
    for _ in range(2):
        batches = iter(loader)
        for _ in batches:
            clock(3)
        clock(50)
        assert list(batches) == []
    stats = loader.stats(reset=True)
    assert (stats.batches, stats.samples, stats.seconds, stats.wait_fraction) == (6, 20, 24, 0.25)
    assert stats.samples_per_second == 20 / 24
    assert "25.0% of the loop" in str(stats)
    assert loader.stats().samples == loader.stats().seconds == 0


def test_the_native_engine_reports_stages_bytes_and_its_ring(photo_folder):
    loader = FastLoader(ImageFolder(photo_folder, CROP), 10, num_workers=2)
    assert str(loader.stats()) == "no batches yet"
    held = list(loader)
    stats = loader.stats()
    assert (stats.engine, stats.workers, stats.samples) == ("native", 2, 30)
    assert stats.bytes_read == sum(file.stat().st_size for file in photo_folder.rglob("*.jpg"))
    assert all(stats[f"{stage}_seconds"] > 0 for stage in ("read", "decode", "transform", "copy"))
    assert stats.ring_bytes == stats.ring_bytes_in_use == sum(x.nbytes for x, _ in held)
    assert json.loads(json.dumps(dict(stats)))["wait_fraction"] == stats.wait_fraction
    del held
    assert (loader.stats().ring_bytes, loader.stats().ring_bytes_in_use) == (stats.ring_bytes, 0)


def test_a_streams_samples_are_counted():
    class Stream(IterableDataset):
        def __iter__(self):
            return ({"x": number} for number in range(5))

    loader = FastLoader(Stream(), 2)
    list(loader)
    assert loader.stats().samples == 5


def test_the_iterator_stands_for_the_engines_and_a_used_loader_still_pickles():
    loader = FastLoader(range(6), 2)
    batches = iter(loader)
    next(batches)
    assert (len(batches), batches._num_yielded) == (3, 1)
    with pytest.raises(NotImplementedError):
        pickle.dumps(batches)
    for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert len(list(twin)) == 3
    alive = weakref.ref(batches)
    del batches
    assert alive() is None
