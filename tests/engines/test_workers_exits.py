"""However an epoch ends, it ends promptly and leaves nothing."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from torch.utils.data import default_collate

from fastload import FastLoader
from fastload._platform import interrupts
from support.systems import needs_linux, needs_signals
from support.toy_data import Filled

SCRIPT = """
import sys
from fastload import FastLoader
from support.toy_data import Filled

slow = dict.fromkeys(range(1, 50), float(sys.argv[1]))
loader = FastLoader(Filled(50, slow=slow), num_workers=2, multiprocessing_context=sys.argv[2])
for _ in loader:
    print(flush=True)
    if not slow[1]:
        input()
"""


def training_process(seconds_a_sample, start_method):
    process = psutil.Popen(
        [sys.executable, "-c", SCRIPT, str(seconds_a_sample), start_method],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "FASTLOAD_RING_BYTES": "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stdout.readline()
    # Two workers; a resource tracker and the fork server; or a tracker and two workers.
    assert len(process.children()) == {"fork": 2, "forkserver": 2, "spawn": 3}[start_method]
    return process


@pytest.mark.usefixtures("default_sigint")
@needs_signals
@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_ctrl_c_does_not_wait_for_slow_samples(start_method):
    process = training_process(600, start_method)
    process.send_signal(signal.SIGINT)
    # The workers share these pipes, so they too have gone when this returns.
    assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]


@pytest.mark.usefixtures("default_sigint")
@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_sample_under_way_is_finished_after_a_break_but_not_after_ctrl_c(is_interrupted):
    began, finished = multiprocessing.Event(), torch.zeros(()).share_memory_()

    def collate(samples):
        if samples == [1]:
            began.set()
            time.sleep(3 if is_interrupted else 0.2)
            finished.fill_(1)

    with suppress(KeyboardInterrupt):
        for _ in FastLoader(range(2), num_workers=1, collate_fn=collate):
            assert began.wait(60)
            if is_interrupted:
                signal.raise_signal(signal.SIGINT)
            break
    assert bool(finished) is not is_interrupted


@pytest.mark.usefixtures("default_sigint")
@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN, print])
@pytest.mark.parametrize("workers", [0, 1])
def test_the_handler_of_ctrl_c_is_as_before_once_the_epoch_is_over(handler, workers, monkeypatch):
    # Other tests' iterators may live on.
    monkeypatch.setattr(interrupts, "_listeners", weakref.WeakSet())
    signal.signal(signal.SIGINT, handler)
    batches = iter(FastLoader([0, 1], num_workers=workers))
    assert len(list(batches)) == 2
    assert signal.getsignal(signal.SIGINT) is handler
    for _ in FastLoader([0, 1], num_workers=workers):
        break
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.usefixtures("default_sigint")
@pytest.mark.parametrize("is_quick", [True, False])
def test_the_default_handler_stays_wrapped_only_while_batches_are_quick(is_quick, monkeypatch):
    monkeypatch.setattr(interrupts, "_listeners", weakref.WeakSet())
    monkeypatch.setattr(interrupts, "_QUICK_SECONDS", 600 * is_quick)

    def sampler():
        yield from range(50)
        signal.raise_signal(signal.SIGINT)
        yield from range(50, 60)

    batches = iter(FastLoader(range(60), sampler=sampler()))
    assert [int(next(batches)) for _ in range(50)] == list(range(50))
    assert (signal.getsignal(signal.SIGINT) is not signal.default_int_handler) is is_quick
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert list(map(int, batches)) == list(range(50, 60))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_error_of_a_local_class_arrives_as_its_base_and_the_epoch_goes_on():
    class LocalError(ValueError):
        pass

    def collate(samples):
        if samples == [0]:
            raise LocalError("no zeros")
        return samples

    batches = iter(FastLoader(range(2), num_workers=1, collate_fn=collate))
    with pytest.raises(ValueError, match="LocalError: no zeros"):
        next(batches)
    assert list(batches) == [[1]]


@needs_linux
@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_kill_9_leaves_no_worker_and_no_file(start_method):
    process = training_process(0, start_method)
    assert not any("/dev/shm/torch" in each.path for each in process.memory_maps())
    named = [each.path for each in process.memory_maps() if each.path.startswith("/dev/shm")]
    process.kill()
    process.communicate(timeout=60)  # The workers share its pipes.
    assert not [path for path in named if Path(path).exists()]


@needs_linux
def test_a_worker_that_is_still_being_spawned_goes_too():
    script = (
        "import os, fastload\n"
        "loader = fastload.FastLoader(range(4), num_workers=1, multiprocessing_context='spawn')\n"
        "batches = iter(loader)\n"
        "os.kill(os.getpid(), 9)"
    )
    # This returns once the worker, which shares the pipes, has gone.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("die", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "is killed by signal: Killed"),
        (lambda: os._exit(3), "with exit code 3"),
        (lambda: os._exit(0), "exited unexpectedly"),
    ],
    ids=["kill", "fail", "exit"],
)
def test_a_dead_worker_is_an_error_that_says_why(die, cause):
    with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid") as caught:
        list(FastLoader(Filled(4), num_workers=1, collate_fn=lambda _: time.sleep(0.2) or die()))
    assert cause in f"{caught.value} {caught.value.__cause__}"


@needs_linux
@pytest.mark.parametrize("collate", [None, lambda batch: default_collate(batch)])
def test_torchs_shared_memory_is_never_used(collate, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's and uv's Pythons.
    for name in ("_new_shared", "_share_fd_cpu_", "_share_filename_cpu_"):
        monkeypatch.setattr(torch.UntypedStorage, name, None)
    assert len(list(FastLoader(Filled(6), 2, num_workers=1, collate_fn=collate))) == 3


def test_a_worker_never_collects_its_parents_garbage():
    parent = os.getpid()

    class Fragile:
        def __del__(self):
            if os.getpid() != parent:
                os.abort()  # As a CUDA event does.

    def collect(_):
        gc.collect()
        return gc.isenabled()

    cycle = Fragile()
    cycle.itself = cycle
    gc.collect()  # Now it is old, and outlasts the small collections before the fork.
    del cycle
    assert list(FastLoader([0], num_workers=1, collate_fn=collect)) == [True]
    assert gc.isenabled()


@needs_linux
def test_abandoned_iterators_leak_nothing():
    def abandon(count):
        for _ in range(count):
            next(iter(FastLoader(Filled(20), num_workers=1)))
        gc.collect()
        for thread in set(threading.enumerate()) - threads:
            thread.join(20)
        me = psutil.Process()
        slots = [each for each in me.memory_maps(grouped=False) if "memfd:fastload" in each.path]
        return me.num_fds(), len(me.children()), len(slots), threading.active_count()

    threads = set(threading.enumerate())
    before = abandon(1)
    assert all(now <= then for now, then in zip(abandon(15), before, strict=True))
