"""A packer that writes to a bucket is killed, alone or as one of several ranks."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path

import pytest

from fastload import pack
from fastload._packer.bucket import lease
from fastload._packer.bucket.workspace import BucketWorkspace
from fastload._packer.ranks import Rank
from fastload._storage.store import Store
from support.bucket_packs import SHARD, files_in, objects_in, puts, small_tree
from support.systems import needs_torchrun


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def is_killed(changes, *arguments, **options):
    """Pack, but have no change reach the bucket after so many."""
    made, lock = count(), threading.Lock()

    def counted(change):
        def counting(*arguments, **options):
            with lock:
                if next(made) >= changes:
                    raise Killed
            change(*arguments, **options)

        return counting

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "put_pieces", "copy", "delete"):
            patch.setattr(Store, name, counted(getattr(Store, name)))
        try:
            pack(*arguments, **options)
        except Killed:
            return True
    return False


@pytest.mark.parametrize(("flag", "step"), [("strict", 3), ("append", 4), ("overwrite", 4)])
def test_a_kill_between_requests_is_finished_by_the_same_command(bucket, monkeypatch, flag, step):
    """With a `step` of 1 it tries every request, in four times as long."""
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    options, packs = {flag: True, "shard_size": SHARD, "raw": True}, []
    small_tree(Path("new"), 2, first=4, side=160)  # One job, of two shards.
    if flag != "strict":
        pack(small_tree(Path("old"), 3), "out", shard_size=SHARD, raw=True)
        packs.append(files_in("out"))
    pack("new", "out", **options)
    packs.append(files_in("out"))
    seen = set()
    for changes in count(1, step):
        url, store = f"{bucket.url}/{changes}", bucket.store / str(changes)
        for name, data in packs[0].items() if len(packs) == 2 else ():
            store.put(name, data)
        bucket.proxy.seen.clear()
        if not is_killed(changes, "new", url, **options):
            break
        found = objects_in(store)
        whole = [n for n, files in enumerate(packs) if files.items() <= found.items()]
        assert len(whole) == ("manifest.json" in found)
        seen.add(whole[0] if whole else None)
        pack("new", url, **options)
        assert objects_in(store) == packs[-1]
        assert len(puts(bucket, "/new/shard" if flag == "overwrite" else "data.mdb")) == 2
    assert seen == {"strict": {None, 0}, "append": {0, 1}, "overwrite": {0, None, 1}}[flag]


def test_after_a_real_kill_no_wait_no_shard_twice_and_no_temporary_file(bucket, monkeypatch):
    small_tree(Path("src"), 8)
    url, kill = f"{bucket.url}/out", "lambda done, _: done == 8 and os.kill(os.getpid(), 9)"
    code = (
        f"import fastload, os; fastload.pack('src', {url!r}, shard_size={SHARD}, progress={kill})"
    )
    environment = os.environ | {"TMPDIR": tempfile.gettempdir()}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode
    assert any(Path().glob("fastload-upload-*"))
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 1e6)
    assert pack("src", url, shard_size=SHARD).resumed >= 4
    assert len(puts(bucket, "shard-00000")) == len(puts(bucket, "shard-00001")) == 1
    assert objects_in(bucket.store / "out") == files_in(pack("src", "out", shard_size=SHARD).path)
    assert not any(Path().glob("fastload-upload-*"))


def test_after_a_kill_past_the_manifest_rank_0_waits_for_a_late_rank(bucket, monkeypatch):
    url, source = f"{bucket.url}/out", small_tree(Path("src"))
    with monkeypatch.context() as patch:
        patch.setattr(BucketWorkspace, "_tidy", lambda self, _: self._lease.release())
        pack(source, url)
    monkeypatch.setattr(sys.modules[pack.__module__], "launched_rank", lambda: next(ranks))
    ranks = iter([Rank(0, 2), Rank(1, 2)])
    with ThreadPoolExecutor(1) as pool:
        leader = pool.submit(pack, source, url, distributed=True)
        assert not wait([leader], 0.5).done
        assert pack(source, url, distributed=True).resumed == leader.result().resumed == 4
    assert objects_in(bucket.store / "out") == files_in(pack(source, "out").path)


# Each rank has its own copy of the source, and its own temporary folder.
RANK = """
import os, shutil, sys, fastload
os.mkdir(folder := os.environ["RANK"])
os.chdir(folder)
os.environ["TMPDIR"] = os.getcwd()
shutil.copytree("../src", "src")
report = open("report.json", "w")
for options in ({"size": 8}, {"overwrite": True}):
    done = []
    note = lambda files, total: done.append(files)
    options |= {"shard_size": int(sys.argv[2]), "distributed": True, "progress": note}
    summary = fastload.pack("src", sys.argv[1], **options)
    print([done[-1], summary.samples], file=report, flush=True)
    torch.distributed.barrier()
"""


@needs_torchrun
def test_torchrun_ranks_that_share_no_disk(bucket):
    small_tree(Path("src"), 6)
    Path("rank.py").write_text(f"import torch; torch.distributed.init_process_group('gloo'){RANK}")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", "rank.py", f"{bucket.url}/out", str(SHARD)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(launch, check=True, env=os.environ | loopback, timeout=240)
    reports = [Path(rank, "report.json").read_text().splitlines() for rank in "01"]
    assert [[*map(json.loads, lines)] for lines in reports] == [[[4, 6]] * 2, [[2, 6]] * 2]
    assert objects_in(bucket.store / "out") == files_in(pack("src", "out", shard_size=SHARD).path)
