"""Describe a pack from its manifest, indexes and report, without reading a record."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.locations import Reader, locate
from fastload._pack.report import of_kind, read_report, summarise_warnings


@dataclass(frozen=True)
class FieldInfo:
    """One field of a split."""

    name: str
    kind: str
    bytes: int


@dataclass(frozen=True)
class SplitInfo:
    """One split. `width` and `height` hold the least, the median and the greatest."""

    name: str | None
    source: str
    samples: int
    skipped: int
    shards: int
    bytes: int
    labelled: bool
    originals: bool
    codecs: dict[str, int]
    width: list[int]
    height: list[int]
    class_counts: list[int]
    fields: list[FieldInfo]
    appends: int


@dataclass(frozen=True)
class PackInfo:
    """What `fastload info` shows."""

    path: str
    version: int
    samples: int
    bytes: int
    settings: dict[str, Any]
    classes: list[str]
    splits: list[SplitInfo]
    warnings: list[str]
    skipped: list[tuple[str, str]]
    notes: list[tuple[str, str]]


def describe_pack(root: str | os.PathLike[str]) -> PackInfo:
    """Describe a pack, or the split that `root` names."""
    found = locate(root)
    pack, manifest, splits = found.location, found.manifest, found.splits()
    findings = read_report(pack, manifest)
    return PackInfo(
        path=str(pack),
        version=manifest.version,
        samples=sum(split.samples for split in splits),
        bytes=sum(split.bytes for split in splits),
        settings=manifest.settings,
        classes=manifest.classes,
        splits=[_describe_split(found.reader(split)) for split in splits],
        warnings=summarise_warnings(findings, bool(manifest.settings.get("apply_exif"))),
        skipped=of_kind("skipped", findings),
        notes=of_kind("note", findings),
    )


def _describe_split(reader: Reader) -> SplitInfo:
    split, rows = reader.split, reader.rows
    return SplitInfo(
        name=split.name or None,
        source=split.source,
        samples=split.samples,
        skipped=split.skipped,
        shards=len(split.shards),
        bytes=split.bytes,
        labelled=split.labelled,
        originals=split.originals,
        codecs={c.name.lower(): int(np.count_nonzero(rows["codec"] == c)) for c in fmt.Codec},
        width=_spread(rows["width"]),
        height=_spread(rows["height"]),
        class_counts=np.bincount(rows["label"] + 1, minlength=len(reader.classes) + 1)[1:].tolist(),
        fields=[
            FieldInfo(
                each.name, each.kind, sum(part.columns[n].value_bytes for part in split.parts)
            )
            for n, each in enumerate(split.fields)
        ],
        appends=sum(bool(part.folder) for part in split.parts),
    )


def _spread(values: NDArray[Any]) -> list[int]:
    return [int(q) for q in np.quantile(values, [0, 0.5, 1], method="lower")] if len(values) else []
