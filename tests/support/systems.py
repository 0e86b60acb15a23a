"""Marks for the tests that need what only some systems have. Each says why it skips."""

import ctypes
import os
import sys
import tempfile
from contextlib import suppress
from multiprocessing import reduction
from pathlib import Path
from types import FunctionType

import psutil
import pytest
from hypothesis import settings

from fastload._platform.disks import CAN_EVICT

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def _can_make_links():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to(folder)
        return Path(folder, "link").is_symlink()
    return False


def _needs(is_there, what):
    return pytest.mark.skipif(not is_there, reason=f"needs {what}")


HAS_FORK, NO_FORK = hasattr(os, "fork"), "needs fork"
HAS_LINKS = _can_make_links()
# As odd as the system allows: elsewhere, a line break and bytes that are not UTF-8.
ODD_NAME = "caf\xe9 \U0001f408 %PATH% [red]" if IS_WINDOWS else "caf\udce9 \n[red]"
# What could drive a terminal, and how it prints. Windows forbids ESC, but not its one-byte form.
CONTROLS, CONTROLS_SHOWN = (
    ("\x9b2J", r"\x9b2J") if IS_WINDOWS else ("\x1b[2J\udcff\n", r"\x1b[2J\udcff\n")
)

needs_fork = pytest.mark.skipif(not HAS_FORK, reason=NO_FORK)
needs_linux = _needs(sys.platform == "linux", "Linux: /proc, /sys or memfd")
needs_cold = _needs(CAN_EVICT, "a way to empty the page cache")
needs_windows = _needs(IS_WINDOWS, "Windows")
needs_signals = _needs(not IS_WINDOWS, "POSIX signals")
needs_limits = _needs(not IS_WINDOWS, "POSIX's limits and descriptors")
needs_posix_files = _needs(not IS_WINDOWS, "names or kinds of file that Windows forbids")
needs_torchrun = _needs(
    not IS_WINDOWS, "torchrun, whose store needs libuv, which torch for Windows lacks"
)
needs_links = _needs(HAS_LINKS, "symbolic links, which Wine lacks and Windows restricts")

FORK = pytest.param("fork", marks=needs_fork)


def not_under_wine(gap):
    return pytest.mark.skipif(IS_WINE, reason=f"Wine lacks {gap}")


def link_if_possible(path, target):
    """For a test in which a link is one oddity among many. Says whether it was made."""
    if HAS_LINKS:
        path.symlink_to(target, target_is_directory=(path.parent / target).is_dir())
    return HAS_LINKS


def open_handles():
    """How many files and the like this process has open."""
    process = psutil.Process()
    return process.num_handles() if IS_WINDOWS else process.num_fds()


def own_spelling(path):
    """A path that is written with `/`, as ImageFolder would give it here."""
    return os.fspath(path).replace("/", os.sep)


def lmdb_bytes(environment):
    """How much of an LMDB's file is in use. Windows makes the file as large as the map."""
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


def with_workers(examples):
    """Hypothesis's settings for a test that starts workers. One that is spawned takes seconds."""
    return settings(max_examples=examples if HAS_FORK else examples // 6)


@pytest.fixture
def ordinary_imports(monkeypatch):
    """For child processes that cannot bear the shortcuts of scripts/wine/sitecustomize.py."""
    monkeypatch.delenv("FASTLOAD_QUICK_START", raising=False)


class _SkippingPickler(reduction.ForkingPickler):
    def reducer_override(self, item):
        if isinstance(item, FunctionType | type) and "<" in item.__qualname__:
            file = getattr(sys.modules.get(item.__module__), "__file__", None)
            if file and Path(file).resolve().is_relative_to(Path(__file__).resolve().parents[1]):
                pytest.skip(
                    f"{NO_FORK}, to give workers a function or class that is local to the test"
                )
        return NotImplemented


@pytest.fixture(autouse=True, scope="session")
def _skip_where_only_fork_would_do():
    """Without fork, DataLoader too needs whatever a worker runs to be at a module's top level."""
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_FORK:
            patch.setattr(reduction, "dump", lambda item, file: _SkippingPickler(file).dump(item))
        yield
