"""What the two engines that run Python share: native heads, skipping and the meter."""

import random
import re
import shutil
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fastload import FastLoader
from support.pictures import write_folder
from support.systems import HAS_FORK
from support.toy_data import Filled, assert_identical, seed_everything

both_engines = pytest.mark.parametrize("workers", [0, 2])


def with_draws(image):
    """A Python step that shows what it was given, and where the generators stand."""
    kind = type(image).__name__
    pixels = v1.PILToTensor()(image) if isinstance(image, Image.Image) else image
    return pixels, kind, torch.rand(1), random.random()


PIPELINES = {
    "v1 crop": [v1.RandomResizedCrop(32), v1.RandomHorizontalFlip()],
    "v2 crop": [v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.ToImage()],
    "v1 resize": [v1.RandomHorizontalFlip(), v1.Resize(48), v1.RandomCrop(40), v1.PILToTensor()],
    "v2 resize": [v2.Resize(48), v2.RandomCrop((48, 40)), v2.RandomHorizontalFlip(0.3)],
    "then colour": [v1.RandomCrop(40), v1.ColorJitter(0.5, 0.5), v1.RandomHorizontalFlip()],
}


@both_engines
@pytest.mark.parametrize("name", PIPELINES)
def test_a_native_head_draws_what_dataloader_draws(photo_folder, name, workers):
    folder = ImageFolder(photo_folder, v1.Compose([*PIPELINES[name], with_draws]), lambda y: -y)
    dataset = ConcatDataset([Subset(folder, [4, 2, 9]), folder])

    def epoch(kind):
        seed_everything(0)
        return list(kind(dataset, 11, shuffle=True, num_workers=workers))

    expected = epoch(DataLoader)
    for (ours, our_labels), (theirs, labels) in zip(epoch(FastLoader), expected, strict=True):
        assert torch.equal(ours[0], theirs[0])
        assert_identical([ours[1:], our_labels], [theirs[1:], labels])


def test_other_formats_go_to_workers_and_keep_dataloaders_crops(tmp_path):
    steps = v1.Compose([*PIPELINES["v1 crop"], v1.ToTensor()])
    dataset = ImageFolder(write_folder(tmp_path, 9, suffix="bmp"), steps)
    ours, theirs = (
        kind(dataset, 9, num_workers=1, generator=torch.Generator())
        for kind in (FastLoader, DataLoader)
    )
    assert ours.explain().engine == "workers"
    assert torch.equal(next(iter(ours))[0], next(iter(theirs))[0])


def test_an_engine_asked_for_by_name_runs_everything_in_python(photo_folder):
    dataset = ImageFolder(photo_folder, v1.Compose([*PIPELINES["v1 crop"], v1.ToTensor()]))
    ours = FastLoader(dataset, 8, num_workers=1, generator=torch.Generator(), engine="workers")
    theirs = DataLoader(dataset, 8, num_workers=1, generator=torch.Generator())
    assert_identical(list(ours), list(theirs))
    assert ours.stats().bytes_read == 0


def test_inline_sees_a_transform_changed_within_the_epoch(photo_folder):
    dataset = ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(8), with_draws]))
    batches = iter(FastLoader(dataset))
    next(batches)
    dataset.transform = lambda image: "changed"
    assert next(batches)[0] == ("changed",)


@both_engines
@pytest.mark.parametrize("steps", [[v1.CenterCrop(8), lambda _: 0], [lambda _: 0]])
def test_a_bad_image_is_named(photo_folder, tmp_path, steps, workers):
    dataset = ImageFolder(shutil.copytree(photo_folder, tmp_path / "copy"), v1.Compose(steps))
    bad = tmp_path / dataset.samples[9][0]
    bad.write_bytes(bad.read_bytes()[:700])
    with pytest.raises(OSError, match=bad.name):
        list(FastLoader(dataset, 4, num_workers=workers))
    with pytest.warns(UserWarning, match=bad.name):
        batches = list(FastLoader(dataset, 4, num_workers=workers, on_error="skip"))
    assert dataset.targets[8:12] == [0, 0, 1, 1]
    assert batches[2][1].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(("engine", "workers"), [("inline", 0), ("workers", 1), ("auto", 0)])
def test_a_bad_image_is_named_when_python_runs_every_step(tmp_path, engine, workers, monkeypatch):
    folder = ImageFolder(write_folder(tmp_path, 6), v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))
    if engine == "auto":
        folder.loader = lambda path: Image.open(path).convert("RGB")
    bad = tmp_path / folder.samples[4][0]
    bad.write_bytes(bad.read_bytes()[:700])
    dataset = ConcatDataset([Subset(folder, [1, 4]), folder])
    options = {"num_workers": workers, "engine": engine}
    shown = ".+".join(map(re.escape, bad.parts[1:]))  # A quoted path doubles each backslash.
    with pytest.raises(OSError, match=f"{shown}.*truncated"):
        list(FastLoader(dataset, 4, **options))
    with pytest.warns(UserWarning, match=shown):
        first, _ = FastLoader(dataset, 4, on_error="skip", **options)
    assert torch.equal(first[0], torch.stack([folder[i][0] for i in (1, 0, 0, 1)]))
    if workers and not HAS_FORK:  # A worker that is spawned would not have the limit.
        return
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(
        Image.DecompressionBombError, match=re.escape(Path(folder.samples[1][0]).name)
    ):
        list(FastLoader(dataset, None, **options))


class Stream(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return map(self.dataset.__getitem__, range(len(self.dataset)))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: Subset(d, range(12)), Stream])
def test_skipping_repeats_the_next_good_sample(wrap, workers):
    dataset = wrap(Filled(12, bad={1, 2, 7, 8, 9, 10, 11}))
    loader = FastLoader(dataset, 4, num_workers=workers, on_error="skip")
    batches = iter(loader)
    with pytest.warns(UserWarning, match="Skipped a bad sample.*no sample") as caught:
        first, second = next(batches), next(batches)
    for (values, labels), expected in [(first, [0, 3, 3, 3]), (second, [4, 5, 6, 4])]:
        assert values[:, 0].tolist() == labels.tolist() == expected
    skips = [each for each in caught if "Skipped a bad sample" in str(each.message)]
    assert len(skips) == loader.stats().skipped == 3
    with pytest.raises(KeyError, match="no sample 8"):
        next(batches)


def test_an_error_that_ends_a_generator_is_not_skipped():
    class Generated(Stream):
        def __iter__(self):
            yield from super().__iter__()

    with pytest.raises(KeyError, match="no sample 1"):
        list(FastLoader(Generated(Filled(8, bad={1})), 4, on_error="skip"))


@both_engines
def test_waiting_counts_as_reading_and_computing_as_transforming(workers):
    class Computing(Filled):
        def __getitem__(self, index):
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
            return super().__getitem__(index)

    loader = FastLoader(Computing(4, slow=dict.fromkeys(range(4), 0.1)), num_workers=workers)
    list(loader)
    totals = loader._meter.totals()
    assert totals["read"] > 0.35 > totals["transform"] >= 0.08
    assert totals["copy"] > 0


def test_the_bytes_that_the_core_read_are_counted(photo_folder):
    loader = FastLoader(ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(8), with_draws])), 30)
    list(loader)
    assert loader.stats().bytes_read == sum(p.stat().st_size for p in photo_folder.rglob("*.jpg"))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_profiler_sees_the_loader(workers):
    with torch.autograd.profiler.profile() as profile:
        next(iter(FastLoader(range(4), num_workers=workers)))
    assert any("enumerate(DataLoader)" in event.name for event in profile.function_events)
