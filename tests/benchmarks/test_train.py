"""benchmarks/training/train.py, alone and under a real torchrun."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from benchmarks.training import glyphs, train
from support.systems import needs_torchrun

# Five steps an epoch in one process, and under two ranks with half the batch size.
OPTIONS = ["--device=cpu", "--model=small", "--size=16", "--epochs=3", "--workers=0"]


@pytest.fixture
def data(tmp_path):
    return glyphs.write_glyphs(tmp_path / "glyphs", train=40, val=11)


def train_here(data, *options):
    args = train.parse_arguments([str(data), *OPTIONS, "--batch-size=8", *options])
    return train.train(args, torch.device("cpu"))


def torchrun(data, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    job = [train.__file__, data, *OPTIONS, "--batch-size=4", *options]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *job]
    output = subprocess.check_output(command, env=os.environ | loopback, timeout=240)
    # Gloo prints lines of its own in torch 2.8.
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def assert_same_weights(*paths):
    torch.testing.assert_close(*(torch.load(path)["model"] for path in paths), rtol=0, atol=0)


@needs_torchrun
def test_two_ranks_resume_mid_epoch_and_end_with_the_unbroken_weights(data, tmp_path):
    whole, broken = tmp_path / "whole.pt", tmp_path / "broken.pt"
    unbroken = torchrun(data, f"--checkpoint={whole}")
    torchrun(data, f"--checkpoint={broken}", "--save-every=7", "--stop-at=7")
    resumed = torchrun(data, f"--checkpoint={broken}")
    assert [(each["epoch"], each["steps"]) for each in resumed] == [(1, 3), (2, 5)]
    assert resumed[-1]["accuracy"] == unbroken[-1]["accuracy"]
    assert_same_weights(whole, broken)


@pytest.mark.parametrize(
    ("loader", "stop", "steps_left"),
    [("stock", 2, [5, 5]), ("fastload", 5, [5, 5]), ("fastload", 2, [3, 5, 5])],
)
def test_one_process_resumes_exactly(data, tmp_path, loader, stop, steps_left):
    whole, broken = tmp_path / "whole.pt", tmp_path / "broken.pt"
    options = [f"--loader={loader}", "--save-every=2"]
    train_here(data, *options, f"--checkpoint={whole}")
    train_here(data, *options, f"--checkpoint={broken}", f"--stop-at={stop}")
    resumed = train_here(data, *options, f"--checkpoint={broken}")
    assert [each["steps"] for each in resumed] == steps_left
    assert_same_weights(whole, broken)


def test_a_checkpoint_of_other_settings_is_refused_and_kept(data, tmp_path):
    path = tmp_path / "last.pt"
    train_here(data, f"--checkpoint={path}", "--stop-at=5")
    saved = path.read_bytes()
    with pytest.raises(SystemExit, match=r"'epochs': 3.*'epochs': 4"):
        train_here(data, f"--checkpoint={path}", "--epochs=4")
    assert path.read_bytes() == saved
