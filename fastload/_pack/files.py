"""Checked reads of a pack's files."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._platform.files import open_regular, read_at

REMEDY = "Restore the pack from a copy, or pack again."


def read_checked(pack: Path, folder: str, name: str, check: fmt.FileCheck) -> NDArray[np.uint8]:
    """The contents of a file whose size and checksum the manifest gives."""
    # Read, not mapped: a mapped file that is cut later raises SIGBUS.
    path = fmt.member(pack, folder, name)
    if not path.exists():
        raise fmt.DamagedPackError(f"{path} is missing. {REMEDY}")
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size == check.bytes:
            data = np.empty(check.bytes, np.uint8)
            whole = file.readinto(data.data) == check.bytes
            if whole and _core.crc32c(data.data) == check.checksum:
                return data
    raise fmt.DamagedPackError(f"{path} does not match its size and checksum. {REMEDY}")


def read_joined(pack: Path, name: str, files: list[tuple[str, fmt.FileCheck]]) -> NDArray[np.uint8]:
    """The files of one name in the folders of a split's parts, end to end."""
    pieces = [read_checked(pack, folder, name, check) for folder, check in files]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def read_range(fd: int, offset: int, length: int) -> bytes:
    """The bytes of a range, or none if it passes the end: a bad length must allocate nothing."""
    return read_at(fd, length, offset) if offset + length <= os.fstat(fd).st_size else b""
