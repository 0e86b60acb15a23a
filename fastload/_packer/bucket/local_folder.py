"""A temporary folder that the next run removes, if this one is killed before it can."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastload._platform import files

_PREFIX = "fastload-upload-"


@contextmanager
def local_folder() -> Iterator[Path]:
    """It is in use for as long as its lock is held."""
    # `work` is made only under the lock, so a folder that is still being set up is left alone.
    for work in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/work"):
        with suppress(OSError):
            with files.open_file(work.with_name("lock"), "r+b") as lock:
                files.lock(lock.fileno())
            shutil.rmtree(work.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with files.open_file(folder / "lock", "wb") as lock:
            with suppress(OSError):  # Without locks, no other run can lock it and remove it either.
                files.lock(lock.fileno())
            (folder / "work").mkdir()
            yield folder / "work"
    finally:
        shutil.rmtree(folder, ignore_errors=True)
