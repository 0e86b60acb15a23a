"""Fixtures: packs that lie both on the local disk and in the bucket. Do not change them."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1

import fastload
from support.buckets import Bucket

CROP = v1.Compose([v1.CenterCrop(16), v1.PILToTensor()])
RANDOM_CROP = v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.ToTensor()])


class Twins(NamedTuple):
    path: Path
    url: str

    @property
    def size(self):
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())


def noise_jpeg(seed, side=48, kind="JPEG"):
    """Of a little under one of LMDB's pages, by default."""
    pixels = np.random.RandomState(seed).randint(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=95)
    return file.getvalue()


def numbered_pack(path, count, seed=0, **options):
    """Each sample's label is its number."""
    samples = ((noise_jpeg(seed + number), number) for number in range(count))
    fastload.pack(samples, path, size=None, **options)
    return path


def twins(path, minio_root):
    return Twins(path, Bucket(minio_root, None).upload(path))


@pytest.fixture(scope="session")
def small_twins(tmp_path_factory, minio_root):
    """48 samples in several shards."""
    path = tmp_path_factory.mktemp("small") / "pack"
    return twins(numbered_pack(path, 48, shard_size=1 << 20), minio_root)


@pytest.fixture(scope="session")
def large_twins(tmp_path_factory, minio_root):
    """2,048 samples, of about 8 MB in all."""
    return twins(numbered_pack(tmp_path_factory.mktemp("large") / "pack", 2048), minio_root)


def folder_bytes(folder):
    """The larger of the apparent size and the blocks of all that lies under it."""
    found = [path.stat() for path in (folder, *folder.rglob("*"))]
    blocks = sum(getattr(each, "st_blocks", 0) for each in found)
    return max(sum(each.st_size for each in found), 512 * blocks)
