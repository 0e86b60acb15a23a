"""Read the headers of a tar: ustar, GNU or pax.

`tarfile` ends quietly at a damaged header, which would lose samples unannounced. It also keeps
every header in memory, and takes as long over one as a core takes over a small image.
"""

import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from fastload._platform.paths import decode_name

BLOCK = 512
_MAX_EXTENDED_BYTES = 1 << 20
_FILES, _LINKS, _FOLDER = (b"0", b"\0", b"7"), (b"1", b"2"), b"5"
_PAX, _GLOBAL_PAX = b"x", b"g"
_GNU_NAMES = {b"L": b"path", b"K": b"linkpath"}


class Entry(NamedTuple):
    """`kind` is "file", "folder", "hard link", "link" or "other". Links have a `target`."""

    name: str
    kind: str
    offset: int
    size: int
    target: str


def entries(file: IO[bytes]) -> Iterator[Entry]:
    """At each entry the file stands at its data, which the caller may read. It never seeks back."""
    at, extended = 0, dict[bytes, bytes]()
    while True:
        if at and file.tell() < at:  # Reading the last byte shows a cut, which a seek would not.
            file.seek(at - 1)
            if not file.read(1):
                raise ValueError("it is cut short")
        header = file.read(BLOCK)
        if header.count(0) == len(header) > 0:
            at += BLOCK  # Tars that were joined with `cat` go on after their end marks.
            while (header := file.read(BLOCK)) and header.count(0) == len(header):
                at += BLOCK
            if not header:
                return
        size, flag = _checked_size(header, at), header[156:157]
        at += BLOCK
        if flag in (_PAX, _GLOBAL_PAX) or flag in _GNU_NAMES:
            if size > _MAX_EXTENDED_BYTES:
                raise ValueError(f"a header is over the limit of {_MAX_EXTENDED_BYTES:,} bytes")
            data = file.read(size + -size % BLOCK)[:size]
            if flag == _PAX:
                extended |= _pax_records(data)
            elif flag in _GNU_NAMES:
                extended[_GNU_NAMES[flag]] = _text(data)
        else:
            size = 0 if flag in (*_LINKS, _FOLDER) else int(extended.get(b"size", size))
            if size < 0:
                raise ValueError(f"the header at byte {at - BLOCK:,} is damaged")
            yield _entry(header, extended, at, size)
            extended = {}
        at += size + -size % BLOCK


def _entry(header: bytes, extended: dict[bytes, bytes], at: int, size: int) -> Entry:
    name, flag = _text(header[:100]), header[156:157]
    if header[345] and header[257:263] == b"ustar\0":
        name = _text(header[345:500]) + b"/" + name
    name = _text(extended.get(b"path", name))
    kind, target = "other", ""
    if flag == _FOLDER or name.endswith(b"/"):
        kind = "folder"
    elif flag in _FILES and not any(key.startswith(b"GNU.sparse") for key in extended):
        kind = "file"
    elif flag in _LINKS:
        kind = "hard link" if flag == b"1" else "link"
        target = decode_name(extended.get(b"linkpath", _text(header[157:257])))
    return Entry(decode_name(name), kind, at, size, target)


def _checked_size(header: bytes, at: int) -> int:
    if len(header) < BLOCK and at:
        raise ValueError("it is cut short")
    try:
        # Adler-32's low half is 1 plus the sum of the bytes, for as few as 256 of them.
        total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
        if _number(header[148:156]) == total - sum(header[148:156]) + 8 * ord(" "):
            return _number(header[124:136])
    except (ValueError, IndexError):
        pass
    raise ValueError(f"the header at byte {at:,} is damaged" if at else "it is not a tar or a zip")


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    digits = _text(field).strip() or b"0"
    if not digits.isdigit():
        raise ValueError(digits)
    return int(digits, 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    records, at = {}, 0
    while at < len(data) and data[at]:
        digits = data[at : at + 20].partition(b" ")[0]
        if not digits.isdigit() or int(digits) <= len(digits):
            raise ValueError("a pax header is damaged")
        key, _, records[key] = data[at + len(digits) + 1 : at + int(digits) - 1].partition(b"=")
        at += int(digits)
    return records
