"""Notices a transform whose output is larger than the images that a pack has shrunk."""

import math
from collections import UserDict
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload import _core
from fastload._loader.advice.attributes import attributes_of, find, leaves_of, loads_as
from fastload._pack.dataset import PackedDataset
from fastload._pack.format import Codec, read_manifest
from fastload._pack.split import BaseReader
from fastload._recipe.compiler import flatten, is_known

# Width and height. Where the aspect ratio varies from image to image, both are the short side.
Size = tuple[int, int]

_ROWS_LOOKED_AT, _RECORDS_LOOKED_AT, _MEMBERS_LOOKED_AT = 1024, 8, 16


def size_with_room(side: int) -> int:
    """The `--size` for crops of `side` px, as the usual recipe crops 224 px from 256."""
    return round(side * 256 / 224)


def too_small_pack(dataset: Any, batch: Any, *, has_collate: bool, settled: set[Any]) -> str | None:
    """The warning, if one is due. `settled` holds the cases that need no second look."""
    for pack, is_wrapped in _packs_in(dataset):
        reader = attributes_of(pack).get("_reader")
        if reader is None or reader.split.originals:
            continue
        size = _output_size(pack, batch, is_wrapped=is_wrapped, has_collate=has_collate)
        if size is None or (case := (str(reader.pack), reader.split.name, size)) in settled:
            continue
        settled.add(case)
        if found := _shortfall(reader, size):
            stored, needed = found
            return (
                f"The pack's images are smaller than the transform's output: {str(pack.root)!r} "
                f"was shrunk to {stored} px, and the transform gives {size[1]}x{size[0]} px. "
                f"That costs accuracy. Pack the originals again with --size {needed} at least, or "
                f"with --size {size_with_room(needed)} to leave room for cropping."
            )
    return None


def _packs_in(dataset: Any) -> Iterator[tuple[PackedDataset, bool]]:
    """Each, and whether a Dataset of the user's stands between it and the loader."""
    for number, leaf in enumerate(leaves_of(dataset)):
        if issubclass(type(leaf), PackedDataset):
            yield leaf, not loads_as(leaf, PackedDataset)
        elif number < _MEMBERS_LOOKED_AT:  # Searching is slow beside the rest of starting an epoch.
            held = find(leaf, lambda _, value: issubclass(type(value), PackedDataset))
            yield from ((pack, True) for _, pack in held)


def _output_size(
    pack: PackedDataset, batch: Any, *, is_wrapped: bool, has_collate: bool
) -> Size | None:
    """What the last step that sets a size asks for, or the batch's if unknown code follows it.

    A border that `Pad` or a `collate_fn` adds enlarges nothing, and so is not counted.
    """
    attributes = attributes_of(pack)
    joint = attributes.get("transforms") if attributes.get("_has_targets") else None
    is_certain, is_padded = not is_wrapped, False
    for step in reversed([*flatten(joint), *flatten(attributes.get("transform"))]):
        if not is_known(type(step)) or hasattr(step, "transforms"):
            is_certain = False
        elif asked := _size_asked_by(step):
            if is_certain or (seen := _size_in(batch)) is None:
                return asked
            return min(asked, seen, key=min) if is_padded or has_collate else seen
        else:
            is_padded |= type(step).__name__ == "Pad"
    return None if is_certain or is_padded else _size_in(batch)


def _size_asked_by(step: Any) -> Size | None:
    size: Any = getattr(step, "size", getattr(step, "crop_size", None))
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if not sides or not all(isinstance(side, int | np.integer) for side in sides):
        return None
    return int(sides[-1]), int(sides[0])


def _size_in(batch: Any, depth: int = 0) -> Size | None:
    """That of the largest images in a batch."""
    kind = type(batch)
    if issubclass(kind, Image.Image):
        return (min(batch.size),) * 2
    if issubclass(kind, torch.Tensor | np.ndarray):
        return None if getattr(batch, "is_nested", False) else _size_of_shape(tuple(batch.shape))
    if issubclass(kind, UserDict):  # As transformers' batches are.
        return _size_in(attributes_of(batch).get("data"), depth)
    if is_dataclass(kind):
        batch, kind = {each.name: getattr(batch, each.name, None) for each in fields(kind)}, dict
    if depth > 3 or not issubclass(kind, list | tuple | dict):
        return None
    members = islice(batch.values() if issubclass(kind, dict) else batch, _MEMBERS_LOOKED_AT)
    sizes = [size for member in members if (size := _size_in(member, depth + 1))]
    # What follows the images in a pair is their target.
    is_pair = depth == 0 and not issubclass(kind, dict)
    return max(sizes[:1] if is_pair else sizes, key=min, default=None)


def _size_of_shape(shape: tuple[int, ...]) -> Size | None:
    if len(shape) < 3 or not {shape[-3], shape[-1]} & {1, 3}:
        return None
    height, width = shape[-2:] if shape[-3] in (1, 3) else shape[-3:-1]
    is_stack = math.prod(shape[:-3]) > 1
    return (width, height) if is_stack else (min(width, height),) * 2


def _shortfall(reader: BaseReader[Any], size: Size) -> tuple[int, int] | None:
    """The pack's `--size`, and the least that would cover the output, if that is more."""
    numbers = np.arange(0, len(reader.rows), max(1, len(reader.rows) // _ROWS_LOOKED_AT))
    rows = reader.rows[numbers]
    short_sides = np.minimum(rows["width"], rows["height"])
    # Shrinking gives exactly `--size`, and nothing stays larger.
    stored = int(short_sides.max(initial=0))
    if not stored:
        return None
    rows, numbers = rows[short_sides == stored], numbers[short_sides == stored]
    enlargement = np.median(np.maximum(size[0] / rows["width"], size[1] / rows["height"]))
    needed = round(stored * float(enlargement), 3)
    # Less than a pixel more comes from rounding the long side.
    is_short = needed >= stored + 1
    return (
        (stored, math.ceil(needed)) if is_short and _were_shrunk(reader, numbers, stored) else None
    )


def _were_shrunk(reader: BaseReader[Any], numbers: Any, side: int) -> bool:
    """An original may have had just that size. It is then kept, and so is not our own JPEG."""
    try:
        if reader.is_remote:
            from fastload._pack.remote_files import fetch_manifest

            settings = fetch_manifest(reader.pack).settings
        else:
            settings = read_manifest(reader.pack).settings
        if settings["size"] != side or settings["raw"]:
            return bool(settings["size"] == side)
        jpegs = numbers[reader.rows["codec"][numbers] == Codec.JPEG]
        blank = np.zeros((8, 8, 3), np.uint8)
        ours = _header(_core.encode_jpeg(blank, settings["quality"], settings["subsampling"]))
        few = jpegs[:: max(1, len(jpegs) // _RECORDS_LOOKED_AT)]
        return len(few) > 0 and any(_header(data) == ours for data in reader.read_some(few))
    except (OSError, ValueError, KeyError):  # The pack has gone or changed, which loading reports.
        return False


def _header(jpeg: bytes) -> bytes:
    """What the encoder's settings decide: all before the frame's size, and the components after."""
    frame = jpeg.find(b"\xff\xc0")
    return jpeg[: frame + 5] + jpeg[frame + 9 : frame + 19]
