"""Real torchrun jobs on gloo, over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.data import DistributedSampler

from fastload import EvalSampler
from fastload._platform.cores import usable_cores


def labels(batches):
    return [label for batch_labels, _ in batches for label in batch_labels]


@pytest.mark.parametrize("ranks", [2, 3])
def test_samplers_augmentations_cores_and_resume(photo_folder, tmp_path, ranks):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    job = [Path(__file__).with_name("torchrun_job.py"), photo_folder, tmp_path]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *job]
    subprocess.run(command, check=True, env=os.environ | loopback, timeout=240)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    for rank, report in enumerate(reports):
        sampler = DistributedSampler(range(29), ranks, rank)
        sampler.set_epoch(5)
        assert labels(report["first"] + report["rest"]) == list(sampler) * 2
        assert report["resumed"] == report["rest"]
        assert labels(report["weighted"]) == [2] * 5
        assert 1 <= report["threads"] <= max(1, usable_cores() // ranks)
    assert len({report["same_image"][0][1] for report in reports}) == ranks
    assert sorted(each for report in reports for each in labels(report["evaluated"])) == [
        *range(29)
    ]


@pytest.mark.parametrize(("count", "ranks"), [(0, 2), (2, 3), (7, 3), (9, 3)])
def test_eval_sampler_gives_each_sample_once(count, ranks):
    samplers = [EvalSampler(range(count), ranks, rank) for rank in range(ranks)]
    assert sorted(index for each in samplers for index in each) == list(range(count))
    assert all(len(each) == len(list(each)) >= count // ranks for each in samplers)


def test_eval_sampler_without_a_process_group():
    assert list(EvalSampler(range(3))) == [0, 1, 2]
    with pytest.raises(ValueError, match="both num_replicas and rank"):
        EvalSampler(range(3), 2)
    with pytest.raises(ValueError, match="Invalid rank"):
        EvalSampler(range(3), 2, 2)
