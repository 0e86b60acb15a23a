import json
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder
from typer.testing import CliRunner

from fastload import PackedDataset, pack
from fastload._cli import app
from fastload._pack.reader import SplitReader
from support.awkward import read_tree
from support.sources import (
    HAS_KEYPOINTS,
    assert_same_value,
    contents_of,
    every_kind,
    names_in,
    splits_of,
    tiny,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpack(source, folder):
    return CliRunner().invoke(app, ["unpack", str(source), str(folder), "--json"])


def assert_packs_again(first, tmp_path):
    result = unpack(first, tmp_path / "files")
    assert result.exit_code == 0, result.output
    assert pack(tmp_path / "files", tmp_path / "again").skipped == []
    ours, theirs = splits_of(tmp_path / "again"), splits_of(first)
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name].classes == theirs[name].classes
        assert_same_value(list(ours[name]), list(theirs[name]))
    return json.loads(result.stdout)


def test_a_folders_files_come_back_as_they_were(plain_tree, plain_pack, tmp_path):
    assert_packs_again(plain_pack, tmp_path)
    assert read_tree(plain_tree).items() <= read_tree(tmp_path / "files").items()
    assert contents_of(ImageFolder(tmp_path / "files")) == contents_of(PackedDataset(plain_pack))


@pytest.mark.parametrize("name", ["version_1.lmdb", "version_2.lmdb"])
def test_splits_and_every_codec_pack_again(name, tmp_path):
    if name == "version_2.lmdb" and not HAS_KEYPOINTS:
        pytest.skip("its keypoints need torchvision 0.23")
    assert_packs_again(FIXTURES / name, tmp_path)


def test_fields_and_the_order_of_appended_classes_survive(tmp_path):
    for n, label in enumerate(["z", "10", " a\n"]):
        pack(
            [{"image": tiny(f"{n}.png"), "label": label, **every_kind(n)}],
            tmp_path / "first",
            append=n > 0,
        )
    assert_packs_again(tmp_path / "first", tmp_path)
    lines = (tmp_path / "files/metadata.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [(row["label"], row["int"]) for row in rows] == [
        ("z", -(2**63)),
        ("10", 2**70),
        (" a\n", 0),
    ]


def test_any_stored_name_stays_inside_the_folder(tmp_path, monkeypatch):
    names = ["../../up.jpg", str(tmp_path / "abs.jpg"), "a.jpg", "a.jpg", "a.jpg/b.jpg", "", ".."]
    names += ["x" * 999, "d/" * 999, "C:\\x\x1b[2J.jpg", "metadata.jsonl/a", "nul.jpg", "_fields/a"]
    pack([(tiny(str(n)), n) for n in range(len(names))], tmp_path / "in/first")
    with monkeypatch.context() as patch:
        patch.setattr(SplitReader, "names", lambda self: names)
        assert unpack(tmp_path / "in/first", tmp_path / "in/files").exit_code == 0
    assert (names_in(tmp_path), names_in(tmp_path / "in")) == (
        ["in"],
        ["files", "first"],
    )
    pack(tmp_path / "in/files", tmp_path / "again")
    assert contents_of(PackedDataset(tmp_path / "again")) == contents_of(
        PackedDataset(tmp_path / "in/first")
    )


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(plain_pack, tmp_path):
    assert "already exists" in unpack(plain_pack, tmp_path).output
    next(plain_pack.glob("shard-00002*/data.mdb")).write_bytes(b"")
    assert "Cannot read" in unpack(plain_pack, tmp_path / "files").output
    assert not (tmp_path / "files").exists()
