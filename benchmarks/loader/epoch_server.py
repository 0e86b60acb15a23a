"""Times an epoch for each line of input, for against_release.py.

Its argument, if any, is the folder of another release, so it uses only fastload's public names.
"""

import importlib
import json
import os
import sys
import time
from functools import cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

TRAIN = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def import_release(folder: Path) -> ModuleType:
    # The finder of an editable install comes before the path.
    sys.meta_path[:] = [each for each in sys.meta_path if "fastload" not in type(each).__module__]
    sys.path.insert(0, str(folder))
    for name in "fastload", "fastload._core":
        if folder not in Path(importlib.import_module(name).__file__).parents:
            raise SystemExit(f"{name} did not come from {folder}")
    return sys.modules["fastload"]


@cache
def loader_for(fastload: ModuleType, is_stock: bool, path: str, workers: int) -> DataLoader[Any]:
    """One for all its epochs, as in training."""
    kind = fastload.PackedDataset if path.endswith(".lmdb") else ImageFolder
    make = DataLoader if is_stock else fastload.FastLoader
    return make(kind(path, TRAIN), 64, shuffle=True, num_workers=workers)


def time_epoch(loader: DataLoader[Any], batches: int | None) -> dict[str, float]:
    """From `iter()` to the last batch, so with the workers' start."""
    cpu_began, began = sum(os.times()[:4]), time.perf_counter()
    count = sum(len(images) for images, _ in islice(loader, batches))
    elapsed, cpu_seconds = time.perf_counter() - began, sum(os.times()[:4]) - cpu_began
    return {"images_per_second": count / elapsed, "cpu_ms_per_image": 1000 * cpu_seconds / count}


def main(folder: str | None = None) -> None:
    fastload = import_release(Path(folder)) if folder else importlib.import_module("fastload")
    for line in sys.stdin:
        *job, batches = json.loads(line)
        print(json.dumps(time_epoch(loader_for(fastload, *job), batches)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
