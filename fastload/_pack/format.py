"""The pack format, versions 1 and 2: file names, index rows and the manifest.

docs/reference/format.md specifies it.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, is_dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np

from fastload import _core
from fastload._platform.files import open_regular
from fastload._platform.paths import is_inside, with_slashes

FORMAT = "fastload-pack"
VERSION = 2  # The newest. A pack with no fields and no appends is written as version 1.

MANIFEST = "manifest.json"
REPORT = "report.jsonl"
INDEX = "index.bin"
PATHS = "paths.bin"
SHARD_FILE = "data.mdb"
UNFINISHED = ".fastload-unfinished"

SHARD_NAME = re.compile(r"shard-[0-9]+-[0-9]+")
APPEND_FOLDER = re.compile(r"append-[0-9]+")
COLUMN_FILE = re.compile(r"field-[0-9]+\.(idx|bin)")
LATER_REPORT = re.compile(r"report-[0-9]+\.jsonl")
SHARD_ID_KEY = b"id"
NO_LABEL = -1
MAX_CLASSES = 1 << 22  # Numeric labels make a class of every number up to the largest.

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
FIELD_ROW = np.dtype([("offset", "<u8"), ("length", "<u4"), ("checksum", "<u4")])


# The image formats that a record may hold: those that Pillow decodes itself. Others could run code,
# since Pillow hands them to a program (EPS) or a handler (WMF), or opens what they wrap (IPTC).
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
class Field:
    """A field's name, and the kind of its values: one of `values.KIND_OF_TAG`, or "mixed"."""

    name: str
    kind: str


@dataclass(frozen=True)
class ColumnFiles:
    """The two files that hold a field's values for one part. Each value has its own checksum."""

    rows: FileCheck
    value_bytes: int


@dataclass(frozen=True)
class Part:
    """The samples that one run of the packer gave a split. `folder` is "" but for an append."""

    folder: str
    source: str
    samples: int
    index: FileCheck
    paths: FileCheck
    columns: list[ColumnFiles]


@dataclass(frozen=True)
class Split:
    """One dataset of a pack. The only split of a plain ImageFolder's pack is named "".

    `source`, `index` and `paths` are those of its first part. In version 1 that is the only one,
    and `parts` is empty.
    """

    name: str
    source: str
    samples: int
    skipped: int
    labelled: bool
    originals: bool
    index: FileCheck
    paths: FileCheck
    shards: list[Shard]
    fields: Sequence[Field] = ()
    parts: Sequence[Part] = ()

    @property
    def all_parts(self) -> Sequence[Part]:
        """Its parts, in any version."""
        return self.parts or [Part("", self.source, self.samples, self.index, self.paths, [])]

    def folder_of(self, part: Part) -> str:
        """A part's folder, from the pack's."""
        return "/".join(filter(None, (self.name, part.folder)))

    @property
    def bytes(self) -> int:
        """Its size on disk, as written."""
        size = sum(part.index.bytes + part.paths.bytes for part in self.all_parts)
        size += sum(c.rows.bytes + c.value_bytes for part in self.parts for c in part.columns)
        return size + sum(shard.bytes for shard in self.shards)


@dataclass(frozen=True)
class Manifest:
    """What a pack holds."""

    settings: dict[str, Any]
    classes: list[str]
    splits: list[Split]
    report: FileCheck
    appends: Sequence[FileCheck] = ()  # The report of each.

    @property
    def version(self) -> int:
        """The oldest format that can hold it."""
        return 2 if self.appends or any(split.parts for split in self.splits) else 1


def append_folder(number: int) -> str:
    """The folder within each split that the nth append writes. The first run is number 0."""
    return f"append-{number}" if number else ""


def report_name(number: int) -> str:
    """The report of the nth append."""
    return f"report-{number}.jsonl" if number else REPORT


def column_files(number: int) -> tuple[str, str]:
    """The files of the nth field's rows, and of its values."""
    return f"field-{number}.idx", f"field-{number}.bin"


