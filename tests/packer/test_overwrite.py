import subprocess
import sys
from pathlib import Path

import pytest

from fastload import PackedDataset, pack
from support.awkward import read_tree, stop_at, write_tree
from support.systems import needs_links

SMALL = {"size": 16, "shard_size": 512 << 10}


def test_the_old_pack_serves_until_the_new_one_is_whole(plain_tree, plain_pack, tmp_path):
    before = read_tree(plain_pack)
    with pytest.raises(KeyboardInterrupt):
        pack(plain_tree, plain_pack, overwrite=True, progress=stop_at(20), **SMALL)
    assert read_tree(plain_pack) == before
    assert pack(plain_tree, plain_pack, overwrite=True, **SMALL).resumed == 16
    assert list(tmp_path.iterdir()) == [plain_pack]
    pack(plain_tree, tmp_path / "fresh", overwrite=True, **SMALL)
    assert read_tree(plain_pack) == read_tree(tmp_path / "fresh")


@pytest.mark.parametrize("renames", [0, 1])
def test_a_kill_during_the_swap_loses_nothing(plain_tree, plain_pack, tmp_path, renames):
    script = (
        "import os, pathlib, sys, fastload\n"
        f"steps = iter([os.rename] * {renames} + [lambda *_: os._exit(9)])\n"
        "pathlib.Path.rename = lambda *paths: next(steps)(*paths)\n"
        "fastload.pack(*sys.argv[1:], size=16, overwrite=True)"
    )
    before = read_tree(plain_pack)
    assert subprocess.run([sys.executable, "-c", script, plain_tree, plain_pack]).returncode == 9
    with pytest.raises(FileNotFoundError):
        pack(tmp_path / "missing", plain_pack, overwrite=True)
    assert read_tree(plain_pack) == before
    assert pack(plain_tree, plain_pack, size=16, overwrite=True).resumed == 24
    assert list(tmp_path.iterdir()) == [plain_pack]


def test_only_a_pack_is_ever_overwritten(plain_tree, plain_pack, tmp_path):
    mine = {
        "file": b"",
        "folder/1.jpg": b"",
        "app/manifest.json": b"{}",
        "plain.lmdb/x/my.txt": b"",
    }
    before = read_tree(write_tree(tmp_path, mine))
    for name in mine:
        with pytest.raises(FileExistsError, match=r"already exists|not overwritten"):
            pack(plain_tree, tmp_path / Path(name).parts[0], overwrite=True)
    assert read_tree(tmp_path) == before


@needs_links
def test_a_damaged_pack_behind_a_link_is_replaced(plain_tree, plain_pack, tmp_path):
    (plain_pack / "manifest.json").write_text("{")
    (tmp_path / "link").symlink_to(plain_pack)
    pack(plain_tree, tmp_path / "link", overwrite=True, size=16)
    assert (tmp_path / "link").is_symlink()
    assert PackedDataset(plain_pack)[0][0].size == (16, 16)


def test_an_unfinished_pack_of_other_settings_starts_afresh(plain_tree, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        pack(plain_tree, tmp_path / "out", progress=stop_at(20), **SMALL)
    assert pack(plain_tree, tmp_path / "out", overwrite=True).resumed == 0
    pack(plain_tree, tmp_path / "fresh")
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "fresh")


def test_a_second_overwriter_is_refused(plain_tree, plain_pack):
    def again(done, total):
        with pytest.raises(FileExistsError, match="Another"):
            pack(plain_tree, plain_pack, overwrite=True)

    assert pack(plain_tree, plain_pack, overwrite=True, progress=again).samples == 24


@pytest.fixture
def small_disk(tmp_path):
    """A real file system, and a function that sets its size in KiB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield (
        disk,
        lambda kib: subprocess.run(["mount", "-o", f"remount,size={kib}k", disk], check=True),
    )
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_at_any_point_is_resumed(plain_tree, plain_pack, small_disk):
    disk, resize = small_disk
    options, failures = {"shard_size": 512 << 10}, 0
    for kib in range(4, 2000, 4):
        resize(kib)
        try:
            summary = pack(plain_tree, disk / "out", **options)
            break
        except OSError as error:
            assert "full" in str(error) or "No space" in str(error)
            failures += 1
        with pytest.raises(OSError, match=r"unfinished|does not exist"):
            PackedDataset(disk / "out")
    assert failures > 20
    assert summary.resumed == 24
    assert read_tree(disk / "out") == read_tree(plain_pack)
    with pytest.raises(OSError, match=r"full|No space"):
        pack(plain_tree, disk / "out", overwrite=True, **options)
    assert read_tree(disk / "out") == read_tree(plain_pack)


def test_a_pack_kept_inside_another_is_not_overwritten_with_it(plain_tree, plain_pack):
    pack(plain_tree, plain_pack / "val")
    with pytest.raises(FileExistsError, match=r"val.manifest\.json is not part of the pack"):
        pack(plain_tree, plain_pack, overwrite=True)
    assert (plain_pack / "val/manifest.json").exists()
