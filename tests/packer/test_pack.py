import io
import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image, JpegImagePlugin
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

from fastload import PackedDataset, pack
from fastload._packer.convert import shrunk_size
from support.awkward import (
    broken_files,
    cmyk,
    encode,
    good_files,
    picture,
    read_tree,
    stop_at,
    write_tree,
)
from support.systems import IS_WINDOWS, ODD_NAME, link_if_possible


def stored(dataset, index):
    return dataset._reader.read(index)


def difference(a, b):
    return np.abs(np.asarray(a, int) - np.asarray(b, int))


def test_default_pack_shrinks_large_images_and_leaves_small_ones_exact(awkward_tree, tmp_path):
    summary = pack(awkward_tree, tmp_path / "out")
    packed, folder = PackedDataset(tmp_path / "out"), ImageFolder(awkward_tree)
    assert (summary.samples, summary.classes, summary.skipped) == (27, 5, [])
    assert packed.samples == folder.samples
    for (image, _), (original, _) in zip(packed, folder, strict=True):
        if min(original.size) <= 256:
            assert (image.size, image.tobytes()) == (original.size, original.tobytes())
        else:
            resized = Resize(256)(original)
            pillows = Image.open(io.BytesIO(encode(resized, quality=90, subsampling=0)))
            assert difference(image, resized).mean() < 1.05 * difference(pillows, resized).mean()


def test_no_size_keeps_every_files_bytes(awkward_tree, tmp_path):
    pack(awkward_tree, tmp_path / "out", size=None)
    packed = PackedDataset(tmp_path / "out")
    assert len(packed) == 27
    for i, (path, _) in enumerate(packed.samples):
        assert stored(packed, i) == Path(path).read_bytes()


def test_raw_holds_the_resized_pixels(awkward_tree, tmp_path):
    pack(awkward_tree, tmp_path / "out", size=50, raw=True)
    packed = PackedDataset(tmp_path / "out")
    for i, (original, _) in enumerate(ImageFolder(awkward_tree)):
        expected = Resize(50)(original) if min(original.size) > 50 else original
        assert stored(packed, i) == packed[i][0].tobytes()
        assert difference(packed[i][0], expected).max() <= 2


def test_sizes_follow_resize():
    for width, height in np.random.default_rng(0).integers(38, 300, (200, 2)).tolist():
        assert shrunk_size(width, height, 37) == Resize(37)(Image.new("1", (width, height))).size


@pytest.mark.parametrize(
    ("options", "quality", "sampling"),
    [({}, 90, 0), ({"quality": 60, "subsampling": "420"}, 60, 2), ({"subsampling": "422"}, 90, 1)],
)
def test_jpeg_settings_reach_the_file(plain_tree, tmp_path, options, quality, sampling):
    pack(plain_tree, tmp_path / "out", size=32, **options)
    image = Image.open(io.BytesIO(stored(PackedDataset(tmp_path / "out"), 7)))
    reference = Image.open(io.BytesIO(encode(picture(0), quality=quality)))
    assert image.quantization == reference.quantization
    assert JpegImagePlugin.get_sampling(image) == sampling
    assert "progressive" not in image.info


def test_evaluation_splits_keep_their_bytes_unless_asked(tmp_path):
    data = encode(picture(1, 120, 90))
    src = write_tree(tmp_path / "src", {f"{s}/a/1.jpg": data for s in ("train", "Val", "test")})
    summary = pack(src, tmp_path / "kept", size=30, raw=True)
    assert [split.name for split in summary.splits if split.originals] == ["Val", "test"]
    assert PackedDataset(tmp_path / "kept/train")[0][0].size == (40, 30)
    assert stored(PackedDataset(tmp_path / "kept", split="Val"), 0) == data
    pack(src / "Val", tmp_path / "alone", size=30)
    assert stored(PackedDataset(tmp_path / "alone"), 0) == data
    pack(src, tmp_path / "shrunk", size=30, keep_eval=False)
    assert PackedDataset(tmp_path / "shrunk/test")[0][0].size == (40, 30)


def test_an_image_too_long_for_jpeg_is_stored(tmp_path):
    long = encode(Image.new("RGB", (140_000, 4), (1, 2, 3)), "PNG")
    pack(write_tree(tmp_path / "src", {"a/long.png": long}), tmp_path / "out", size=2)
    assert PackedDataset(tmp_path / "out")[0][0].getcolors() == [(70_000 * 2, (1, 2, 3))]