def can_name_a_split(name: str) -> bool:
    """A split's name becomes a folder's, so it may not lead out of the pack."""
    return not (name.startswith(".") or "/" in with_slashes(name) or "\0" in name)


def record_key(record: int) -> bytes:
    """The LMDB key of a shard's nth record."""
    return b"%08d" % record


def member(pack: Path, *names: str) -> Path:
    """The path of a file in a resolved pack. Raises if a link leads it out of the pack."""
    path = pack.joinpath(*names)
    if not is_inside(os.path.realpath(path), pack):
        raise DamagedPackError(
            f"{path} is a link that leads out of the pack. Copy the pack with `cp -rL`."
        )
    return path


def encode_manifest(manifest: Manifest) -> bytes:
    """The contents of manifest.json."""
    fields = {"format": FORMAT, "version": manifest.version, **asdict(manifest)}
    if manifest.version == 1:
        del fields["appends"]
        for split in fields["splits"]:
            del split["fields"], split["parts"]
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode() + b"\n"


def read_manifest(pack: Path) -> Manifest:
    """Read and check the manifest of the pack in a resolved directory."""
    with open_regular(member(pack, MANIFEST)) as file:
        return parse_manifest(file.read(), pack)


def parse_manifest(text: bytes, pack: Any) -> Manifest:
    """Check the contents of a manifest.json. `pack` is its directory or `Store`, for messages."""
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
    if fields.pop("checksum", None) != _checksum(fields) or version not in (1, 2):
        raise DamagedPackError(f"{damaged}: its checksum does not match. Restore it from a copy.")
    try:
        manifest: Manifest = _parse(Manifest, fields)
        _check_manifest(manifest)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedPackError(f"{damaged}: {error!r}") from None
    return manifest


def _checksum(fields: dict[str, Any]) -> int:
    return _core.crc32c(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def _parse(kind: Any, fields: dict[str, Any]) -> Any:
    """Build one of this module's dataclasses from JSON, checking each value's declared type."""
    values = {}
    for name, declared in kind.__annotations__.items():
        if get_origin(declared) is Sequence:  # What version 2 added.
            values[name] = tuple(
                _parse(get_args(declared)[0], each) for each in fields.get(name, ())
            )
            continue
        value = fields[name]
        if is_dataclass(declared):
            value = _parse(declared, value)
        elif type(value) is not (get_origin(declared) or declared) or (
            declared is int and value < 0
        ):
            raise ValueError(f"{name!r} cannot be {value!r}")
        elif isinstance(value, list) and is_dataclass(item := get_args(declared)[0]):
            value = [_parse(item, each) for each in value]
        values[name] = value
    return kind(**values)


def _check_manifest(manifest: Manifest) -> None:
    """Names become paths, so none may lead out of the pack."""
    if not all(isinstance(name, str) for name in manifest.classes):
        raise TypeError("class names must be strings")
    for split in manifest.splits:
        for shard in split.shards:
            folder, slash, name = shard.name.rpartition("/")
            if not SHARD_NAME.fullmatch(name) or (slash and not APPEND_FOLDER.fullmatch(folder)):
                raise ValueError(f"{shard.name!r} cannot name a shard")
        if not can_name_a_split(split.name):
            raise ValueError(f"{split.name!r} cannot name a split")
        records = sum(shard.records for shard in split.shards)
        agree = records == split.samples == sum(part.samples for part in split.all_parts)
        for part in split.all_parts:
            if part.folder and not APPEND_FOLDER.fullmatch(part.folder):
                raise ValueError(f"{part.folder!r} cannot name a part")
            agree &= part.index.bytes == part.samples * INDEX_ROW.itemsize
            sizes = [column.rows.bytes for column in part.columns]
            agree &= sizes == [part.samples * FIELD_ROW.itemsize] * len(split.fields)
        if not agree:
            raise ValueError(f"the counts of split {split.name!r} disagree")
