"""Real torchrun jobs on gloo, over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from torch.utils.data import DistributedSampler

from fastload import EvalSampler, pack
from fastload._platform.cores import usable_cores
from support.systems import needs_torchrun


def labels(batches):
    return [label for batch_labels, _ in batches for label in batch_labels]


@pytest.fixture(scope="module")
def numbered_pack(tmp_path_factory):
    samples = ((Image.new("RGB", (8, 8)), number) for number in range(61))
    return pack(samples, tmp_path_factory.mktemp("numbered") / "pack").path


@pytest.fixture(scope="module")
def jobs(photo_folder, numbered_pack, tmp_path_factory):
    """Each rank's report, by the number of ranks. The second job resumes the first's epoch."""
    folder, reports = tmp_path_factory.mktemp("jobs"), {}
    for ranks in (2, 3):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launch = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        job = [Path(__file__).with_name("torchrun_job.py"), photo_folder, numbered_pack, folder]
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        command = [sys.executable, "-m", "torch.distributed.run", *launch, *job]
        subprocess.run(command, check=True, env=os.environ | loopback, timeout=240)
        reports[ranks] = [json.loads((folder / f"{n}.json").read_text()) for n in range(ranks)]
    return reports


@needs_torchrun
def test_an_epoch_begun_on_two_ranks_ends_on_three(jobs):
    first, rest = ([i for report in jobs[ranks] for i in report["blocks"]] for ranks in (2, 3))
    assert len(set(first)) == 24
    assert set(rest) == set(range(61)) - set(first)
    assert [len(report["blocks"]) for report in jobs[3]] == [13] * 3


@pytest.mark.parametrize("ranks", [2, 3])
@needs_torchrun
def test_samplers_augmentations_cores_and_resume(jobs, ranks):
    reports = jobs[ranks]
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
