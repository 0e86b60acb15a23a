"""Each engine as a way to build a loader, and a dataset whose batches show their samples."""

import random
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader

CROP = v1.Compose([v1.CenterCrop(16), v1.ToTensor()])
_LEVELS_APART = 20


@dataclass(frozen=True)
class Engine:
    name: str
    device: str | None = None
    # A worker_init_fn moves the native engine into worker processes.
    has_init: bool = False

    @property
    def has_processes(self):
        return self.name == "workers" or self.has_init

    @property
    def is_on_gpu(self):
        return self.device == "cuda"

    @property
    def options(self):
        options = {"engine": self.name, "device": self.device, "num_workers": self.workers}
        return options | {"worker_init_fn": random.seed if self.has_init else None}

    @property
    def workers(self):
        return 0 if self.name == "inline" else 2

    def __call__(self, dataset, batch_size=1, **options):
        return FastLoader(dataset, batch_size, **self.options | options)


ENGINES = {
    **{name: Engine(name) for name in ("native", "workers", "inline")},
    "native-in-workers": Engine("native", has_init=True),
    "native-in-workers-to-gpu": Engine("native", "cuda", has_init=True),
    # DALI's CPU backend runs the same graph, so the gpu engine is tested without a GPU too.
    "dali-on-cpu": Engine("dali", "cpu"),
    "cuda-on-host": Engine("cuda", "cpu"),  # The same kernels, compiled for the host.
    **{f"{name}-to-gpu": Engine(name, "cuda") for name in ("native", "workers", "inline")},
    **{name: Engine(name, "cuda") for name in ("cuda", "dali", "nvjpeg")},
}


def numbered_folder(root, count, side=48):
    for number in range(count):
        path = Path(root, f"{number:02}", f"image_{number:02}.jpg")
        path.parent.mkdir(parents=True)
        Image.new("RGB", (side, side), (number * _LEVELS_APART,) * 3).save(path, subsampling=0)
    return root


def numbered(folder, target_transform=None):
    return ImageFolder(folder, CROP, target_transform)


def path_of(folder, number):
    return Path(folder, f"{number:02}", f"image_{number:02}.jpg")


def numbers_in(batch):
    """The samples that a batch holds, once its images and labels are seen to agree."""
    images, labels = batch
    shown = (images.float().mean((1, 2, 3)) * 255 / _LEVELS_APART).round().long()
    assert torch.equal(shown, labels)
    return labels.tolist()


def epoch_of(batches):
    return [numbers_in(batch) for batch in batches]
