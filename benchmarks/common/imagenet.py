"""The usual ImageNet training transforms, which are the work that most benchmarks time."""

from collections.abc import Iterator

import torch
from torchvision import transforms

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def training_transform(raw: bool = False) -> transforms.Compose:
    """A random resized crop and a flip, to normalised float32, or to uint8 if `raw`."""
    crop = [transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()]
    floats = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return transforms.Compose(crop + ([transforms.PILToTensor()] if raw else floats))


def timm_rand_augment() -> transforms.Compose:
    """The settings of DeiT, Swin and ConvNeXt."""
    from timm.data import create_transform

    return create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
