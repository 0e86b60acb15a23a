"""A custom collate_fn on the native engine."""

import functools
import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fastload import FastLoader
from fastload._torch_private.vision import v2_method
from support.pictures import assert_same_batches
from support.systems import needs_fork

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CROP = v2.Compose([v2.CenterCrop(32), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
MIX = v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)])


def mix(batch):
    return *MIX(*default_collate(batch)), torch.tensor([random.random(), np.random.rand()])


def rebinds(batch):
    batch = torch.utils.data.default_collate(batch)
    return batch[0] * 2, batch[1]


def also_counts(batch):
    return default_collate(batch), len(batch)


def repeats(batch):
    views = []
    for _ in range(2):
        views.append(default_collate(batch)[0].mul_(2))
    return views


def by_hand(batch):
    assert type(batch) is list
    assert {(type(each), type(each[0]).__name__, type(each[1])) for each in batch} == {
        (tuple, "Image", int)
    }
    return torch.stack([image.mul_(2) for image, _ in batch[::-1]])


def transposes(batch):
    batch[1][0].transpose_(1, 2)
    return default_collate(batch)


def changes_the_stack(batch):
    return default_collate(batch)[0].zero_(), batch[0][0].as_subclass(torch.Tensor)


class Scales:
    def __call__(self, factor, batch):
        return default_collate(batch)[0] * factor


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "collate",
    [
        rebinds,
        functools.partial(Scales(), 3),
        also_counts,
        repeats,
        by_hand,
        transposes,
        changes_the_stack,
    ],
)
def test_any_collate_fn_gives_dataloaders_batches(photo_folder, collate, workers):
    dataset = ImageFolder(photo_folder, CROP)
    ours = FastLoader(dataset, 7, collate_fn=collate, num_workers=workers)
    assert ours.explain().engine == "native"
    assert_same_batches(ours, DataLoader(dataset, 7, collate_fn=collate))


def test_stacking_on_the_training_thread_reuses_its_memory(photo_folder):
    def collate(batch):
        storage = default_collate(batch)[0].untyped_storage()
        return storage.data_ptr(), storage.resizable()

    ((_, is_torchs),) = set(FastLoader(ImageFolder(photo_folder, CROP), 6, collate_fn=collate))
    assert not is_torchs


def test_a_collate_fn_may_keep_its_samples_for_a_later_batch(photo_folder):
    def with_the_first(batch):
        kept.append(batch[0][0])
        return default_collate(batch)[0] + kept[0]

    dataset, kept = ImageFolder(photo_folder, CROP), []
    ours, theirs = (
        [batch.add_(1).clone() for batch in kind(dataset, 6, None, range(30), **options)]
        for kind in (FastLoader, DataLoader)
        for options in [{"collate_fn": with_the_first, "num_workers": 1, "prefetch_factor": 1}]
    )
    assert_same_batches(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [v2.MixUp, v2.CutMix])
@needs_fork
def test_fused_mixing_equals_torchvisions(photo_folder, kind, dtype):
    def collate(batch):
        images, labels = default_collate(batch)
        images = images.to(dtype)
        mixed = kind(num_classes=3)(images, labels)
        return *mixed, images, torch.rand(()), mixed[0].untyped_storage().resizable()

    def epoch(workers):
        torch.manual_seed(0)
        dataset = ImageFolder(
            photo_folder, v2.Compose([v2.Resize((150, 131)), *CROP.transforms[1:]])
        )
        batches = list(FastLoader(dataset, 29, collate_fn=collate, num_workers=workers))
        return [batch[:-1] for batch in batches], [batch[-1] for batch in batches]

    (fused, is_torchs), (plain, are_torchs) = epoch(1), epoch(0)
    assert_same_batches(fused, plain)
    assert (is_torchs, are_torchs) == ([False, True], [True, True])


