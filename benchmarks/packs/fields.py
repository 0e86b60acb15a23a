"""What fields cost in loading: captions against images alone, and boxes against CocoDetection.

    python -m benchmarks.packs.fields imagenet/ --json results.json

The images repeat the folder's JPEGs, for COCO at its size of 640 pixels. Captions and boxes are
made up. Contenders take turns. Each figure is the median of its epochs, less the first.
"""

import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from benchmarks.common.imagenet import SIZE, training_transform
from benchmarks.common.reporting import ResultsFile, print_and_save
from benchmarks.packs.images import real_jpegs
from fastload import FastLoader, PackedDataset, pack
from fastload._platform.cores import usable_cores

OBJECTS, LONG_SIDE = 7, 640


def as_lists(batch: list[Any]) -> tuple[Any, ...]:
    """The collate_fn of torchvision's detection references."""
    return tuple(zip(*batch, strict=True))


def race(loaders: dict[str, Any], epochs: int) -> dict[str, dict[str, float]]:
    """Images a second by the clock, and by the CPU time of this process and its workers."""
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in loaders}
    for _ in range(epochs + 1):
        for name, loader in loaders.items():
            started, used = time.perf_counter(), sum(os.times()[:4])
            count = sum(len(images) for images, _ in loader)
            seconds, cpu = time.perf_counter() - started, sum(os.times()[:4]) - used
            rates[name].append((count / seconds, count / max(cpu, 0.01)))
    return {
        name: {
            "images_a_second": round(statistics.median(clock for clock, _ in own[1:])),
            "images_a_cpu_second": round(statistics.median(cpu for _, cpu in own[1:])),
        }
        for name, own in rates.items()
    }


def with_ratios(rates: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Each against the first."""
    base = next(iter(rates.values()))["images_a_second"]
    return {
        name: own | {"ratio": round(own["images_a_second"] / base, 2)}
        for name, own in rates.items()
    }


def captions(files: list[Path], count: int, scratch: Path, epochs: int) -> dict[str, Any]:
    rng, words = random.Random(0), ["a", "dog", "running", "beside", "the", "yellow", "bicycle"]
    samples = (
        {
            "image": files[n % len(files)],
            "label": n % 1000,
            "caption": " ".join(rng.choices(words, k=12)),
        }
        for n in range(count)
    )
    pack(samples, scratch / "captions")
    loaders = {
        name: FastLoader(
            PackedDataset(scratch / "captions", training_transform(), fields=fields),
            256,
            shuffle=True,
        )
        for name, fields in (("images_alone", None), ("with_captions", ["caption"]))
    }
    assert all(loader.explain().engine == "native" for loader in loaders.values())
    return with_ratios(race(loaders, epochs))


def _coco_sized(file: Path, copy: Path) -> tuple[int, int]:
    with Image.open(file) as image:
        resized = ImageOps.contain(image.convert("RGB"), (LONG_SIDE, LONG_SIDE))
    resized.save(copy, quality=95, subsampling=0)
    return resized.size


def write_coco(files: list[Path], count: int, root: Path) -> None:
    rng, images, objects = random.Random(0), [], []
    (root / "images").mkdir()
    sizes = [_coco_sized(file, root / f"{n}.jpg") for n, file in enumerate(files[:count])]
    for n in range(count):
        (root / f"images/{n:012}.jpg").symlink_to(root / f"{n % len(sizes)}.jpg")
        width, height = sizes[n % len(sizes)]
        images.append({"id": n, "file_name": f"{n:012}.jpg", "width": width, "height": height})
        for _ in range(OBJECTS):
            x, y, w, h = (rng.uniform(0.05, 0.5) * side for side in (width, height) * 2)
            outline = [x, y, x + w, y, x + w, y + h, x + w / 2, y + h / 2, x, y + h]
            shape = {"bbox": [x, y, w, h], "segmentation": [outline], "iscrowd": 0}
            objects.append(
                {"id": len(objects), "image_id": n, "category_id": rng.randrange(80), **shape}
            )
    categories = [{"id": n, "name": f"kind {n}"} for n in range(80)]
    (root / "instances.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


def detection(root: Path, keys: list[str], epochs: int) -> dict[str, Any]:
    crop = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
    joint = v2.Compose([*crop, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    with contextlib.redirect_stdout(sys.stderr):  # pycocotools prints.
        coco = CocoDetection(root / "images", str(root / "instances.json"), transforms=joint)
    options = {
        "batch_size": 32,
        "shuffle": True,
        "num_workers": usable_cores(),
        "collate_fn": as_lists,
    }
    loaders = {
        "dataloader_coco_detection": DataLoader(
            wrap_dataset_for_transforms_v2(coco, keys), **options
        )
    }
    for name in "default_pack", "originals_pack":
        loaders[name] = FastLoader(
            PackedDataset(root / name, fields=keys, transforms=joint), **options
        )
    return with_ratios(race(loaders, epochs))


def main(
    folder: Annotated[Path, typer.Argument(help="A folder of JPEGs.")],
    caption_images: Annotated[int, typer.Option(help="Images in an epoch with captions.")] = 8192,
    coco_images: Annotated[int, typer.Option(help="Images in an epoch with boxes.")] = 1500,
    epochs: Annotated[int, typer.Option(help="Epochs that are timed.")] = 3,
    results: ResultsFile = None,
) -> None:
    """Time loaders side by side."""
    files = real_jpegs(folder)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        report = {
            "cores": usable_cores(),
            "captions": captions(files, caption_images, root, epochs + 2),
        }
        write_coco(files, coco_images, root)
        for name, size in ("default_pack", 256), ("originals_pack", None):
            pack(
                root / "images",
                root / name,
                labels=root / "instances.json",
                fields="all",
                size=size,
            )
        report["boxes"] = detection(root, ["boxes", "labels"], epochs)
        report["boxes_and_masks"] = detection(root, ["boxes", "labels", "masks"], 1)
    print_and_save(report, results)


if __name__ == "__main__":
    typer.run(main)
