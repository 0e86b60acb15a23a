"""Version 1 of the pack format: names, the index row and the manifest. See docs/format.md."""

import json
import os
import re
import stat
from dataclasses import asdict, dataclass
from enum import IntEnum
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from fastload import _core

FORMAT = "fastload-pack"
VERSION = 1

MANIFEST = "manifest.json"
REPORT = "report.jsonl"
INDEX = "index.bin"
PATHS = "paths.bin"
SHARD_FILE = "data.mdb"
UNFINISHED = ".fastload-unfinished"

SHARD_NAME = re.compile(r"shard-[0-9]+-[0-9]+")
SHARD_ID_KEY = b"id"
NO_LABEL = -1
MAX_CLASSES = 1 << 22  # Where labels are numbers, each number below the largest is a class.

INDEX_ROW = np.dtype(
    [
        ("offset", "<u8"),
        ("length", "<u4"),
        ("checksum", "<u4"),
        ("shard", "<u4"),
        ("record", "<u4"),
        ("width", "<u4"),
        ("height", "<u4"),
        ("label", "<i4"),
        ("codec", "<u4"),
    ]
)


# The files that a record may hold, by Pillow's names: those that it decodes itself. It hands others
# to a program (EPS to Ghostscript) or a handler (WMF), or opens whatever they wrap (IPTC).
IMAGE_FORMATS = frozenset(
    {"AVIF", "BLP", "BMP", "CUR", "DCX", "DDS", "DIB", "FITS", "FLI", "FTEX", "GBR", "GIF", "ICNS"}
    | {"ICO", "IM", "IMT", "JPEG", "JPEG2000", "MCIDAS", "MPO", "MSP", "PCD", "PCX", "PIXAR", "PNG"}
    | {"PPM", "PSD", "QOI", "SGI", "SPIDER", "SUN", "TGA", "TIFF", "WEBP", "XBM", "XPM", "XVThumb"}
)


class Codec(IntEnum):
    """What a record's bytes are."""

    JPEG = 0  # A JPEG file that the native core decodes.
    RAW = 1  # Height x width x 3 RGB bytes.
    OTHER = 2  # An image file that needs Pillow.


class DamagedPackError(OSError):
    """Part of a pack is missing, or differs from what was written."""


@dataclass(frozen=True)
class Shard:
    """One LMDB of a split."""

    name: str
    id: str
    records: int
    bytes: int


@dataclass(frozen=True)
class FileCheck:
    """The size and CRC-32C of a whole file."""

    bytes: int
    checksum: int


@dataclass(frozen=True)
class Split:
    """One dataset of a pack. The only split of a plain ImageFolder's pack is named ""."""

    name: str
    source: str
    samples: int
    skipped: int
    labelled: bool
    originals: bool
    index: FileCheck
    paths: FileCheck
    shards: list[Shard]

    @property
    def bytes(self) -> int:
        """Its size on disk, as written."""
        return self.index.bytes + self.paths.bytes + sum(shard.bytes for shard in self.shards)


@dataclass(frozen=True)
class Manifest:
    """What a pack holds."""

    settings: dict[str, Any]
    classes: list[str]
    splits: list[Split]
    report: FileCheck


def record_key(record: int) -> bytes:
    """The LMDB key of a shard's nth record."""
    return b"%08d" % record


def open_regular(path: str | bytes | Path) -> BufferedReader:
    """Open a file for reading, and refuse a pipe or device, where a read might never end."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(f"{os.fsdecode(path)} is not a regular file")
    return file


def member(pack: Path, *names: str) -> Path:
    """The path of a pack's file, which no link may lead out of the pack. `pack` is resolved."""
    path = pack.joinpath(*names)
    if not Path(os.path.realpath(path)).is_relative_to(pack):
        raise DamagedPackError(
            f"{path} is a link that leads out of the pack. Copy the pack with `cp -rL`."
        )
    return path


def encode_manifest(manifest: Manifest) -> bytes:
    """The contents of manifest.json."""
    fields = {"format": FORMAT, "version": VERSION, **asdict(manifest)}
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode() + b"\n"


def read_manifest(pack: Path) -> Manifest:
    """Read and check the manifest of the pack in a resolved directory."""
    with open_regular(member(pack, MANIFEST)) as file:
        text = file.read()
    damaged = f"{pack / MANIFEST} is damaged, or is not a fastload pack's"
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedPackError(f"{damaged}: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise DamagedPackError(f'{damaged}: its "format" is not "{FORMAT}"')
    # The version comes first, since a later one may compute its checksum differently.
    version = fields.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{pack} has pack format version {version}, but this fastload reads only up to "
            f"version {VERSION}. Upgrade fastload."
        )
    if fields.pop("checksum", None) != _checksum(fields) or version != VERSION:
        raise DamagedPackError(f"{damaged}: its checksum does not match. Restore it from a copy.")
    try:
        return _parse_manifest(fields)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedPackError(f"{damaged}: {error!r}") from None


def _checksum(fields: dict[str, Any]) -> int:
    return _core.crc32c(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def _parse_manifest(fields: dict[str, Any]) -> Manifest:
    classes = _field(fields, "classes", list)
    if not all(isinstance(name, str) for name in classes):
        raise TypeError("class names must be strings")
    return Manifest(
        settings=_field(fields, "settings", dict),
        classes=classes,
        splits=[_parse_split(split) for split in _field(fields, "splits", list)],
        report=_parse_check(fields["report"]),
    )


def _parse_split(fields: dict[str, Any]) -> Split:
    split = Split(
        name=_field(fields, "name", str),
        source=_field(fields, "source", str),
        samples=_field(fields, "samples", int),
        skipped=_field(fields, "skipped", int),
        labelled=_field(fields, "labelled", bool),
        originals=_field(fields, "originals", bool),
        index=_parse_check(fields["index"]),
        paths=_parse_check(fields["paths"]),
        shards=[_parse_shard(shard) for shard in _field(fields, "shards", list)],
    )
    if split.name.startswith(".") or "/" in split.name or "\0" in split.name:
        raise ValueError(f"{split.name!r} cannot name a split")
    records = sum(shard.records for shard in split.shards)
    if records != split.samples or split.index.bytes != records * INDEX_ROW.itemsize:
        raise ValueError(f"the counts of split {split.name!r} disagree")
    return split


def _parse_shard(fields: dict[str, Any]) -> Shard:
    if not SHARD_NAME.fullmatch(fields["name"]):
        raise ValueError(f"{fields['name']!r} cannot name a shard")
    return Shard(
        name=fields["name"],
        id=_field(fields, "id", str),
        records=_field(fields, "records", int),
        bytes=_field(fields, "bytes", int),
    )


def _parse_check(fields: dict[str, Any]) -> FileCheck:
    return FileCheck(_field(fields, "bytes", int), _field(fields, "checksum", int))


def _field(fields: dict[str, Any], name: str, kind: type) -> Any:
    value = fields[name]
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise ValueError(f"{name!r} cannot be {value!r}")
    return value
