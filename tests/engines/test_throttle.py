"""`num_workers="auto"`, and reading ahead."""

import os
import time

import numpy as np
import pytest
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader, PackedDataset, _core, pack
from fastload._engines.native import throttle
from fastload._engines.native.throttle import Throttle
from fastload._loader import loader as loader_module
from fastload._sources import recognise
from support.pictures import assert_same_batches
from support.systems import needs_linux

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CROP = v1.Compose([v1.CenterCrop(32), v1.ToTensor()])


def settle(subject, work, step, least=1):
    """The counts chosen for a consumer that also starves on fewer than `least` threads."""
    counts = []
    for _ in range(400):
        waited = max(0, work / subject.threads - step) + step * (subject.threads < least)
        counts.append(subject.note(work, step, waited))
    return counts


def test_the_count_follows_the_consumer():
    subject = Throttle(16)
    assert set(settle(subject, work=0.3, step=0.1)[10:]) == {4}
    assert set(settle(subject, work=0.3, step=0.001)[4:]) == {16}
    assert set(settle(subject, work=0.3, step=1.0)[10:]) == {1}


def test_a_count_that_starves_a_bursty_consumer_is_tried_ever_more_rarely():
    counts = settle(Throttle(16), work=0.3, step=0.1, least=6)
    assert sum(count < 6 for count in counts) < 20
    assert max(counts[10:]) < 16


def test_threads_park_under_a_slow_consumer_and_the_batches_stay(photo_folder, monkeypatch):
    monkeypatch.setattr(loader_module, "core_share", lambda: 8)
    monkeypatch.setattr(throttle, "_WINDOW_SECONDS", 0)
    monkeypatch.setattr(throttle, "_TOLERATED_WAIT", 100)
    monkeypatch.setattr(throttle, "_HEADROOM", 0.1)  # So that a slow machine decides the same.
    dataset = ImageFolder(photo_folder, CROP)
    options = {"sampler": list(range(30)) * 5, "batch_size": 5}
    loader, batches, counts = FastLoader(dataset, num_workers="auto", **options), [], []
    for batch in loader:
        batches.append(batch)
        counts.append(loader.stats().workers)
        time.sleep(0.01)
    assert (counts[0], min(counts)) == (8, 1)
    assert_same_batches(batches, FastLoader(dataset, num_workers=3, **options))


@pytest.mark.skipif(not os.access("/proc/self/io", os.R_OK), reason="needs /proc/self/io")
@pytest.mark.parametrize("packed", [False, True])
@needs_linux
def test_the_read_ahead_reaches_the_disk(photo_folder, tmp_path, packed):
    def bytes_from_disk():
        with open("/proc/self/io") as counters:  # noqa: PTH123
            return int(dict(line.split(":") for line in counters)["read_bytes"])

    def evict():
        for name in records.files:
            with open(name, "rb") as file:  # noqa: PTH123
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    pack(photo_folder, tmp_path / "pack")
    dataset = PackedDataset(tmp_path / "pack") if packed else ImageFolder(photo_folder)
    records = recognise(dataset).locate(np.arange(30))
    evict()
    before = bytes_from_disk()
    dataset[0]
    if bytes_from_disk() == before:
        pytest.skip("this file system does not count its reads")
    evict()
    wanted = (
        bytes_from_disk() + sum(file.stat().st_size for file in photo_folder.rglob("*.jpg")) // 2
    )
    read_ahead = _core.ReadAhead()
    read_ahead.request(records, 0)
    for _ in range(500):
        time.sleep(0.02 * (bytes_from_disk() < wanted))
    assert bytes_from_disk() >= wanted
