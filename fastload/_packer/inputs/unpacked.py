"""Read a folder that `fastload unpack` wrote, with its classes and samples in their old order."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastload._pack.report import Finding
from fastload._pack.unpack import DESCRIPTION, FIELD_FOLDER, METADATA, field_name
from fastload._pack.values import TYPE_KEY, Array, ImageFile, from_json
from fastload._packer.inputs.listing import check_split_name
from fastload._packer.inputs.masks import mask_from_file
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.scan import Tree, read_file
from fastload._packer.inputs.stream import Sample, Stream
from fastload._platform.paths import leads_out


def is_unpacked(root: str) -> bool:
    """Whether `unpack` wrote a folder, or the one whose split it is."""
    is_split = Path(root, METADATA).is_file() and Path(root, "..", DESCRIPTION).is_file()
    return is_split or Path(root, DESCRIPTION).is_file()


def read_unpacked(root: str, options: ReadOptions) -> Stream:
    """The samples that its metadata.jsonl files list."""
    options.allow_only("a folder that `fastload unpack` wrote", "splits", "fields", "unlabelled")
    is_whole = Path(root, DESCRIPTION).is_file()
    path = Path(root, "" if is_whole else "..", DESCRIPTION)
    try:
        told = json.loads(path.read_bytes())
        classes, is_finished = [str(name) for name in told["classes"]], told["finished"]
        splits = [check_split_name(name) for name in told["splits"]] if is_whole else [""]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Unpack the pack again.") from None
    if not is_finished:
        raise ValueError(f"Unpacking into {root} was stopped. Remove it, and unpack again.")
    findings: list[Finding] = []
    samples = (each for name in splits for each in _samples(root, name, options, findings))
    reading = f"The source was unpacked from a pack: samples and labels are those in {METADATA}."
    return Stream(samples, root, reading, classes, None, findings)


def _samples(
    root: str, split: str, options: ReadOptions, findings: list[Finding]
) -> Iterator[Sample]:
    folder, tree = f"{root}{split}/" if split else root, Tree()
    tree.left_out.add(f"{folder}{FIELD_FOLDER}/")
    unlisted = set(tree.list_images(folder, "", []))
    with Path(folder, METADATA).open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = from_json(line, other=_own_mark)
                name, label = row.pop("file_name"), row.pop("label", None)
                row = {field_name(key): value for key, value in row.items()}
                fields = {
                    key: _value(folder, row[key]) for key in options.choose_fields([*row], root)
                }
                image = _inside(folder, name)
            except (
                ValueError,
                OSError,
                KeyError,
                TypeError,
                AttributeError,
                RecursionError,
            ) as error:
                raise ValueError(f"{folder}{METADATA}: line {number} is wrong: {error}") from None
            unlisted.discard(name)
            yield Sample(split, image.removeprefix(root), image, label, fields)
    findings += [
        Finding("note", folder + name, f"left out: not in {METADATA}") for name in sorted(unlisted)
    ]


@dataclass(frozen=True)
class _FieldFile:
    kind: str
    name: str


def _own_mark(found: dict[str, Any]) -> Any:
    """Read while parsing: afterwards a user's dict with the same keys would look the same."""
    kind = found.get(TYPE_KEY)
    if kind == "str_pieces":
        return "".join(found["items"])
    return _FieldFile(kind, found["file_name"]) if kind in ("image_file", "mask_file") else found


def _value(folder: str, value: Any) -> Any:
    if not isinstance(value, _FieldFile):
        return value
    data = read_file(_inside(folder, value.name))
    if value.kind == "image_file":
        return ImageFile(data)
    if value.name.endswith(".npy"):
        return Array("mask", np.load(io.BytesIO(data), allow_pickle=False))
    return mask_from_file(data)


def _inside(folder: str, name: str) -> str:
    if leads_out(name):
        raise ValueError(f"{name!r} leads out of the folder")
    return folder + name
