"""What `pack` returns."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.report import Finding, of_kind, read_report, summarise_warnings
from fastload._packer.inputs.listing import SourceListing

_EXAMPLES = 3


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
    path: Path, source: SourceListing, seconds: float, resumed: int, has_written: bool = True
) -> PackSummary:
    """Describe a pack, with the findings of the run that last wrote to it."""
    manifest = fmt.read_manifest(path.resolve())
    findings = read_report(path.resolve(), manifest, len(manifest.appends))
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
        reading=source.reading,
        examples=_examples(source),
    )


def _examples(source: SourceListing) -> list[tuple[str, str]]:
    """The first, middle and last samples' labels, from different splits if there are several."""
    splits = [split for split in source.splits if split.labelled or split.label_text]
    found = {}
    for number in range(_EXAMPLES if splits else 0):
        split = splits[number * len(splits) // _EXAMPLES]
        at = int(np.ceil(number * (len(split.files) - 1) / (_EXAMPLES - 1)))
        label = split.labels[at]
        text = (
            split.label_text(at)
            if split.label_text
            else source.classes[label]
            if label >= 0
            else ""
        )
        found[split.path(at)] = text or "no label"
    return list(found.items())