@pytest.mark.parametrize(("engine", "is_fused"), [("auto", True), ("workers", False)])
def test_mixing_on_the_workers_engine_equals_dataloaders(photo_folder, engine, is_fused):
    def collate(batch):
        mixed = MIX(*default_collate(batch))
        return *mixed, mixed[0].untyped_storage().resizable()

    def epoch(kind, **options):
        torch.manual_seed(0)
        dataset = ImageFolder(photo_folder, v2.Compose([v2.RandomCrop(40), v2.Lambda(CROP)]))
        return list(kind(dataset, 5, collate_fn=collate, num_workers=1, **options))

    ours, theirs = epoch(FastLoader, engine=engine), epoch(DataLoader)
    assert_same_batches([batch[:2] for batch in ours], [batch[:2] for batch in theirs])
    assert {batch[2] for batch in ours} == {not is_fused}


@needs_fork
def test_a_mixed_batch_that_collate_fn_keeps_is_parted_from_its_slot(photo_folder):
    def collate(batch):
        mixed, _ = MIX(*default_collate(batch))
        if next(count) >= 3:  # By then, batches are mixed straight into their slots.
            kept.append((mixed, mixed.clone()))
        return mixed, all(torch.equal(*pair) for pair in kept)

    kept, count = [], itertools.count()
    options = {"sampler": list(range(30)) * 4, "num_workers": 1, "collate_fn": collate}
    for mixed, is_intact in FastLoader(ImageFolder(photo_folder, CROP), 10, **options):
        assert is_intact and mixed.any()
        mixed.zero_()


def test_a_patched_mixup_is_not_fused(photo_folder, monkeypatch):
    def only_large(self, item, params):
        return item * 0 if item.shape[-1] == 32 else real(self, item, params)

    real = getattr(v2.MixUp, v2_method("transform"))
    monkeypatch.setattr(v2.MixUp, v2_method("transform"), functools.wraps(real)(only_large))
    options = {"collate_fn": lambda batch: v2.MixUp(num_classes=3)(*default_collate(batch))}
    images, _ = next(iter(FastLoader(ImageFolder(photo_folder, CROP), 4, num_workers=1, **options)))
    assert not images.any()


def test_mixup_repeats_resumes_and_leaves_the_shuffles_alone(photo_folder):
    def build(workers, seed=0, kind=FastLoader):
        torch.manual_seed(seed)
        return kind(ImageFolder(photo_folder, CROP), 6, True, num_workers=workers, collate_fn=mix)

    loader = build(2)
    assert loader.explain().engine == "native"
    others = random.getstate(), np.random.get_state()[1].tolist()
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    expected, after = [first, *batches, *loader], torch.get_rng_state()
    assert others == (random.getstate(), np.random.get_state()[1].tolist())
    assert len(torch.cat([draws for *_, draws in expected]).unique()) == 20
    for kind, workers in (FastLoader, 0), (FastLoader, 5), (DataLoader, 1):
        loader = build(workers, kind=kind)
        batches = [*loader, *loader]
        assert torch.equal(torch.get_rng_state(), after)
        if kind is FastLoader:
            assert_same_batches(batches, expected)
    loader = build(1, seed=9)
    loader.load_state_dict(state)
    assert_same_batches([*loader, *loader], expected[1:])


def test_the_collate_fn_comes_before_dtype_and_memory_format(photo_folder):
    def check(batch):
        images, _ = default_collate(batch)
        assert images.dtype == torch.float32
        assert images.is_contiguous()
        return images

    options = {"dtype": torch.float16, "memory_format": torch.channels_last, "collate_fn": check}
    images = next(iter(FastLoader(ImageFolder(photo_folder, CROP), 4, engine="native", **options)))
    assert (images.dtype, images.stride(1)) == (torch.float16, 1)


def test_images_that_may_differ_in_size_go_to_the_workers_engine(photo_folder):
    loader = FastLoader(ImageFolder(photo_folder, v2.ToImage()), 4, num_workers=1, collate_fn=mix)
    assert loader.explain().engine == "workers"
    assert "different sizes" in loader.explain().reason
