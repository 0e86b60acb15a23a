"""What `pack` returns."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.locations import Location, Reader, manifest_at, reader_of
from fastload._pack.report import Finding, of_kind, read_report, summarise_warnings
from fastload._pack.values import Array, ImageFile, parse
from fastload._packer.inputs.listed import TAGS_FIELD

_EXAMPLES = 3
_SHOWN = 80  # Characters of a value.


@dataclass(frozen=True)
class SplitSummary:
    """One split of a new pack. `name` is None if the source had no splits."""

    name: str | None
    samples: int
    shards: int
    bytes: int
    originals: bool
    fields: dict[str, str] = field(default_factory=dict)  # The kind of each.


@dataclass(frozen=True)
class PackSummary:
    """What `pack` wrote. `skipped` and `notes` hold (path, reason) pairs.

    After an append, the counts are the whole pack's, and `added` says how many samples are new.
    `reading` tells how the source was read, and `examples` holds a few (path, label) pairs.
    """

    path: str
    samples: int
    classes: int
    bytes: int
    seconds: float
    resumed: int
    splits: list[SplitSummary]
    warnings: list[str]
    skipped: list[tuple[str, str]] = field(repr=False)
    notes: list[tuple[str, str]] = field(repr=False)
    added: int = 0
    reading: list[str] = field(default_factory=list, repr=False)
    examples: list[tuple[str, str]] = field(default_factory=list, repr=False)


def summarise(
    path: Location, reading: list[str], seconds: float, resumed: int, has_written: bool = True
) -> PackSummary:
    """Describe a pack, with the findings of the run that last wrote to it."""
    pack = path.resolve() if isinstance(path, Path) else path
    manifest = manifest_at(pack)
    findings = read_report(pack, manifest, len(manifest.appends))
    folder = fmt.append_folder(len(manifest.appends))
    parts = [part for split in manifest.splits for part in split.all_parts if part.folder == folder]
    if not has_written:
        findings, parts = (
            [Finding("note", str(path), "unchanged: it has every readable image already")],
            [],
        )
    splits = [
        SplitSummary(
            *(split.name or None, split.samples, len(split.shards), split.bytes, split.originals),
            fields={each.name: each.kind for each in split.fields},
        )
        for split in manifest.splits
    ]
    return PackSummary(
        path=str(path),
        samples=sum(split.samples for split in splits),
        classes=len(manifest.classes),
        bytes=sum(split.bytes for split in splits),
        seconds=seconds,
        resumed=resumed,
        splits=splits,
        warnings=summarise_warnings(findings, manifest.settings["apply_exif"]),
        skipped=of_kind("skipped", findings),
        notes=of_kind("note", findings),
        added=sum(part.samples for part in parts),
        reading=reading,
        examples=_examples(pack, manifest),
    )


def _examples(pack: Location, manifest: fmt.Manifest) -> list[tuple[str, str]]:
    """The first, middle and last of the newest samples, from different splits if there are any."""
    folder = fmt.append_folder(len(manifest.appends))
    splits = [
        split
        for split in manifest.splits
        if (split.labelled or split.fields)
        and split.all_parts[-1].folder == folder
        and split.all_parts[-1].samples
    ]
    found, reader = {}, None
    for number in range(_EXAMPLES if splits else 0):
        split = splits[number * len(splits) // _EXAMPLES]
        if reader is None or reader.split is not split:
            reader = reader_of(pack, manifest, split)
        count = split.all_parts[-1].samples
        sample = split.samples - count + math.ceil(number * (count - 1) / (_EXAMPLES - 1))
        found[reader.path(sample)] = _label_text(reader, sample)
    return list(found.items())


def _label_text(reader: Reader, sample: int) -> str:
    """A sample's class or classes, or else its first field."""
    label, names = int(reader.rows["label"][sample]), [each.name for each in reader.split.fields]
    if reader.split.labelled:
        return reader.classes[label] if label >= 0 else "no label"
    name = TAGS_FIELD if TAGS_FIELD in names else names[0]
    value = parse(reader.column(name).read(np.array([sample]))[0])
    if not isinstance(value, Array):
        return f"{name}: {'an image' if isinstance(value, ImageFile) else repr(value)[:_SHOWN]}"
    if name == TAGS_FIELD and reader.classes and value.data.ndim == 1:
        numbers = np.flatnonzero(value.data) if value.data.dtype.kind == "f" else value.data
        known = (reader.classes[n] for n in numbers.tolist() if n in range(len(reader.classes)))
        return " + ".join(dict.fromkeys(known))[:_SHOWN] or "no label"
    return f"{name}: {value.kind} of shape {value.data.shape}"