def garbled(data):
    middle = (data.index(b"\xff\xda") + len(data)) // 2
    return data[:middle] + b"\xff\xd3" * 20 + data[middle + 40 :]


def huge_png():
    data = encode(picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("size", [16, 256, None])
def test_unreadable_files_are_skipped_and_reported(tmp_path, size):
    broken = {
        "jpeg/garbled.jpg": garbled(encode(picture(1))),
        "jpeg/garbled_cmyk.jpg": garbled(encode(cmyk(picture(1)))),
        "jpeg/cut.png": encode(picture(1), "PNG")[:300],
        "jpeg/huge.png": huge_png(),
    }
    src = write_tree(tmp_path / "src", good_files())
    expected = ImageFolder(src).samples
    write_tree(src, broken | broken_files())
    special = [] if IS_WINDOWS else ["jpeg/dangling.jpg", "jpeg/pipe.jpg"]
    if special:
        (src / "jpeg/dangling.jpg").symlink_to("nowhere")
        os.mkfifo(src / "jpeg/pipe.jpg")
    summary = pack(src, tmp_path / "out", size=size, shard_size=256 << 10)
    assert PackedDataset(tmp_path / "out").samples == expected
    assert {Path(path).relative_to(src).as_posix() for path, _ in summary.skipped} == {
        *broken,
        *special,
        *("jpeg/truncated.jpg", "formats/empty.jpg", "nested/a/web_page.jpg"),
    }
    report = map(json.loads, (tmp_path / "out/report.jsonl").read_text().splitlines())
    assert [(r["path"], r["reason"]) for r in report if r["kind"] == "skipped"] == summary.skipped


def test_a_failure_with_no_finished_shard_leaves_nothing(tmp_path):
    src = write_tree(tmp_path / "src", {"train/a/bad.jpg": b"no"})
    with pytest.raises(ValueError, match=r"No image can be read.*bad\.jpg"):
        pack(src, tmp_path / "out")
    write_tree(src, {"train/a/good.jpg": encode(picture(0))})
    with pytest.raises(ValueError, match=r"bad\.jpg.*--strict"):
        pack(src, tmp_path / "out", strict=True)
    assert not (tmp_path / "out").exists()


def test_a_split_with_nothing_readable_is_empty(tmp_path):
    src = write_tree(tmp_path / "src", {"train/a/1.jpg": encode(picture(0)), "val/a/1.jpg": b""})
    summary = pack(src, tmp_path / "out")
    assert (
        f"{src.as_posix()}/val/a",
        "no readable images; the class keeps its label",
    ) in summary.notes
    empty = PackedDataset(tmp_path / "out/val")
    assert (len(empty), empty.samples, empty.targets, empty._foreign_share()) == (0, [], [], 0)


def test_any_name_survives(tmp_path):
    name = ODD_NAME
    src = write_tree(tmp_path / name, {f"train/{name}/{name}.jpg": encode(picture(0))})
    pack(src, tmp_path / f"{name}.lmdb")
    packed = PackedDataset(tmp_path / f"{name}.lmdb" / "train")
    assert packed._describe(0) == str(src / f"train/{name}/{name}.jpg")
    assert (packed.classes, packed.samples) == ([name], ImageFolder(src / "train").samples)
    assert packed[0][0].size == (97, 71)


def test_unlabelled_images_get_minus_one(tmp_path):
    src = write_tree(tmp_path / "src", {f"{i}.jpg": encode(picture(i)) for i in range(2)})
    pack(src, tmp_path / "out", unlabelled=True)
    packed = PackedDataset(tmp_path / "out")
    assert (packed.classes, packed[1][1], packed.targets) == ([], -1, [-1, -1])


def test_nothing_that_exists_is_touched(plain_tree, plain_pack, tmp_path):
    write_tree(tmp_path, {"file": b"mine", "folder/index.bin": b"mine"})
    links = [tmp_path / "link"] if link_if_possible(tmp_path / "link", "nowhere") else []
    before = read_tree(tmp_path)
    for dst in (plain_pack, tmp_path / "file", tmp_path / "folder", *links):
        with pytest.raises(FileExistsError, match="already exists"):
            pack(plain_tree, dst)
    assert read_tree(tmp_path) == before


def test_wrong_paths_are_refused(plain_tree, plain_pack, tmp_path):
    alias = "alias" if link_if_possible(tmp_path / "alias", plain_tree) else plain_tree
    (tmp_path / "empty").mkdir()
    for src, dst, message in [
        (tmp_path / "missing", "out", "does not exist"),
        (plain_tree / "ant/0.jpg", "out", "is a file"),
        (tmp_path / "empty", "out", "holds no images"),
        (plain_pack, "out", "already a pack"),
        (plain_tree, f"{alias}/ant/out", "is inside"),
    ]:
        with pytest.raises((OSError, ValueError), match=message):
            pack(src, tmp_path / dst)
        assert not (tmp_path / dst).exists()


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"quality": 101}, {"subsampling": "411"}, {"shard_size": 9}, {"threads": 0}],
)
def test_bad_settings_are_refused(plain_tree, tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options)).replace("_", " ")):
        pack(plain_tree, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("raw", [False, True])
def test_shards_are_bounded_plain_lmdbs(plain_tree, tmp_path, raw):
    pack(plain_tree, tmp_path / "out", raw=raw, shard_size=200_000, shuffle=False)
    values = []
    for shard in sorted((tmp_path / "out").glob("shard-*")):
        assert (shard / "data.mdb").stat().st_size <= 200_000
        with lmdb.open(str(shard), readonly=True, lock=False) as env, env.begin() as txn:
            values += [value for key, value in txn.cursor() if key != b"id"]
    packed = PackedDataset(tmp_path / "out")
    assert values == [stored(packed, i) for i in range(24)]


def test_disk_order_mixes_the_classes(plain_pack):
    rows = PackedDataset(plain_pack)._reader.rows
    assert [set(rows["label"][rows["shard"] == shard]) for shard in range(3)] == [{0, 1, 2}] * 3


def test_the_result_is_silent_and_the_same_on_any_threads(plain_tree, tmp_path, capfd):
    calls = []
    pack(plain_tree, tmp_path / "1", size=40, threads=1)
    pack(plain_tree, tmp_path / "7", size=40, threads=7, progress=lambda *call: calls.append(call))
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "7")
    assert calls == [(done, 24) for done in range(25)]
    assert capfd.readouterr() == ("", "")


