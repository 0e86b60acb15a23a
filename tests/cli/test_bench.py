import json
import os
import socket
import subprocess
import sys
import tempfile

import pytest
from typer.testing import CliRunner

import fastload
from fastload._cli import app
from fastload._diagnose.measure.load import Load, LoadMeter
from fastload._diagnose.measure.synthetic import write_synthetic_folder
from fastload._engines.gpu.checks import DECODERS
from support.systems import needs_cold

BRIEF = ["--workers", "1", "--batch-size", "2", "--turns", "1", "--seconds", "0", "--images", "4"]


@pytest.fixture(autouse=True)
def idle_machine(monkeypatch):
    """Whatever else runs beside the tests. With one turn, there is no noise either."""
    monkeypatch.setattr(LoadMeter, "load", lambda _: Load(1, 2))
    monkeypatch.setattr("fastload._diagnose.bench.run.gpu_load", lambda _: None)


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
    assert result.stdout.splitlines()[-1].startswith("loader = ")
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
    assert [each for each in engines if each not in DECODERS] == [
        *(None, "workers", "native", None, "native")
    ]
    assert (report["doubts"], report["verdict"]["supported"]) == ([], True)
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


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "my_data.py").write_text(
        "import torch\n"
        "from torch.utils.data import ChainDataset, DataLoader, default_collate\n"
        "rows = [{'x': torch.ones(3), 'name': 'a'}] * 12\n"
        "def collate(batch): return default_collate(batch)\n"
        "def loader(): return DataLoader(rows, collate_fn=collate)\n"
        "def stream(): return ChainDataset([])\n"
        "def broken(): raise KeyError('root')\n"
        "def chatty(): print('Files already downloaded'); return rows\n"
        "class Late(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 3\n"
        "    def __getitem__(self, index): return {0: 0, 1: 1}[index]\n"
        "def crop(image): return torch.ones(3, 8, 8 // (image.height > 300))\n"
        "ragged = [torch.ones(1), torch.ones(2)]\n"
        "class Cycling(DataLoader):\n"
        "    def __iter__(self): yield from super().__iter__()\n"
        "cycling, empty = Cycling(rows), DataLoader(rows, batch_sampler=[])\n"
    )
    (tmp_path / "my_typo.py").write_text("import os\nos.absent")
    (tmp_path / "hypothesis.py").touch()
    (tmp_path / "my_script.py").write_text("raise SystemExit(2)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_data", None)


def test_a_sweep_over_the_users_own_loader(own_module):
    report = json.loads(
        bench("--dataset", "my_data:loader", "--json", *BRIEF, "--workers", "2,1").stdout
    )
    assert (report["kind"], report["synthetic"], report["data"]["total"]) == ("dataset", False, 12)
    assert {name: list(counts) for name, counts in report["sweep"].items()} == {
        "stock_dataset": ["1", "2"],
        "fastload_dataset": ["1", "2"],
    }


def test_a_busy_machine_gets_no_verdict_and_no_line_of_code(own_module, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(LoadMeter, "load", lambda _: Load(1, 2, others=0.48))
    text = bench("--dataset", "my_data:rows", "--plot", "plot.svg", *BRIEF).stdout
    assert "No verdict The machine is busy: other programs took 48% of the cores' time." in text
    assert not [words for words in ("Verdict", "bound by", "loader = ") if words in text]
    assert "No verdict. The machine is busy." in (tmp_path / "plot.svg").read_text()

    report = json.loads(bench("--dataset", "my_data:chatty", "--json", *BRIEF).stdout)
    assert [doubt["kind"] for doubt in report["doubts"]] == ["busy"]
    assert report["verdict"]["supported"] is False
    assert {"now", "best", "gain", "change", "after", "next_step"} < set(report["verdict"])


@needs_cold
def test_a_cold_pack_with_a_plot(photo_folder, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    fastload.pack(photo_folder, tmp_path / "out.lmdb")
    evicted, advise = set(), os.posix_fadvise

    def spy(descriptor, offset, length, advice):
        if advice == os.POSIX_FADV_DONTNEED:
            evicted.add(os.fstat(descriptor).st_ino)
        advise(descriptor, offset, length, advice)

    monkeypatch.setattr(os, "posix_fadvise", spy)
    result = bench(tmp_path / "out.lmdb", "--cold", "--plot", tmp_path / "plot.svg", *BRIEF)
    for text in ("30 of 30 images", "cold: ", "DataLoader, the pack", "DataLoader is bound by"):
        assert text in result.stdout
    assert evicted == {file.stat().st_ino for file in tmp_path.rglob("data.mdb")}
    for text in ("FastLoader, the pack", "CPU use", "Disk reads"):
        assert text in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--dataset my_data.py", "module:factory"),
        ("--dataset my_data:absent", "my_data has no absent"),
        ("--dataset absent:rows", "set PYTHONPATH"),
        ("--dataset absent.py:rows", "no Python file absent.py"),
        ("--dataset hypothesis.py:rows", "is another module's"),
        ("--dataset my_typo:rows", "no attribute 'absent' (my_typo.py, line 2)\n"),
        ("--dataset my_data:broken", "KeyError: 'root' (my_data.py, line 7)"),
        ("--dataset my_data:Late", "stopped with KeyError: 2 (my_data.py, line 11). If"),
        ("--transform my_data:crop", "shrunk to 256 px"),
        ("--dataset my_data:stream", "IterableDataset"),
        ("--dataset my_data:ragged", "cannot make a batch"),
        pytest.param(
            "--dataset my_data:rows --cold --images 12", "Give their folder", marks=needs_cold
        ),
        pytest.param("--dataset my_data:rows --cold", "no image twice", marks=needs_cold),
        ("--dataset my_data:rows --model squeezenet1_1", "N x 3 x H x W"),
        ("--dataset my_data:rows .", "PATH or --dataset"),
        ("--dataset my_script:rows", "exits when it is imported"),
        ("--dataset my_data:rows --transform my_data:rows", "only one of"),
        ("--transform my_data:rows", "in a Compose"),
        ("--transform my_data:default_collate", "must take a PIL image"),
        ("--loader my_data:loader", "leave it out"),
        ("--model resnet-18", "Try resnet18"),
        ("--plot plot.txt", "--plot needs"),
        ("--plot absent/plot.png", "--plot"),
        ("--workers 4,0", "1 or more"),
    ],
)
def test_wrong_options_name_the_cause(own_module, arguments, cause):
    result = bench(*BRIEF, *arguments.split())
    assert result.exit_code in (1, 2)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("my_data:rows", "give a dataset with --dataset"),
        ("my_data:cycling", "iterates in its own way"),
        ("my_data:empty", "gets no samples"),
        ("my_data:loader .", "PATH or --loader"),
    ],
)
def test_a_loader_that_cannot_be_timed(own_module, arguments, cause):
    result = bench("--loader", *arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
