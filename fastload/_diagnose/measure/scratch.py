"""A temporary folder that goes away however the run ends."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastload._platform.processes import exiting_on_signals


@contextmanager
def scratch_folder(outside: Path | None = None) -> Iterator[Path]:
    """Make a temporary folder, never within `outside`. Errors, Ctrl-C and `kill` all remove it."""
    parent = Path(tempfile.gettempdir()).resolve()
    if outside is not None and parent.is_relative_to(outside.resolve()):
        raise ValueError(f"temporary files would go inside {outside}: set TMPDIR to another folder")
    with exiting_on_signals(), tempfile.TemporaryDirectory(prefix="fastload-", dir=parent) as name:
        yield Path(name)
