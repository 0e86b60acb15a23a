import json
import socket
import subprocess
import sys
import tempfile

import pytest
from typer.testing import CliRunner

import fastload
from fastload._cli import app
from fastload._diagnose.synthetic import write_synthetic_folder

BRIEF = ["--workers", "1", "--batch-size", "2", "--turns", "1", "--seconds", "0", "--images", "4"]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where temporary files go during the test."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False)


def snapshot(root):
    return {path: path.stat().st_ctime_ns for path in [root, *root.rglob("*")]}


def test_without_a_path_it_says_that_the_images_are_synthetic(temporary):
    result = bench(*BRIEF)
    assert result.exit_code == 0
    for text in ("4 synthetic images", "img/s", "FastLoader, the pack", "Resizing alone"):
        assert text in result.stdout
    assert not list(temporary.glob("fastload-*"))


def test_json_on_a_folder_of_splits_that_stays_untouched(tmp_path, temporary):
    data = tmp_path / "data"
    write_synthetic_folder(data / "train", 6)
    write_synthetic_folder(data / "val", 2)
    before = snapshot(data)
    result = bench(data, "--json", *BRIEF)
    report = json.loads(result.stdout)

    assert not report["synthetic"]
    assert [report["data"][key] for key in ("images", "total", "split")] == [4, 6, "train"]
    engines = [contender["engine"] for contender in report["results"].values()]
    assert engines == [None, "workers", "native", None, "native"]
    speed = {name: c["images_per_second"]["median"] for name, c in report["results"].items()}
    assert {name: ratio["median"] for name, ratio in report["ratios"].items()} == pytest.approx(
        {
            "folder": speed["fastload_folder"] / speed["stock_folder"],
            "pack": speed["fastload_pack"] / speed["stock_resized"],
            "resizing": speed["stock_resized"] / speed["stock_folder"],
            "overall": speed["fastload_pack"] / speed["stock_folder"],
        }
    )
    assert str(tmp_path) not in result.stdout
    assert f'"{socket.gethostname()}"' not in result.stdout
    assert snapshot(data) == before
    assert not list(temporary.glob("fastload-*"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing\n[red]", "does not exist"),
        ("images/class0/00000.jpg", "is a file"),
        ("empty", "holds no images"),
        ("out.lmdb/val", "has no splits"),
        ("broken", "None of the images"),
    ],
)
def test_a_wrong_path_is_one_line(tmp_path, temporary, name, cause):
    write_synthetic_folder(tmp_path / "images", 1)
    fastload.pack(tmp_path / "images", tmp_path / "out.lmdb")
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/1.jpg").touch()
    result = bench(tmp_path / name)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = [line for line in result.stderr.splitlines() if not line.endswith("...")]
    assert line.startswith("Error: ") and cause in line
    assert not list(temporary.glob("fastload-*"))


def test_help_has_an_example_and_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "fastload", "bench", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "fastload bench imagenet/" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported
