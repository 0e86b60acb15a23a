"""Find where each member of a tar or zip lies, so that any can be read at any time.

A compressed tar can be read only in order, so its members are copied to the scratch file. Members'
names are only ever keys: nothing is written under them.
"""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from fastload._pack.report import Finding
from fastload._packer.inputs import tar
from fastload._packer.inputs.scan import check_size
from fastload._packer.inputs.scratch import Scratch
from fastload._platform.files import open_descriptor, read_at
from fastload._platform.paths import long_form
from fastload._storage.faults import raise_if_machine_fault

MAX_NESTING = 3  # Archives within archives, counting the outermost.
MAX_FOLDER_DEPTH = 64
MAX_NAME_BYTES = 4096
# Images hardly compress, so an archive may unpack to this many times its size, and this much more.
MAX_GROWTH, FREE_BYTES = 200, 256 << 20

_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz|zip)$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_DAMAGE = (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ZIP_HEADER = struct.Struct("<4s22xHH")
_PIECE = 1 << 20
_MOST_LINKS = 16


class Place(NamedTuple):
    """A member's bytes. In a zip, `offset` is its header's, and `zipped` says how it is stored."""

    file: str | Scratch
    offset: int
    size: int
    zipped: tuple[int, int, int] | None = None  # The method, the stored size and the CRC-32.

    def read(self) -> bytes:
        """The member's contents."""
        check_size(self.size)
        if self.zipped is None:
            data = _read(self.file, self.offset, self.size)
        else:
            method, length, checksum = self.zipped
            check_size(length)
            header = _read(self.file, self.offset, _ZIP_HEADER.size).ljust(_ZIP_HEADER.size)
            _, name, extra = _ZIP_HEADER.unpack(header)
            data = _read(self.file, self.offset + len(header) + name + extra, length)
            try:
                if method == zipfile.ZIP_DEFLATED:
                    data = zlib.decompressobj(-15).decompress(data, self.size + 1)
            except zlib.error:
                data = b""
            if zlib.crc32(data) != checksum:
                raise ValueError("its checksum in the zip does not match")
        if len(data) != self.size:
            raise ValueError("the archive is cut short")
        return data


# By name. A folder's name ends with a slash, and it has no place.
Members = dict[str, Place | None]


def is_archive(name: str) -> bool:
    """Whether a file is named like a tar or a zip."""
    return bool(_SUFFIX.search(name)) and not posixpath.basename(name).startswith("._")


def archive_stem(name: str) -> str:
    """An archive's name, less its folders and its suffix."""
    return _SUFFIX.sub("", posixpath.basename(name))


class ArchiveReader:
    """Lists one archive on disk, and those within it, under one limit of size."""

    def __init__(self, path: str, scratch: Scratch, findings: list[Finding]) -> None:
        self.path, self._scratch, self._findings = path, scratch, findings
        self.place = Place(path, 0, Path(long_form(path)).stat().st_size)
        # The files of the outermost tar whose names come again, as WebDataset's keys may.
        self.replaced: list[tuple[str, Place]] = []
        self.repeats: list[Finding] = []  # Notes on all such names, for when they mean a loss.
        self._bytes_left = FREE_BYTES + MAX_GROWTH * self.place.size

    def members(self, place: Place, name: str, depth: int = 1) -> Members:
        """The members of the archive at a place. `name` is its path, for messages."""
        if depth > MAX_NESTING:
            raise ValueError(
                f"{name} is an archive nested deeper than the limit of {MAX_NESTING}. Unpack the "
                "outer ones first."
            )
        try:
            file: Any
            with _Window(place) as file:
                magic = file.read(6)
                file.seek(0)
                if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                    return self._inside(self._zip(file, place, name), name)
                for start, decompress in _DECOMPRESSORS.items():
                    if magic.startswith(start) and not _is_plain_tar(file):
                        with decompress(io.BufferedReader(file, _PIECE)) as stream:
                            return self._inside(
                                self._tar(_Limited(stream, self._spend), None, name), name
                            )
                return self._inside(self._tar(file, place, name), name)
        except (*_DAMAGE, RuntimeError) as error:  # zipfile raises the last for a password.
            raise_if_machine_fault(error, name)
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, f"{error.strerror} while reading {name}") from error
            raise ValueError(
                f"Cannot read the archive {name}: {error}. Download it again, or unpack it and "
                "pack the folder."
            ) from None

    def _inside(self, members: Members, path: str) -> Members:
        for name in [name for name in members if name.startswith("../")]:
            if members.pop(name):
                reason = "its name leads out of the archive"
                self._findings.append(Finding("skipped", f"{path}/{name}", reason))
        return members

    def _tar(self, file: Any, place: Place | None, path: str) -> Members:
        members: Members = {}
        links = {}
        for entry in tar.entries(file):
            name = _plain_name(entry.name)
            if entry.kind == "file" and path == self.path and (earlier := members.get(name)):
                self.replaced.append((name, earlier))
            if entry.kind == "file":
                self._note_repeat(members, path, name)
            if entry.kind == "folder":
                members[name + "/"] = None
            elif entry.kind == "file" and place:
                members[name] = Place(place.file, place.offset + entry.offset, entry.size)
            elif entry.kind == "file":
                self._require(entry.size)
                members[name] = self._copy(file, entry.size)
            else:
                folder = posixpath.dirname(name) if entry.kind == "link" else ""
                links[name] = entry.target and _plain_name(posixpath.join(folder, entry.target))
        for name, target in links.items():
            for _ in range(_MOST_LINKS):
                target = links.get(target, target)
            if found := members.get(target):
                members[name] = found
            else:
                reason = "neither a plain file, nor a link to one in the archive"
                self._findings.append(Finding("skipped", f"{path}/{name}", reason))
        return members

    def _zip(self, file: IO[bytes], place: Place, path: str) -> Members:
        members: Members = {}
        with zipfile.ZipFile(file) as archive:
            self._spend(sum(info.file_size for info in archive.infolist()))
            for info in archive.infolist():
                name = _plain_name(info.filename.replace("\\", "/"))
                self._note_repeat(members, path, name)
                is_usual = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if info.filename.endswith(("/", "\\")):
                    members[name + "/"] = None
                elif is_usual and not info.flag_bits & 1 and not is_archive(name):
                    zipped = info.compress_type, info.compress_size, info.CRC
                    offset = place.offset + info.header_offset
                    members[name] = Place(place.file, offset, info.file_size, zipped)
                else:
                    with archive.open(info.filename) as member:
                        members[name] = self._copy(member, info.file_size)
        return members

    def _note_repeat(self, members: Members, path: str, name: str) -> None:
        if members.get(name):
            reason = "left out: an earlier member of this name, which unpacking would replace too"
            self.repeats.append(Finding("note", f"{path}/{name}", reason))

    def _copy(self, file: IO[bytes], size: int) -> Place:
        def pieces() -> Iterator[bytes]:
            for done in range(0, size, _PIECE):
                wanted = min(_PIECE, size - done)
                if len(piece := file.read(wanted)) < wanted:
                    raise ValueError("it is cut short")
                yield piece

        return Place(self._scratch, self._scratch.add(pieces()), size)

    def _spend(self, size: int) -> None:
        self._require(size)
        self._bytes_left -= size

    def _require(self, size: int) -> None:
        if size > self._bytes_left:
            raise ValueError(f"it unpacks to over the limit of {MAX_GROWTH} times its size")


