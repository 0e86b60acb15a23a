"""The three unedited scripts, and how their runs are compared."""

import json
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import pytest

import fastload
from benchmarks.training import unedited
from benchmarks.training.unedited import Run
from fastload._loader import summary

NEEDS = {
    "with_lightning": ["lightning"],
    "with_trainer": ["accelerate", "datasets", "transformers"],
}


@pytest.mark.parametrize("name", unedited.SCRIPTS)
def test_a_script_reaches_the_same_losses(name, photo_folder, tmp_path, monkeypatch):
    """In this process, to spare six imports of torch. tests/cli/test_run.py starts others."""
    for package in NEEDS.get(name, []):
        pytest.importorskip(package)
    if name == "with_trainer" and not import_module("transformers").is_torch_available():
        pytest.skip("this release of transformers needs a newer torch")
    script = import_module(f"benchmarks.training.scripts.{name}")
    assert "fastload" not in Path(script.__file__).read_text().lower()
    unedited.link_images(photo_folder, 6, tmp_path / "images")
    options = [f"--out={tmp_path / 'log.json'}", "--batch-size=3", "--workers=0"]
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "images"), *options])
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning leaves its seed there.
    monkeypatch.setattr(summary, "_rows", {os.getpid(): (rows := {})})

    def losses(context):
        with context:
            script.main()
        return json.loads((tmp_path / "log.json").read_text())["losses"]

    expected = losses(nullcontext())
    assert len(set(expected)) == 4
    assert losses(fastload.patch(everywhere=True, exact=True)) == expected
    assert [row.route.partition(",")[0] for row in rows.values()] == ["deferred pixels"]


def test_the_best_runs_are_compared_and_one_differing_loss_shows():
    runs = {
        "stock": [Run(10, 15, [1.0, 0.5]), Run(8, 16, [1.0, 0.5])],
        "run": [Run(2, 7, [1.0, 0.5]), Run(4, 9, [1.0, 0.5000001])],
    }
    keys = ("images_per_second", "times_as_fast", "wall_seconds", "same_losses")
    rows = [[row[key] for key in keys] for row in unedited.summarise(runs, 800).values()]
    assert rows == [[100, 1, 15, True], [400, 4, 7, False]]
