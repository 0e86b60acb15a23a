"""Abandoned iterators, forks and exits in the middle of an epoch."""

import gc
import os
import subprocess
import sys
import time

import psutil
import pytest
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader, PackedDataset, pack
from fastload._engines.base import prefetch
from fastload._engines.native import threads as native
from support.pictures import assert_same_batches, photo, write_folder
from support.systems import needs_fork, open_handles

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:.*use of fork")

CROP = v1.Compose([v1.CenterCrop(48), v1.ToTensor()])


@pytest.fixture(scope="module")
def mixed_folder(tmp_path_factory):
    """With a BMP, so that Python threads work too."""
    root = write_folder(tmp_path_factory.mktemp("mixed"), 20)
    photo(0).save(root / "class_0" / "0000.bmp")
    return root


def test_a_thousand_abandoned_iterators_leak_nothing(mixed_folder, tmp_path, monkeypatch):
    def abandon(count):
        for number in range(count):
            batches = iter(loader)
            if number % 2:
                next(batches)

    def resources():
        return process.num_threads(), open_handles()

    monkeypatch.setattr(prefetch, "_CACHED_SECONDS_PER_READ", -1)  # So that it reads ahead too.
    monkeypatch.setattr(native, "_SAMPLES_PER_THREAD", 1)
    pack(mixed_folder, tmp_path / "pack")
    dataset = PackedDataset(tmp_path / "pack", CROP) + ImageFolder(mixed_folder, CROP)
    loader, process = FastLoader(dataset, 3, True, num_workers=2), psutil.Process()
    abandon(50)
    gc.collect()
    gc.disable()  # Nothing may depend on the collector.
    try:
        (threads, descriptors), memory = resources(), process.memory_info().rss
        abandon(1000)
        for _ in range(100):  # Python's threads are told to stop, and not waited for.
            time.sleep(0.02 * (process.num_threads() > threads))
        assert process.num_threads() <= threads
        assert open_handles() <= descriptors
        # An iterator has 0.2 MB of buffers. A sanitizer keeps freed memory back.
        assert process.memory_info().rss - memory < 40e6 or "ASAN_OPTIONS" in os.environ
    finally:
        gc.enable()


@needs_fork
def test_a_fork_leaves_the_parents_epoch_whole_and_the_child_free_to_begin_its_own(mixed_folder):
    loader = FastLoader(ImageFolder(mixed_folder, CROP), 1, num_workers=2)
    expected, batches = list(loader), iter(loader)
    first = next(batches)
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(RuntimeError, match="forked"):
                next(batches)
            del batches
            pairs = zip(loader, expected, strict=True)
            status = int(not all((ours[0].numpy() == x.numpy()).all() for ours, (x, _) in pairs))
        finally:
            os._exit(status)
    assert_same_batches([first, *batches], expected)
    assert os.waitpid(child, 0)[1] == 0


EXITING = """
import itertools, os, sys, threading, time
from torch.utils.data import default_collate
from torchvision import datasets, transforms as v1
from fastload import FastLoader

def loader(**options):
    dataset = datasets.ImageFolder(sys.argv[1], v1.Compose([v1.Resize((64, 64)), v1.ToTensor()]))
    return FastLoader(dataset, 4, sampler=itertools.cycle(range(21)), num_workers=2, **options)

def consume(loader):
    for _ in loader:
        pass

held = iter(loader())
next(held)
for options in {}, {}, {"collate_fn": lambda batch: default_collate(batch)[0] * 2}:
    threading.Thread(target=consume, args=[loader(**options)], daemon=True).start()
time.sleep(0.3)
"""


def test_the_interpreter_exits_cleanly_in_the_middle_of_epochs(mixed_folder):
    command = [sys.executable, "-c", EXITING, mixed_folder]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
