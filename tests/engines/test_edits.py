"""An edit to the pipeline reaches the batches that it would reach under DataLoader."""

import functools
import os
import random
import sys
from collections import UserDict
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, default_collate
from torchvision import transforms as v1
from torchvision.datasets import CIFAR10, DatasetFolder, ImageFolder

from fastload import FastLoader, PackedDataset, pack
from fastload._engines.native import engine as native
from support.pictures import assert_same_batches, write_folder
from support.systems import HAS_FORK, IS_WINDOWS, NO_FORK, needs_fork

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("edited")
    pack(write_folder(root / "images", 12), root / "pack")
    return root


def crop(size=8):
    normalize = v1.Normalize(torch.zeros(3), [1, 1, 1])
    return v1.Compose([v1.CenterCrop(size), v1.ToTensor(), normalize])


class Noise(CIFAR10):
    def __init__(self, transform):
        self.data = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
        self.targets, self.transform, self.target_transform = list(range(12)), transform, None


def scene(root):
    """Every kind of source, each sample of which comes three times in the epoch."""
    transform, offsets = crop(), {"offset": 0}
    files = ImageFolder(root / "images", transform, lambda label: label + offsets["offset"])
    files.samples = list(map(list, files.samples))
    packed, array = PackedDataset(root / "pack", transform), Noise(transform)
    concat = ConcatDataset([files, packed, array])
    subset = Subset(concat, np.arange(36).reshape(3, 12).T.flatten().tolist() * 3)
    return SimpleNamespace(**locals(), steps=transform.transforms)


def hook(step):
    step.register_forward_hook(lambda _module, _inputs, image: image.rotate(180))


EDITS = {
    "a parameter": lambda s: setattr(s.steps[0], "size", (6, 6)),
    "a list in a step": lambda s: s.steps[2].std.__setitem__(0, 2),
    "a tensor in a step": lambda s: s.steps[2].mean.add_(1),
    "a step added": lambda s: s.steps.insert(0, v1.RandomHorizontalFlip(1)),
    "a Python step added": lambda s: s.steps.append(torch.neg),
    "a hook": lambda s: hook(s.steps[0]),
    "a method": lambda s: setattr(s.steps[2], "forward", torch.neg),
    "the transform": lambda s: setattr(s.packed, "transform", v1.Compose([crop(), torch.neg])),
    "target_transform": lambda s: setattr(s.array, "target_transform", lambda label: -label),
    "what target_transform reads": lambda s: s.offsets.update(offset=10),
    "the loader": lambda s: setattr(s.files, "loader", lambda _: Image.new("RGB", (9, 9))),
    "samples": lambda s: s.files.samples.reverse(),
    "one label": lambda s: s.files.samples[3].__setitem__(1, 99),
    "a pack's samples": lambda s: s.packed.samples.reverse(),
    "pixels": lambda s: s.array.data.fill(7),
    "targets": lambda s: s.array.targets.reverse(),
    "indices": lambda s: s.subset.indices.reverse(),
    "members": lambda s: s.concat.datasets.reverse(),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_mid_epoch(root, edit, workers):
    def epochs(kind):
        parts, batches = scene(root), []
        loader = kind(parts.subset, 3, num_workers=workers)
        assert kind is DataLoader or loader.explain().engine == "native"
        for batch in loader:
            batches.append(batch)
            if len(batches) == 2:
                EDITS[edit](parts)
        return [*batches, *loader]

    assert_same_batches(epochs(FastLoader), epochs(DataLoader))


@needs_fork
def test_a_large_array_is_kept_from_edits_by_workers_and_not_by_a_copy(monkeypatch):
    monkeypatch.setattr(native, "_MOST_BYTES_TO_COPY", 100)
    dataset = Noise(crop())
    dataset.target_transform = lambda _: os.getpid()
    expected = [images for images, _ in DataLoader(dataset)]
    batches = iter(FastLoader(dataset, num_workers=1))
    dataset.data.fill(0)
    images, processes = zip(*batches, strict=True)
    assert_same_batches(list(images), expected)
    assert os.getpid() not in processes


class Scaled:
    def __init__(self):
        self.factor, self.seen = 1, []

    def __call__(self, label):
        self.seen.append(label)
        return label * self.factor


def test_a_target_transform_still_records_on_the_users_own_object():
    dataset = Noise(crop())
    dataset.target_transform = scaled = Scaled()
    batches = iter(FastLoader(dataset, 4, num_workers=1))
    next(batches), next(batches)
    assert scaled.seen == list(range(8))
    scaled.factor = 0
    assert next(batches)[1].tolist() == [8, 9, 10, 11]


def ways_to_read_a_factor():
    """Each is a target_transform, and an edit to what it reads."""

    class Shared:
        factor = 1

        def __call__(self, label):
            return self.scaled(label)

        def scaled(self, label):
            return label * self.factor * SETTINGS["scale"]

    module, small, large = ModuleType("config"), dict(enumerate(range(12))), np.arange(99_999)
    module.factor = 1
    return {
        "a class's data": (Shared(), lambda patch: patch.setattr(Shared, "factor", 0)),
        "a method": (Shared(), lambda patch: patch.setattr(Shared, "__call__", lambda *_: 0)),
        "a global": (Shared(), lambda patch: patch.setitem(SETTINGS, "scale", 0)),
        "a module": (lambda n: n * module.factor, lambda patch: patch.setattr(module, "factor", 0)),
        "a mapping": (small.get, lambda _: small.clear()),
        "a large array": (large.__getitem__, lambda _: large.fill(0)),
    }


@pytest.mark.parametrize("way", ways_to_read_a_factor())
def test_with_workers_a_target_transform_sees_no_edit_in_mid_epoch(way, monkeypatch):
    if way == "a large array" and IS_WINDOWS:  # Too large to copy for each epoch.
        pytest.skip(NO_FORK)
    dataset = Noise(crop())
    dataset.target_transform, edit = ways_to_read_a_factor()[way]
    batches = iter(FastLoader(dataset, 2, num_workers=1))
    edit(monkeypatch)
    assert torch.cat([labels for _, labels in batches]).tolist() == list(range(12))


def test_work_that_is_done_again_keeps_its_draws(root):
    def epoch(edit):
        torch.manual_seed(0)
        transform = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])
        for batch in FastLoader(ImageFolder(root / "images", transform), 2):
            yield batch
            transform.transforms = transform.transforms.copy() if edit else transform.transforms

    assert_same_batches(list(epoch(True)), list(epoch(False)))


