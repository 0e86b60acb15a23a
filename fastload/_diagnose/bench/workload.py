"""Turns a sample into three datasets of the same images: the files, their pack, and its records."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from PIL import Image, ImageOps
from torch.utils.data import Dataset, Subset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader

from fastload._diagnose.bench.failure import describe_error
from fastload._diagnose.measure.batches import tensors_in
from fastload._diagnose.measure.sample import Sample
from fastload._loader.advice.pack_size import size_with_room
from fastload._pack.dataset import PackedDataset
from fastload._pack.reader import open_split
from fastload._packer.pack import DEFAULT_SIZE, pack
from fastload._platform.files import link_or_copy


@dataclass(frozen=True)
class DataFacts:
    """`images` distinct ones, drawn from `total`, are listed as datasets of `entries` samples.

    What is not known, or does not apply to the kind of data, is None.
    """

    images: int | None
    total: int | None
    entries: int | None
    unreadable: int = 0
    classes: int | None = None
    split: str | None = None
    original_kb: float | None = None
    packed_kb: float | None = None
    pack_flags: str = ""  # With these, `fastload pack` makes the pack that was measured.


@dataclass(frozen=True)
class Workload:
    """`resized` has the very bytes of `packed`, as files, for the stock loader to read."""

    originals: ImageFolder
    resized: ImageFolder
    packed: Dataset[Any]
    facts: DataFacts


def prepare_workload(
    sample: Sample,
    scratch: Path,
    transform: Callable[[Any], Any],
    min_entries: int = 0,
    size: int = DEFAULT_SIZE,
) -> Workload:
    """Make a pack of the sample. Files that cannot be packed are left out everywhere."""
    links, pack_path, records = scratch / "links", scratch / "pack.lmdb", scratch / "records"
    _link_sample(sample, links)
    try:
        pack(links, pack_path, splits=False, size=size)
    except ValueError as error:
        example = sample.files[0][0]
        raise ValueError(f"None of the images drawn can be read, such as {example}.") from error
    packed = PackedDataset(pack_path, transform)
    reader = open_split(pack_path, None)
    originals = [sample.files[int(Path(link).stem)][0] for link in reader.paths()]
    resized = [records / Path(link).relative_to(links) for link in reader.paths()]
    for number, file in enumerate(resized):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(reader.read(number))

    order = [entry % len(packed) for entry in range(max(min_entries, len(packed)))]

    def folder_of(files: list[Path]) -> ImageFolder:
        # Reading `samples` as given spares the loaders the cost of following links.
        dataset = ImageFolder(records, transform)
        dataset.samples = dataset.imgs = [(str(files[i]), packed.targets[i]) for i in order]
        dataset.targets = [label for _, label in dataset.samples]
        return dataset

    facts = DataFacts(
        images=len(packed),
        total=sample.total,
        entries=len(order),
        unreadable=len(sample.files) - len(packed),
        classes=len(set(packed.targets)),
        split=sample.split,
        original_kb=_mean_kb(originals),
        packed_kb=_mean_kb(resized),
        pack_flags=f"--size {size}" + " --unlabelled" * any(y < 0 for _, y in sample.files),
    )
    repeated = Subset(packed, order) if len(order) > len(packed) else packed
    return Workload(folder_of(originals), folder_of(resized), repeated, facts)


def pack_size_for(sample: Sample, transform: Callable[[Any], Any]) -> int:
    """A size at which the transform's output loses no more than a 224 px crop does by default."""
    for file, _ in sample.files:
        try:
            image = pil_loader(file)
        except (OSError, Image.DecompressionBombError):
            continue
        try:
            batch = default_collate([transform(image)])
        except Exception as error:
            raise ValueError(
                "The transform must take a PIL image and give tensors, but it raised "
                + describe_error(error)
            ) from error
        sides = [max(tensor.shape[1:]) for tensor in tensors_in(batch) if tensor.ndim > 2]
        size = max([DEFAULT_SIZE, *map(size_with_room, sides)])
        _check_shrunk(image, size, transform)
        return size
    return DEFAULT_SIZE  # Packing will say that none can be read.


def _check_shrunk(image: Image.Image, size: int, transform: Callable[[Any], Any]) -> None:
    try:
        transform(ImageOps.cover(image, (size, size)) if min(image.size) > size else image)
    except Exception as error:
        raise ValueError(
            f"The transform fails on an image that is shrunk to {size} px, as in bench's pack: "
            f"{describe_error(error)}. Give your dataset with --dataset, which is not packed."
        ) from error


def _link_sample(sample: Sample, root: Path) -> None:
    for number, (file, label) in enumerate(sample.files):
        link = root / f"class{label}" / f"{number}{file.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(file, link)


def _mean_kb(files: list[Path]) -> float:
    return mean(file.stat().st_size for file in files) / 1000
