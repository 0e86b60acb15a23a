import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fastload import pack
from fastload._cli import app
from support.awkward import encode, write_tree
from support.systems import CONTROLS, CONTROLS_SHOWN, own_spelling

ODD = f"[red]{CONTROLS}" + "猫" * 40


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def packed(tmp_path):
    red, blue = (encode(Image.new("RGB", (60, 40), colour), "PNG") for colour in ("red", "blue"))
    files = {"train/a/1.png": red, "train/a/2.png": red, f"train/{ODD}/1.png": blue}
    files |= {"val/a/1.png": red, "val/a/bad.jpg": b"", "test/a/bad.jpg": b""}
    pack(write_tree(tmp_path / "src", files), tmp_path / "out", size=20)
    return tmp_path / "out"


def test_info_gives_splits_classes_sizes_settings_and_skipped_files(packed):
    found = json.loads(run("info", packed, "--json").stdout)
    assert (found["samples"], found["classes"], found["settings"]["size"]) == (4, [ODD, "a"], 20)
    assert [(s["name"], s["class_counts"], s["width"]) for s in found["splits"]] == [
        ("test", [0, 0], []),
        ("train", [1, 2], [30, 30, 30]),
        ("val", [0, 1], [60, 60, 60]),
    ]
    text = run("info", packed).stdout
    assert f"0 [red]{CONTROLS_SHOWN}猫" in text
    assert "val/a/bad.jpg: the file is empty" in text
    assert json.loads(run("info", packed / "val", "--json").stdout)["samples"] == 1


def test_the_preview_shows_each_sample_with_a_caption(packed, tmp_path):
    assert run("info", packed, "--preview", tmp_path / "all.png").exit_code == 0
    assert run("info", packed / "train", "--preview", tmp_path / "train.png").exit_code == 0
    sheet = np.asarray(Image.open(tmp_path / "train.png"))
    assert [sheet[118, 88 + 168 * i].argmax() for i in range(3)] == [2, 0, 0]
    captions = [sheet[200:220, 8 + 168 * i :][:, :160] for i in range(3)]
    assert np.array_equal(captions[1], captions[2])
    assert not np.array_equal(captions[0], captions[1])
    assert ".png" in run("info", packed, "--preview", tmp_path / "sheet").output


def test_verify_exits_with_1_on_damage(packed):
    sound = run("verify", packed)
    assert (sound.exit_code, "4 records, 2 shards" in sound.stdout) == (0, True)
    (packed / "val/shard-00000-00/data.mdb").unlink()
    damaged = run("verify", packed)
    assert (damaged.exit_code, own_spelling("val/shard-00000-00") in damaged.stdout) == (1, True)
    assert json.loads(run("verify", packed, "--json").stdout)["ok"] is False
    assert run("verify", packed / "train").exit_code == 0


@pytest.mark.parametrize("command", ["info", "verify"])
def test_what_is_not_a_pack_gets_one_line(tmp_path, command):
    result = run(command, tmp_path)
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert "is not a pack" in line