class MultiScale:
    def __init__(self, set_size, first):
        self.set_size, self.first = set_size, first

    def __iter__(self):
        for start in range(0, 12, 2):
            if start >= self.first:
                self.set_size(4 + start)
            yield [start, start + 1]
        self.set_size(8)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("first", [0, 6])
def test_a_sampler_that_sets_each_batchs_size(root, first, workers):
    def epoch(kind):
        transform = crop()
        sampler = MultiScale(lambda n: setattr(transform.transforms[0], "size", (n, n)), first)
        dataset = ImageFolder(root / "images", transform)
        return list(kind(dataset, batch_sampler=sampler, num_workers=workers))

    assert_same_batches(epoch(FastLoader), epoch(DataLoader))


def test_a_sampler_that_sets_what_collate_fn_reads(root):
    sizes = []
    options = {"batch_sampler": MultiScale(sizes.append, 0), "collate_fn": lambda _: sizes[-1]}
    assert list(FastLoader(ImageFolder(root / "images", crop()), **options)) == [
        4,
        6,
        8,
        10,
        12,
        14,
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_collate_fn_that_sets_the_next_batchs_size(root, workers):
    def epoch(kind):
        def collate(batch):
            step.size = (step.size[0] + 1,) * 2
            return default_collate(batch)

        dataset = ImageFolder(root / "images", crop())
        step = dataset.transform.transforms[0]
        return list(kind(dataset, 2, collate_fn=collate, num_workers=workers))

    assert_same_batches(epoch(FastLoader), epoch(DataLoader))


def test_persistent_workers_follow_edits_from_engine_to_engine(root):
    dataset = ImageFolder(root / "images")
    loader, seen = FastLoader(dataset, 12, num_workers=1, persistent_workers=True), []
    for size, in_python in (32, True), (16, False), (8, True):
        dataset.transform = v1.Compose([crop(size), *[torch.neg] * in_python])
        seen.append((loader.explain().engine, next(iter(loader))[0].shape[-1]))
    assert seen == [("workers", 32), ("native", 16), ("workers", 8)]


SETTINGS = {"scale": 1}


class Own(Dataset):
    def __init__(self):
        self.epoch, self.rows, self.array = 0, [{"value": 0} for _ in range(100)], np.zeros(9)
        self.shared = torch.zeros(1).share_memory_()

    def __len__(self):
        return 1

    def __getitem__(self, _):
        parts = self.epoch, self.rows[70]["value"], self.array[4], SETTINGS["scale"], self.shared
        return int(sum(parts))


def with_process(batch):
    return default_collate(batch), os.getpid()


def test_persistent_workers_are_replaced_only_after_an_edit(monkeypatch):
    dataset = Own()
    loader = FastLoader(dataset, num_workers=1, persistent_workers=True, collate_fn=with_process)
    ((_, process),) = loader
    to_modules = [  # A worker that is spawned imports them anew, and so misses these.
        (lambda: monkeypatch.setitem(SETTINGS, "scale", 2), True),
        (lambda: monkeypatch.setattr(Own, "__getitem__", lambda *_: -1), True),
        (lambda: monkeypatch.setattr(Image, "open", print), True),
    ]
    for edit, needs_new_workers in [
        (lambda: None, False),
        (lambda: setattr(dataset, "epoch", 1), True),
        (lambda: dataset.shared.add_(1), False),
        (lambda: monkeypatch.setattr(Image, "_initialized", 0) or Image.init(), False),
        (lambda: monkeypatch.setitem(globals(), "epoch", 3), False),
        (lambda: dataset.rows[70].update(value=1), True),
        (lambda: dataset.array.fill(1), True),
        *(to_modules if HAS_FORK else []),
    ]:
        edit()
        before, ((value, process),) = process, loader
        assert (value.item(), process != before) == (dataset[0], needs_new_workers)


@functools.lru_cache(maxsize=0)
def cached_scale():
    return SETTINGS["scale"]


def imported_scale():
    import edited_settings

    return edited_settings.scale


def test_persistent_workers_see_edits_in_out_of_the_way_places(root, monkeypatch):
    class Base(Dataset):
        shift = 0

        def __len__(self):
            return 1

        def __getitem__(self, _):
            held = self.shift, getattr(self, "extra", 0), table["a"], data[0], rows[0]["a"]
            named = cached_scale(), imported_scale(), helper.scale, int(os.environ["SCALE"])
            seeds = own.getstate()[1][1], numpys.bit_generator.state["state"]["state"] % 999
            pixels = Image.new("L", (1, 1)).getbbox() is None, folder[0][1]
            held += next(iter(order)), self.config.level
            return sum((*held, *named, *seeds, torchs.initial_seed(), *pixels, int(draw())))

    class Derived(Base):
        pass

    def helper():
        pass

    helper.scale, table, data, rows = 0, UserDict(a=0), bytearray(1), np.array([{"a": 0}])
    own, numpys, torchs = random.Random(0), np.random.default_rng(0), torch.Generator()
    module, folder, draw = (
        ModuleType("edited_settings"),
        ImageFolder(root / "images"),
        random.random,
    )
    module.scale = 0
    monkeypatch.setitem(sys.modules, "edited_settings", module)
    monkeypatch.setenv("SCALE", "0")
    dataset, order = Derived(), {1: None, 2: None}
    dataset.config = ModuleType("config")
    dataset.config.level = 0
    loader = FastLoader(dataset, num_workers=1, persistent_workers=True, collate_fn=with_process)
    ((_, first),), _, ((_, second),) = loader, random.random(), list(loader)
    assert first == second
    for edit in [
        lambda: setattr(Derived, "shift", 1),
        lambda: setattr(Base, "extra", 1),
        lambda: table.update(a=1),
        lambda: order.update({1: order.pop(1)}),
        lambda: setattr(dataset.config, "level", 1),
        lambda: data.insert(0, 1),
        lambda: rows[0].update(a=1),
        lambda: monkeypatch.setitem(SETTINGS, "scale", 2),
        lambda: setattr(module, "scale", 1),
        lambda: setattr(helper, "scale", 1),
        lambda: monkeypatch.setenv("SCALE", "1"),
        lambda: own.seed(1),
        lambda: numpys.random(),
        lambda: torchs.manual_seed(1),
        lambda: monkeypatch.setattr(Image.Image, "getbbox", lambda _: ()),
        lambda: monkeypatch.setattr(DatasetFolder, "__getitem__", lambda *_: (0, 9)),
    ]:
        before = dataset[0]
        edit()
        ((value, _),) = loader
        assert value.item() == dataset[0] != before


def test_an_epoch_under_way_outlasts_the_replacement_of_its_workers():
    dataset = Own()
    loader = FastLoader(dataset, sampler=[0] * 6, num_workers=1, persistent_workers=True)
    old, dataset.epoch = iter(loader), 1
    assert (sum(loader), sum(old)) == (12, 6)


def test_with_exact_persistent_workers_stay_as_dataloaders_do():
    dataset = Own()
    loader = FastLoader(dataset, num_workers=1, persistent_workers=True, exact=True)
    first, dataset.epoch = list(loader), 5
    assert list(loader) == first
