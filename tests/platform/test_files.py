"""Files behave alike on every system. scripts/test-windows.sh runs these on Windows's calls."""

import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastload._platform import files
from support.systems import needs_windows, not_under_wine

DATA = bytes(range(256)) * 64  # With every line ending, and Windows's end-of-text mark.
HOLD = """
import sys, time
from fastload._platform import files
file = files.open_file(sys.argv[1], "a+b")
files.lock(file.fileno())
print(flush=True)
time.sleep(600)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "größe 猫 🐈").write_bytes(DATA)
    return tmp_path / "größe 猫 🐈"


def test_threads_read_one_file_at_their_own_positions(path):
    with files.open_regular(path) as file, ThreadPoolExecutor(4) as threads:
        starts = range(0, len(DATA), 37)
        found = threads.map(lambda at: files.read_at(file.fileno(), 300, at), starts)
        assert list(found) == [DATA[at : at + 300] for at in starts]
        assert files.read_at(file.fileno(), 10, len(DATA)) == b""
        assert files.read_at(file.fileno(), 10, 1 << 40) == b""


def test_a_position_past_4_gib(path):
    with files.open_file(path, "r+b") as file:
        files.write_at(file.fileno(), b"\n\x1a\r\n", (1 << 32) + 5)
        assert files.read_at(file.fileno(), 9, (1 << 32) + 4) == b"\0\n\x1a\r\n"
        assert files.read_at(file.fileno(), 9, 4) == DATA[4:13]
    path.unlink()


def test_the_modes_of_opening(path):
    for mode, contents in ("ab", DATA + b"\n"), ("wb", b"\n"), ("a+b", b"\n\n"), ("r+b", b"\n\n"):
        with files.open_file(path, mode) as file:
            file.write(b"\n")
        assert path.read_bytes() == contents
    with pytest.raises(FileExistsError):
        files.open_file(path, "xb")
    with pytest.raises(FileNotFoundError, match="absent"):
        files.open_file(path.with_name("absent"))


def test_a_file_that_is_deleted_while_open_can_still_be_read(path):
    with files.open_regular(path) as file:
        path.unlink()
        assert file.read() == DATA
    assert not path.exists()


@not_under_wine("renaming over an open file")
def test_a_reader_keeps_the_file_that_is_replaced(path):
    (draft := path.with_name("draft")).write_bytes(b"new")
    with files.open_regular(path) as file:
        files.replace(draft, path)
        assert (file.read(), path.read_bytes()) == (DATA, b"new")


def test_replacing_outlasts_another_programs_brief_read(path):
    (draft := path.with_name("draft")).write_bytes(b"new")
    threading.Timer(0.2, path.open("rb").close).start()
    files.replace(draft, path)
    assert (path.read_bytes(), draft.exists()) == (b"new", False)


@needs_windows
def test_a_folder_that_is_in_use_is_named_with_the_remedy(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(None, "Access is denied", None, 5)

    monkeypatch.setattr(files, "_RENAME_SECONDS", 0.02)
    monkeypatch.setattr("pathlib.Path.rename", refuse)
    with pytest.raises(PermissionError, match=r"cannot move .*pack while .* Close that program"):
        files.rename_folder(tmp_path / "pack", tmp_path / "old")


@needs_windows
def test_a_lost_network_share_is_not_taken_for_a_missing_file():
    assert files.error_number(OSError(None, "not found", None, 53)) == errno.ENOTCONN
    assert files.error_number(OSError(None, "not found", None, 2)) == errno.ENOENT


@pytest.mark.parametrize("is_first_shared", [False, True])
@pytest.mark.parametrize("is_second_shared", [False, True])
def test_only_shared_locks_go_together_and_none_bars_a_read(
    path, is_first_shared, is_second_shared
):
    with files.open_file(path, "a+b") as first, files.open_file(path) as second:
        files.lock(first.fileno(), shared=is_first_shared)
        assert path.read_bytes() == DATA
        if not (is_first_shared and is_second_shared):
            with pytest.raises(BlockingIOError):
                files.lock(second.fileno(), shared=is_second_shared)
            files.unlock(first.fileno())
        files.lock(second.fileno(), shared=is_second_shared)


def test_a_killed_process_frees_its_lock_for_one_that_waits(path):
    with (
        subprocess.Popen([sys.executable, "-c", HOLD, path], stdout=subprocess.PIPE) as holder,
        files.open_file(path, "a+b") as file,
    ):
        try:
            assert holder.stdout.readline()
            with pytest.raises(BlockingIOError):
                files.lock(file.fileno())
            threading.Timer(0.1, holder.kill).start()
            files.lock(file.fileno(), wait=True)
        finally:
            holder.kill()
