"""Takes files out of the page cache. It needs no root, and changes no file."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastload._errors import Unsupported
from fastload._sources import recognise

CAN_EVICT = hasattr(os, "posix_fadvise")


def evict(files: Iterable[Path], *, flush: bool = False) -> None:
    """Pages that are not on the disk yet stay cached, unless `flush` writes them first."""
    for file in files:
        with suppress(OSError):  # Whoever reads the file will say what is wrong with it.
            descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
            try:
                if flush:
                    with suppress(OSError):  # Read-only file systems refuse.
                        os.fdatasync(descriptor)
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)


def files_behind(dataset: Any) -> list[Path]:
    """The files that a dataset reads, if it is of a kind that fastload knows."""
    try:
        shares = recognise(dataset).shares(np.arange(len(dataset)))
    except Unsupported:
        return []
    names = {name for share in shares for name in share.source.locate(share.indices).files}
    return [Path(os.fsdecode(name)) for name in sorted(names)]
