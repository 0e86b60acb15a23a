"""The usual ImageNet training transform, which is the work that most benchmarks time."""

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
