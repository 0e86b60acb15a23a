import json
import os
import subprocess
import sys
import time

import pytest

from fastload import PackedDataset, pack
from fastload._packer import ranks
from support.awkward import read_tree
from support.systems import needs_signals, needs_torchrun

# Prints how many files this rank packed. Its third argument runs after each file.
RANK = """
import os, signal, sys, time, fastload
from fastload._packer import ranks
src, dst, action, options = sys.argv[1:]
def announce():
    open(dst + ".begun", "w").close()
def await_other():
    while not os.path.exists(dst + ".begun"):
        time.sleep(0.05)
def progress(done, total):
    progress.done = done
    exec(action)
summary = fastload.pack(
    src, dst, shard_size=512 << 10, distributed=True, progress=progress, **eval(options)
)
print(progress.done - summary.resumed, summary.samples)
"""


@pytest.fixture
def start(plain_tree, tmp_path):
    started = []

    def start(number, action="", names=("RANK", "WORLD_SIZE"), **options):
        arguments = [plain_tree, tmp_path / "out", action, repr(options)]
        process = subprocess.Popen(
            [sys.executable, "-c", RANK, *arguments],
            env=os.environ | dict(zip(names, (str(number), "2"), strict=True)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def said(*processes):
    return [process.communicate(timeout=60)[0].strip() for process in processes]


@needs_torchrun
def test_torchrun_gives_a_single_packers_result(plain_tree, plain_pack, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = ["-m", "fastload", "pack", plain_tree, tmp_path / "out", "--shard-size", "512KiB"]
    result = subprocess.run([*launch, *command, "--json"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["samples"] == 24
    assert read_tree(tmp_path / "out") == read_tree(plain_pack)


def test_slurm_tasks_share_the_jobs_also_to_overwrite(start, plain_pack, tmp_path):
    names = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
    assert said(*(start(n, names=names, size=16) for n in (1, 0))) == ["8 24", "16 24"]
    assert said(*(start(n, names=names, overwrite=True) for n in (1, 0))) == ["8 24", "16 24"]
    assert read_tree(tmp_path / "out") == read_tree(plain_pack)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(
    ("action", "message"),
    [("os.kill(os.getpid(), 9)", "was killed"), ("1 / 0", "stopped: division by zero")],
)
def test_a_lost_rank_stops_the_other_and_the_pack_resumes(
    start, plain_pack, tmp_path, victim, action, message
):
    # A leader that ends before the other rank has seen it looks like an earlier run's.
    start(victim, f"if done == 3: await_other(); {action}")
    assert f"Rank {victim} {message}" in said(start(1 - victim, "if done: announce()"))[0]
    with pytest.raises(OSError, match="unfinished"):
        PackedDataset(tmp_path / "out")
    assert [line.split()[1] for line in said(start(1), start(0))] == ["24", "24"]
    assert read_tree(tmp_path / "out") == read_tree(plain_pack)


@pytest.fixture
def as_leader(monkeypatch, plain_tree, tmp_path):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    return lambda **options: pack(plain_tree, tmp_path / "out", shard_size=512 << 10, **options)


@needs_signals
def test_a_silent_rank_is_given_up_on_and_still_holds_its_shards(start, as_leader, monkeypatch):
    monkeypatch.setattr(ranks, "SILENCE_SECONDS", 1.5)
    start(1, "os.kill(os.getpid(), signal.SIGSTOP)")
    with pytest.raises(OSError, match="no longer answers"):
        as_leader(distributed=True)
    with pytest.raises(FileExistsError, match="Another"):
        as_leader()


def test_the_leader_packs_the_share_of_a_rank_that_never_comes(
    as_leader, monkeypatch, plain_pack, tmp_path
):
    monkeypatch.setattr(ranks, "LATE_SECONDS", 0.1)
    as_leader(distributed=True)
    assert read_tree(tmp_path / "out") == read_tree(plain_pack)


def test_a_rank_without_a_leader_gives_up(as_leader, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(ranks, "LEADER_SECONDS", 0.1)
    with pytest.raises(OSError, match="Rank 0 has not begun"):
        as_leader(distributed=True)


def test_ranks_must_agree(start):
    assert all("other files or settings" in text for text in said(start(0), start(1, size=16)))


@pytest.mark.parametrize("rank", ["0", "1"])
def test_one_rank_of_a_training_job_packs_alone(as_leader, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    assert as_leader().samples == 24


def test_a_batch_script_is_one_process(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert ranks.launched_rank() == ranks.ALONE


def test_ranks_share_an_append(plain_tree, start, tmp_path):
    pack([(plain_tree / "cat/0.jpg", "zebra")], tmp_path / "out")
    assert said(start(0, append=True), start(1, append=True)) == ["16 25", "8 25"]
    assert PackedDataset(tmp_path / "out").targets == [0] + [1] * 8 + [2] * 8 + [3] * 8
