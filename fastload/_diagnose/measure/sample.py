"""Draws a bounded sample of a folder of images, across its classes."""

import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fastload._pack import format as fmt
from fastload._pack.locations import require_local
from fastload._pack.reader import SplitReader, select_splits
from fastload._packer.inputs.splits import read_source

# Keeps the time that packing takes within bounds when the images are huge.
MOST_BYTES = 400 * 2**20


@dataclass(frozen=True)
class Sample:
    """Image files with their labels, out of `total` in the folder or in its `split`."""

    files: list[tuple[Path, int]]
    total: int
    split: str | None


def draw_sample(root: Path, limit: int, most_bytes: int = MOST_BYTES) -> Sample:
    """Take up to `limit` images, from the training split if there is one. No image is opened."""
    check_folder(root)
    if is_pack(root):
        raise ValueError(f"{root} is a pack. Give the folder of images that it was made from.")
    splits = read_source(str(root), splits=None, unlabelled=True).splits
    split = max(splits, key=lambda split: (not split.for_evaluation, len(split.files)))
    total = len(split.files)
    count = min(limit, total)
    # The files are sorted by class, so even steps take from each class in proportion.
    positions = [step * total // count for step in range(count)]
    random.Random(0).shuffle(positions)
    files = [
        (Path(split.root + split.files[i]).absolute(), int(split.labels[i])) for i in positions
    ]
    return Sample(list(_within(most_bytes, files)), total, split.name or None)


def check_folder(root: Path) -> None:
    require_local(root, "The folder or pack to measure")
    if not root.exists():
        raise FileNotFoundError(
            f"{root} does not exist. Give a folder of images, a pack or no path."
        )
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is a file. Give a folder of images, a pack or no path.")


def is_pack(root: Path) -> bool:
    """Whether `root` is a pack, finished or not, or one of its splits."""
    return any(
        (pack / fmt.UNFINISHED).exists()
        or ((pack / fmt.MANIFEST).exists() and (pack / fmt.REPORT).exists())
        for pack in (root, root.parent)
    )


def training_split(root: Path) -> SplitReader:
    """The split of a pack that `root` names, or else the one to train on."""
    pack, manifest, splits = select_splits(root)
    split = max(splits, key=lambda split: (split.name.startswith("train"), split.samples))
    if not split.samples:
        raise ValueError(f"{root} holds no images.")
    return SplitReader(pack, manifest.classes, split)


def _within(most_bytes: int, files: list[tuple[Path, int]]) -> Iterator[tuple[Path, int]]:
    for file, label in files:
        yield file, label
        with suppress(OSError):  # Packing counts it as unreadable.
            most_bytes -= file.stat().st_size
        if most_bytes <= 0:
            return
