import json
import os
import subprocess
import sys

import pytest
from torchvision import transforms
from typer.testing import CliRunner

from fastload._cli import app
from support.awkward import encode, picture, write_tree
from support.systems import CONTROLS, CONTROLS_SHOWN, IS_WINDOWS


def run(*arguments):
    return CliRunner().invoke(app, ["pack", *map(str, arguments)])


@pytest.fixture
def src(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = encode(picture(0, 400, 300))
    write_tree(tmp_path / "src", {f"{s}/{c}/1.jpg": data for s in ("train", "val") for c in "ab"})
    return "src"


def test_the_summary_says_what_was_kept_and_its_python_runs(src):
    result = run(src, "it's [red]\\new" if IS_WINDOWS else 'it\'s "a" [red]\\pack\n')
    assert result.exit_code == 0
    assert "Packed 4 images of 2 classes" in result.stdout
    train, val = (line for line in result.stdout.splitlines() if line.startswith("  "))
    assert "short side at most 256, JPEG quality 90, 4:4:4" in train
    assert "original bytes kept" in val
    names = {"transform": transforms.ToTensor()}
    exec(result.stdout[result.stdout.index("from fastload") :], names)
    assert names["loader"].dataset[1][0].shape == (3, 256, 341)


def test_flags_reach_the_manifest_and_json_is_alone_on_stdout(src, tmp_path):
    write_tree(tmp_path / src, {"val/a/bad.jpg": b""})
    flags = "--size none --quality 70 --subsampling 4:2:0 --raw --no-keep-eval --no-shuffle"
    result = run(src, "out", *flags.split(), "--shard-size", "1.5MB", "--json")
    summary = json.loads(result.stdout)
    assert summary["samples"] == 4
    assert summary["skipped"] == [{"path": "src/val/a/bad.jpg", "reason": "the file is empty"}]
    assert json.loads((tmp_path / "out/manifest.json").read_text())["settings"] == {
        "size": None,
        "quality": 70,
        "subsampling": "420",
        "raw": True,
        "keep_eval": False,
        "shard_size": 1_500_000,
        "shuffle": False,
        "apply_exif": False,
    }


def test_skipped_files_are_named_as_text_and_the_rest_counted(src, tmp_path):
    odd = f"train/b/[bold]{CONTROLS}.jpg"
    write_tree(tmp_path / src, {f"train/a/bad{i}.jpg": b"" for i in range(12)} | {odd: b"text"})
    result = run(src, "out")
    assert result.exit_code == 0
    assert f"src/train/b/[bold]{CONTROLS_SHOWN}.jpg: not an image" in result.stdout
    assert "and 3 more, all in out/report.jsonl" in result.stdout.replace(os.sep, "/")
    assert run(src, "strict", "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing out", "missing does not exist"),
        ("src src/train", "already exists"),
        ("src src/out", "is inside"),
        ("src/train/a out", "--unlabelled"),
        ("src out --size big", "--size"),
        ("src out --shard-size lots", "--shard-size"),
        ("src out --quality 0", "from 1 to 100"),
    ],
)
def test_bad_input_gets_one_line(src, tmp_path, arguments, message):
    result = run(*arguments.split())
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"), [("--help", "fastload pack imagenet/"), ("src out", "Packed 4")]
)
def test_torch_is_never_imported(src, arguments, expected):
    command = [sys.executable, "-X", "importtime", "-m", "fastload", "pack", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert expected in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported
