"""Packs, loads and benches with the installed fastload, in a temporary folder."""

import importlib.resources
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

import fastload
import fastload._core

PACKAGE = Path(fastload.__file__).parent
LIBRARIES = PACKAGE.with_name("fastload.libs")


def check_files() -> None:
    assert PACKAGE.is_relative_to(sys.prefix), f"imported {fastload.__file__}"
    for name in ("py.typed", "_core.pyi"):
        assert (importlib.resources.files(fastload) / name).is_file(), f"{name} is missing"
    if sys.platform == "linux" and LIBRARIES.is_dir():
        mapped = [each.path for each in psutil.Process().memory_maps()]
        for name in ("libjpeg", "libdeflate", "libwebp"):
            assert any(f"fastload.libs/{name}" in path for path in mapped), f"{name} is not ours"


def write_images() -> None:
    for number in range(24):
        folder = Path("images", str(number % 3))
        folder.mkdir(parents=True, exist_ok=True)
        bands = [Image.effect_noise((20 + number, 24), 60) for _ in range(3)]
        suffix = {0: "png", 1: "webp"}.get(number, "jpg")
        Image.merge("RGB", bands).resize((400 + number, 300)).save(folder / f"{number}.{suffix}")


def run_command(*arguments: str) -> None:
    print("$ fastload", *arguments, flush=True)
    subprocess.run([Path(sysconfig.get_path("scripts"), "fastload"), *arguments], check=True)


def compare_with_dataloader() -> None:
    steps = [transforms.Resize(128), transforms.CenterCrop(112), transforms.PILToTensor()]
    dataset = fastload.PackedDataset("out.lmdb", transforms.Compose(steps))
    ((theirs, their_labels),) = DataLoader(dataset, 24)
    for options in {"engine": "native"}, {"exact": True}:
        loader = fastload.FastLoader(dataset, 24, num_workers=2, **options)
        ((ours, our_labels),) = loader
        assert torch.equal(our_labels, their_labels), f"other labels with {options}"
        assert torch.equal(ours, theirs), f"other pixels with {options}"
        print(f"{loader.explain()}\nThe batch is DataLoader's, byte for byte.")


if __name__ == "__main__":
    check_files()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        write_images()
        run_command("pack", "images", "out.lmdb")
        compare_with_dataloader()
        quick = "--workers", "1", "--batch-size", "8", "--turns", "1", "--seconds", "0.1"
        run_command("bench", "images", *quick)
