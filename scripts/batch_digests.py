"""Prints a digest of the core's output for each of many pipelines, to compare two machines.

    python scripts/batch_digests.py FOLDER

It first writes an ImageFolder of test images there, unless one exists. Give both machines the same
files, and the same Pillow, whose releases resize differently.
"""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

from fastload import FastLoader, _core

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.pictures import MEAN, STD, photo

FILES = {
    "444.jpg": {"subsampling": "4:4:4"},
    "422.jpg": {"subsampling": "4:2:2"},
    "420.jpg": {"subsampling": "4:2:0"},
    "progressive.jpg": {"progressive": True},
    "plain.png": {},
    "lossy.webp": {},
    "lossless.webp": {"lossless": True},
}


def write_images(folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, (name, options) in enumerate(list(FILES.items()) * 6):
        image = photo(number, 90 + 7 * number, 260 - 3 * number)
        image.convert("RGB" if number % 5 else "L").save(folder / f"{number}-{name}", **options)


def pipelines() -> Iterator[tuple[str, list[Any]]]:
    crop, to_bytes = v2.RandomResizedCrop(64), v2.PILToTensor()
    to_floats = [to_bytes, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    for name in "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming":
        yield name, [v2.RandomResizedCrop(64, interpolation=InterpolationMode(name)), to_bytes]
    yield "evaluation", [v2.Resize(72), v2.CenterCrop(64), *to_floats]
    yield "bfloat16", [crop, *to_floats, v2.ToDtype(torch.bfloat16)]
    yield "resized floats", [*to_floats, crop]
    yield "erased", [crop, *to_floats, v2.RandomErasing(1, value="random")]
    for step in (
        v2.ColorJitter(0.4, 0.4, 0.4, 0.2),
        v2.GaussianBlur(7),
        v2.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10, InterpolationMode.BILINEAR),
        v2.RandomCrop(64, padding=8, padding_mode="reflect"),
        v2.RandAugment(4),
        v2.TrivialAugmentWide(),
    ):
        yield f"{type(step).__name__} in Pillow", [crop, step, to_bytes]
        yield f"{type(step).__name__} on a tensor", [crop, to_bytes, step]


def digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def main(folder: Path) -> None:
    if not folder.exists():
        write_images(folder / "class")
    for name, steps in pipelines():
        torch.manual_seed(0)
        dataset = ImageFolder(folder, v2.Compose(steps))
        ((images, _),) = FastLoader(dataset, len(dataset), engine="native")
        print(digest(images.view(torch.uint8).numpy()), name)
    levels = (np.arange(90 * 70 * 3) ** 2 // 97).astype(np.uint8).reshape(90, 70, 3)
    for subsampling in "444", "420":
        print(digest(_core.encode_jpeg(levels, 90, subsampling)), "encoded", subsampling)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