def test_a_killed_pack_never_opens_and_then_resumes(plain_tree, plain_pack, tmp_path):
    script = (
        "import os, sys, fastload\n"
        "kill = lambda done, total: done == 20 and os.kill(os.getpid(), 9)\n"
        "fastload.pack(*sys.argv[1:], shard_size=512 << 10, progress=kill)"
    )
    out = tmp_path / "out"
    killed = subprocess.run([sys.executable, "-c", script, plain_tree, out])
    assert killed.returncode == (9 if IS_WINDOWS else -9)
    with pytest.raises(OSError, match="unfinished"):
        PackedDataset(out)
    with pytest.raises(FileExistsError, match="other files or settings"):
        pack(plain_tree, out, shard_size=512 << 10, quality=50)
    assert pack(plain_tree, out, shard_size=512 << 10).resumed in (8, 16)
    assert read_tree(out) == read_tree(plain_pack)


def test_resuming_redoes_the_shards_of_changed_files(tmp_path):
    src = write_tree(tmp_path / "src", {f"a/{i}.jpg": encode(picture(i)) for i in range(6)})
    options = {"shard_size": 128 << 10, "shuffle": False}
    with pytest.raises(KeyboardInterrupt):
        pack(src, tmp_path / "out", progress=stop_at(5), **options)
    write_tree(src, {"a/0.jpg": encode(picture(9, 10, 10))})
    assert pack(src, tmp_path / "out", **options).resumed == 2
    assert PackedDataset(tmp_path / "out")[0][0].size == (10, 10)


def test_a_second_packer_is_refused(plain_tree, tmp_path):
    def pack_again(done, total):
        with pytest.raises(FileExistsError, match="Another"):
            pack(plain_tree / "ant", tmp_path / "out", unlabelled=True)

    pack(plain_tree, tmp_path / "out", progress=pack_again)
    assert len(list(PackedDataset(tmp_path / "out"))) == 24
