"""A custom collate_fn on the native engine."""

import functools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate, get_worker_info
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fastload import FastLoader
from fastload._engines.native.collate import only_default_collates
from support.pictures import assert_same_batches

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


class Scales:
    def __call__(self, factor, batch):
        return default_collate(batch)[0] * factor


@pytest.mark.parametrize(
    ("collate", "is_free"),
    [
        (lambda batch: default_collate(batch), True),
        (rebinds, True),
        (functools.partial(Scales(), 3), True),
        (lambda batch: default_collate(batch[:2]), False),
        (lambda batch: [default_collate(batch) for _ in range(2)], False),
        (also_counts, False),
        (repeats, False),
        (by_hand, False),
    ],
)
def test_any_collate_fn_gives_dataloaders_batches(photo_folder, collate, is_free):
    dataset = ImageFolder(photo_folder, CROP)
    ours = FastLoader(dataset, 7, collate_fn=collate, engine="native")
    assert_same_batches(ours, DataLoader(dataset, 7, collate_fn=collate))
    assert only_default_collates(collate) == is_free


def test_default_collate_makes_no_second_copy(photo_folder, monkeypatch):
    monkeypatch.delattr(torch, "stack")
    loader = FastLoader(ImageFolder(photo_folder, CROP), 30, collate_fn=rebinds)
    assert next(iter(loader))[0].shape == (30, 3, 32, 32)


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


@pytest.mark.parametrize(
    ("transform", "collate", "reason"),
    [
        (v2.ToImage(), mix, "different sizes"),
        (CROP, by_hand, "does not build on default_collate"),
        (CROP, lambda batch: (default_collate(batch), get_worker_info().id), "in a worker"),
    ],
)
def test_what_goes_to_the_workers(photo_folder, transform, collate, reason):
    loader = FastLoader(ImageFolder(photo_folder, transform), 4, num_workers=1, collate_fn=collate)
    assert loader.explain().engine == "workers"
    assert reason in loader.explain().reason
