"""Inputs that could lose a sample, a split, a name or a value: each is kept, noted or refused."""

import io
import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fastload import PackedDataset, pack
from fastload._cli import app
from fastload._packer.inputs import unpacked_archives
from support.awkward import write_tree
from support.sources import files_of, labels_of, splits_of, tar_of, tiny, zip_of

FOUR = "d/1.jpg d/2.jpg d/3.jpg d/4.jpg"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(images="", others=None):
    write_tree(Path.cwd(), files_of(images, others))


def noted(summary, text):
    return [path for path, reason in summary.notes if text in reason]


@pytest.mark.parametrize(
    ("train", "test"),
    [("train/", "test/"), ("", "val/"), ("x\\Train\\a\\", "x\\Test\\a\\"), ("train2017/", "val2017/")],
)
def test_splits_that_only_the_names_have_are_noted(train, test):
    rows = [f"{train}1.jpg,a", f"{train}2.jpg,b", f"{test}3.jpg,a", f"{test}4.jpg,b"]
    write(FOUR, {"l.csv": "\n".join(rows)})
    assert noted(pack("d", "out", labels="l.csv"), "column 'split'") == ["l.csv"]
    assert labels_of("out") == "1=a 2=b 3=a 4=b"
    parted = [f"{row},{'train' if n < 2 else 'test'}" for n, row in enumerate(rows)]
    write("", {"m.csv": "\n".join(["file,label,split", *parted])})
    assert pack("d", "parted", labels="m.csv").notes == []
    assert labels_of("parted") == "test/3=a test/4=b train/1=a train/2=b"


def test_a_class_named_like_a_split_is_not_noted():
    write(FOUR, {"l.csv": "cup/1.jpg,a\ncup/2.jpg,a\ntest_tube/3.jpg,b\ntest_tube/4.jpg,b"})
    assert pack("d", "out", labels="l.csv").notes == []


def test_one_file_is_not_taken_for_two_splits_images():
    write(FOUR, {"l.csv": "train/1.jpg,a\ntrain/2.jpg,b\ntest/1.jpg,a"})
    with pytest.raises(ValueError, match=r"train/1\.jpg and test/1\.jpg are of different splits"):
        pack("d", "out", labels="l.csv")
