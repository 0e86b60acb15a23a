"""A temporary folder that goes away however the run ends."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType


@contextmanager
def scratch_folder(outside: Path | None = None) -> Iterator[Path]:
    """Make a temporary folder, never within `outside`. Errors, Ctrl-C and `kill` all remove it."""
    parent = Path(tempfile.gettempdir()).resolve()
    if outside is not None and parent.is_relative_to(outside.resolve()):
        raise ValueError(f"temporary files would go inside {outside}: set TMPDIR to another folder")
    with _exiting_on_signals(), tempfile.TemporaryDirectory(prefix="fastload-", dir=parent) as name:
        yield Path(name)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """By default SIGTERM and SIGHUP end Python without running any clean-up."""
    owner = os.getpid()

    def leave(number: int, _frame: FrameType | None) -> None:
        if os.getpid() != owner:  # A forked worker must not clean up for its parent.
            os._exit(128 + number)
        # Workers may have got the signal too, and torch's handler would raise during clean-up.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        raise SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, leave)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