class _Limited:
    """A decompressed stream that reports each stretch before it is read or passed over."""

    def __init__(self, stream: IO[bytes], spend: Callable[[int], None]) -> None:
        self._stream, self._spend, self._at = stream, spend, 0

    def tell(self) -> int:
        return self._at

    def seek(self, at: int) -> None:
        self._spend(at - self._at)
        self._at = self._stream.seek(at)

    def read(self, length: int) -> bytes:
        self._spend(length)
        data = self._stream.read(length)
        self._at += len(data)
        return data


class _Window(io.RawIOBase):
    """A place as a file."""

    def __init__(self, place: Place) -> None:
        self._place, self._at = place, 0
        self._fd = open_descriptor(place.file) if isinstance(place.file, str) else None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._place.size)[whence])
        return self._at

    def read(self, size: int = -1) -> bytes:
        file, start, whole, _ = self._place
        left = whole - self._at
        if (length := left if size < 0 else min(size, left)) <= 0:
            return b""
        at = start + self._at
        data = _read(file, at, length) if self._fd is None else read_at(self._fd, length, at)
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if not self.closed and getattr(self, "_fd", None) is not None:
            os.close(self._fd)  # type: ignore[arg-type]
        super().close()


def _is_plain_tar(file: IO[bytes]) -> bool:
    """A tar begins with a member's name, which may look like bzip2's mark."""
    header = file.read(tar.BLOCK)
    file.seek(0)
    return header.startswith(b"BZh") and header[257:262] == b"ustar"


def _read(file: str | Scratch, offset: int, length: int) -> bytes:
    if not isinstance(file, str):
        return file.read(offset, length)
    fd = open_descriptor(file)
    try:
        return read_at(fd, length, offset)
    finally:
        os.close(fd)


def _plain_name(name: str) -> str:
    if len(name) > MAX_NAME_BYTES or name.count("/") > MAX_FOLDER_DEPTH:
        raise ValueError(
            f"the name {name[:60]!r}... is over the limit of {MAX_NAME_BYTES:,} characters or "
            f"{MAX_FOLDER_DEPTH} folders"
        )
    return posixpath.normpath(name.lstrip("/")) if "/" in name else name
