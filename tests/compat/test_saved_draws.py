"""A state that an earlier fastload saved goes on to the same augmented batches.

A failure here means that a draw was added, dropped, reordered or computed differently. Users'
resumed runs would change with it, so mend the code and not the fixture.
"""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, default_collate
from torchvision import transforms as v1
from torchvision.datasets import CIFAR10
from torchvision.transforms import v2

from fastload import FastLoader, PackedDataset

FIXTURES = Path(__file__).parents[1] / "fixtures"
DRAWS = FIXTURES / "draws_version_1.json"


class Ramps(CIFAR10):
    """Made with integers alone, so that no library's release changes them."""

    def __init__(self, transform):
        number, y, x, channel = np.mgrid[:12, :24, :28, :3]
        levels = 20 + (number * 31 + y * (3 + 2 * channel) + x * (9 - 3 * channel)) % 200
        self.data, self.targets = levels.astype(np.uint8), list(range(12))
        self.transform, self.target_transform = transform, None


def noisy_collate(batch):
    images, labels = default_collate(batch)
    return images * (torch.rand(()) + random.random() + np.random.rand()) / 3, labels


def loader_of(*steps, after=(), **options):
    transform = v1.Compose([*steps, v1.ToTensor(), *after])
    return FastLoader(Ramps(transform), 4, **(options or {"shuffle": True}))


def from_timm(**options):
    data = pytest.importorskip("timm.data")
    transform = data.create_transform(16, is_training=True, mean=(0,) * 3, std=(1,) * 3, **options)
    return FastLoader(Ramps(transform), 4, True)


def from_the_pack():
    transform = v1.Compose([v1.Resize(20), v1.RandomCrop(16), v1.ToTensor()])
    dataset = PackedDataset(FIXTURES / "version_1.lmdb", transform, split="train")
    return FastLoader(dataset, 2, sampler=torch.utils.data.RandomSampler(dataset, True, 6))


LOADERS = {
    "crop and flips": lambda: loader_of(
        v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.RandomVerticalFlip()
    ),
    "persistent": lambda: loader_of(
        v1.RandomCrop(16, 4), shuffle=True, num_workers=1, persistent_workers=True
    ),
    "rank 1": lambda: loader_of(v2.RandomCrop(16), sampler=DistributedSampler(range(12), 2, 1)),
    "colour": lambda: loader_of(
        v1.RandomApply([v1.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        v1.RandomGrayscale(0.2),
        v1.GaussianBlur(9, (0.1, 4)),
    ),
    "warps": lambda: loader_of(
        v2.RandomRotation(40), v2.RandomAffine(20, (0.2, 0.2), (0.7, 1.3), (-9, 9, -9, 9))
    ),
    "containers": lambda: loader_of(
        v2.RandomChoice([v2.RandomInvert(), v2.RandomSolarize(99), v2.RandomEqualize()], [1, 2, 3]),
        v2.RandomOrder([v2.RandomPosterize(2), v2.RandomAutocontrast(), v2.RandomVerticalFlip()]),
    ),
    "RandAugment": lambda: loader_of(v1.RandAugment()),
    "TrivialAugmentWide": lambda: loader_of(v2.TrivialAugmentWide()),
    "AutoAugment": lambda: loader_of(v2.AutoAugment()),
    "erasing": lambda: loader_of(after=[v1.RandomErasing(), v2.RandomErasing(value="random")]),
    "collate_fn": lambda: loader_of(shuffle=True, collate_fn=noisy_collate),
    "timm": lambda: from_timm(
        auto_augment="rand-m9-mstd0.5-inc1", train_crop_mode="rkrr", re_prob=0.5, re_mode="pixel"
    ),
    "timm, plain": lambda: from_timm(
        interpolation="random", re_prob=0.7, re_mode="rand", re_count=2
    ),
    "pack": from_the_pack,
}


def summary(batches):
    """For each sample, its label and then each channel's mean level in each quarter."""
    rows = []
    for images, labels in batches:
        means = torch.nn.functional.adaptive_avg_pool2d(images * 255, 2).flatten(1)
        rows += torch.cat([labels[:, None], means.round().long()], dim=1).tolist()
    return rows


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_gives_the_batches_that_it_gave_then(name, monkeypatch):
    monkeypatch.setenv("RANK", "1" if name == "rank 1" else "0")
    saved, loader = json.loads(DRAWS.read_text())[name], LOADERS[name]()
    assert loader.explain().engine == "native"
    loader.load_state_dict(saved["state"])
    ours, expected = np.array(summary([*loader, *loader])), np.array(saved["samples"])
    np.testing.assert_array_equal(ours[:, 0], expected[:, 0])
    # Resizes follow the installed Pillow, whose releases round differently.
    np.testing.assert_allclose(ours[:, 1:], expected[:, 1:], rtol=0, atol=2)
