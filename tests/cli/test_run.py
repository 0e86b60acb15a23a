"""`fastload run`, in real processes."""

import json
import os
import socket
import subprocess
import sys

import pytest

from support.systems import needs_posix_files, needs_torchrun

FASTLOAD = [sys.executable, "-m", "fastload"]

TRAINING = """
import os, random, sys
os.environ["OMP_NUM_THREADS"] = "1"
import torchvision  # Before torch, which is then imported from within it.
import torch
from PIL import Image
from torch.utils.data import DataLoader, dataloader
from torchvision import transforms

def is_fast():
    return hasattr(torch.utils.data.DataLoader, "explain")

class Photos(torch.utils.data.Dataset):
    def __init__(self, root):
        self.files = [path for path, _ in torchvision.datasets.ImageFolder(root).samples]
        self.steps = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ToTensor()])
    def __len__(self):
        return len(self.files)
    def __getitem__(self, index):
        return self.steps(Image.open(self.files[index]).convert("RGB")), random.random(), is_fast()

class Named(dataloader.DataLoader):
    def __init__(self, dataset, device, **options):
        super().__init__(dataset, **options)
        self.device = device

if __name__ == "__main__":
    torch.manual_seed(0)
    photos, start = Photos(sys.argv[1]), sys.argv[2]
    spawning = Named(photos, "tape 1", batch_size=8, num_workers=1, multiprocessing_context=start)
    folder = torchvision.datasets.ImageFolder(sys.argv[1], photos.steps)
    plain = DataLoader(folder, 8, shuffle=True)
    for batch in (batches := [*spawning, *plain]):
        print(batch[0].double().sum().item(), batch[1].tolist())
    print(torch.get_num_threads(), torch.rand(1).item())
    print("fast:", is_fast(), bool(batches[0][2].all()))
"""


def run(*command, cwd, **variables):
    return subprocess.run(
        [*map(str, command)], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )


def test_a_script_gets_dataloaders_very_batches_and_a_summary(photo_folder, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    # Both ways of starting a worker give the same batches, and a fork need not import torch again.
    quickest = "fork" if sys.platform == "linux" else "spawn"
    stock = run(sys.executable, "train.py", photo_folder, quickest, cwd=tmp_path)
    ours = run(*FASTLOAD, "run", "--exact", "train.py", photo_folder, "spawn", cwd=tmp_path)
    *expected, last = stock.stdout.splitlines()
    assert (len(expected), last) == (9, "fast: False False"), stock.stderr
    assert ours.stdout.splitlines() == [*expected, "fast: True True"], ours.stderr
    first, route, speed, second, *_ = ours.stderr.splitlines()[-6:]
    assert first == "fastload: Photos of 30 at train.py:30"
    assert route.startswith("  route: deferred pixels, on the workers engine")
    assert "samples/s (30 in " in speed and speed.endswith("spent waiting for data")
    assert second == "fastload: ImageFolder of 30 at train.py:32"


SHOW = """
import json, sys
print(json.dumps([__name__, sys.argv, sys.path, "torch" in sys.modules]))
sys.exit(7)
"""


@pytest.mark.parametrize("start", [["sub/show.py"], ["-m", "sub.show"], ["sub"]])
def test_the_script_cannot_tell_it_from_python(tmp_path, start):
    (tmp_path / "sub").mkdir()
    for name in ("show.py", "__main__.py"):
        (tmp_path / "sub" / name).write_text(SHOW)
    arguments = [*start, "--exact", "--", "-m", "--help", "*", "", "a b"]
    stock = run(sys.executable, *arguments, cwd=tmp_path)
    ours = run(*FASTLOAD, "run", *arguments, cwd=tmp_path)
    assert json.loads(stock.stdout)[1][1:] == arguments[len(start) :]
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, stock.stdout, "")


@needs_posix_files
@pytest.mark.parametrize(
    ("name", "file", "mode", "text"),
    [
        ("test", "test", 0o644, "print('mine')"),
        ("env", "env/__main__.py", 0o644, "print('mine')"),
        ("./train", "train", 0o755, "print('mine')"),
        ("train.sh", "train.sh", 0o755, "#!/bin/sh\necho mine"),
    ],
)
def test_the_users_file_comes_before_a_program_of_its_name(tmp_path, name, file, mode, text):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    (tmp_path / file).chmod(mode)
    assert run(*FASTLOAD, "run", name, cwd=tmp_path).stdout == "mine\n"


def test_a_traceback_and_another_sitecustomize_are_left_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("GREETING = 'mine'")
    (tmp_path / "a.py").write_text("import sitecustomize\nraise KeyError(sitecustomize.GREETING)")
    stock = run(sys.executable, "a.py", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    ours = run(*FASTLOAD, "run", "a.py", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert stock.stderr.endswith("KeyError: 'mine'\n")
    assert (ours.returncode, ours.stderr) == (1, stock.stderr)


RANK = """
from fastload import EvalSampler  # Before torch.
import os
from torch.utils.data import DataLoader, DistributedSampler
sampler = DistributedSampler(range(8), 2, int(os.environ["RANK"]), shuffle=False)
for epoch in range(3):
    batches = [batch.tolist() for batch in DataLoader(range(8), 2, sampler=sampler)]
os.write(1, f"{batches}\\n".encode())
"""
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]


@needs_torchrun
@pytest.mark.parametrize(
    ("before", "after", "ranks"),
    [([*FASTLOAD, "run"], [], 2), ([sys.executable], ["-m", "fastload", "run"], 1)],
    ids=["around torchrun", "inside torchrun"],
)
def test_each_rank_is_served_and_summed_up(tmp_path, before, after, ranks):
    (tmp_path / "rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = f"--nproc-per-node={ranks}", f"--master-port={free.getsockname()[1]}"
    done = run(*before, *TORCHRUN, *options, *after, "rank.py", cwd=tmp_path)
    expected = ["[[0, 2], [4, 6]]", "[[1, 3], [5, 7]]"][:ranks]
    assert sorted(done.stdout.splitlines()) == expected, done.stderr
    for rank in range(ranks):
        assert done.stderr.count(f"fastload (rank {rank}): range of 8 at rank.py:7\n") == 1
    assert done.stderr.count("samples/s (12 in ") == ranks


def test_a_program_is_found_by_its_name(tmp_path):
    code = "import os; print(os.environ['FASTLOAD_RUN'])"
    done = run(*FASTLOAD, "run", "--on-error=skip", "python", "-c", code, cwd=tmp_path)
    assert json.loads(done.stdout) == {"exact": False, "decode": "cpu", "on_error": "skip"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "no script or program called 'missing.py'"),
        (["--decode", "gpu", "a.py"], "decode='gpu' is unknown: use one of cpu, cuda"),
        (["--decode", "cuda", "--exact", "a.py"], "Leave out either decode or exact"),
        (["--on-error", "ignore", "a.py"], "must be 'raise' or 'skip'"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_starts(tmp_path, arguments, words):
    (tmp_path / "a.py").write_text("print('started')")
    done = run(*FASTLOAD, "run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
