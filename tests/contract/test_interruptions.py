"""Timeouts, Ctrl-C and early exits lose nothing and leave nothing."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from support.engines import epoch_of, numbered, numbered_folder, numbers_in
from support.systems import open_handles

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.usefixtures("default_sigint"),
]
WHOLE_EPOCH = [[number, number + 1] for number in range(0, 12, 2)]


def despite(error, loader):
    """The epoch, from calling `next()` again after each error, and the errors that came."""
    batches, numbers, errors = iter(loader), [], []
    while True:
        try:
            numbers.append(numbers_in(next(batches)))
        except StopIteration:
            return numbers, errors
        except error as caught:
            errors.append(caught)
            assert loader.state_dict()["batches_delivered"] == len(numbers)
            assert "cannot go on" not in str(caught)


def test_after_a_timeout_the_same_batch_is_still_due(engine, tmp_path):
    if engine.name == "inline":
        pytest.skip("as in DataLoader, a timeout needs workers")
    dataset = numbered(numbered_folder(tmp_path, 4, side=4000))
    # Images this large are seldom ready when asked for, but starting CUDA can give them the time.
    for _ in range(10):
        numbers, errors = despite(RuntimeError, engine(dataset, timeout=1e-5))
        assert numbers == [[0], [1], [2], [3]]
        if errors:
            break
    assert {(type(each), str(each)) for each in errors} == {
        (RuntimeError, "DataLoader timed out after 1e-05 seconds")
    }


@pytest.mark.parametrize("way", ["signal", "raise"])
def test_ctrl_c_in_the_users_code_loses_no_batch(engine, folder, way):
    if engine.has_processes and way == "raise":
        pytest.skip("that ends the worker")
    trainer, first_time = os.getpid(), multiprocessing.Semaphore(1)

    def interrupt_once(label):
        if label == 7 and first_time.acquire(False):
            if way == "raise":
                raise KeyboardInterrupt
            asked.wait(60)
            if os.getpid() == trainer:
                signal.raise_signal(signal.SIGINT)
            else:
                os.kill(trainer, signal.SIGINT)
                caught.wait(60)
        return label

    # A worker runs ahead, so it signals only while the trainer is inside next().
    asked, caught = multiprocessing.Event(), multiprocessing.Event()
    loader, numbers = engine(numbered(folder, interrupt_once), 2), []
    batches = iter(loader)
    if not engine.has_processes:
        asked.set()
    with pytest.raises(KeyboardInterrupt):
        for batch in batches:
            numbers.append(numbers_in(batch))
            if len(numbers) == 3 - engine.is_on_gpu:
                asked.set()
    caught.set()
    assert loader.state_dict()["batches_delivered"] == len(numbers)
    assert numbers + epoch_of(batches) == WHOLE_EPOCH


class Interrupting:
    """A sampler that calls `interrupt` late in the epoch, which is then inside a `next()`."""

    def __init__(self, interrupt):
        self.interrupt = interrupt

    def __iter__(self):
        yield from list(range(12)) * 8
        self.interrupt()
        yield from range(12)


def test_ctrl_c_in_the_sampler_loses_no_batch(engine, folder):
    sampler = Interrupting(lambda: signal.raise_signal(signal.SIGINT))
    numbers, errors = despite(KeyboardInterrupt, engine(numbered(folder), 2, sampler=sampler))
    assert (numbers, len(errors)) == (WHOLE_EPOCH * 9, 1)


def test_an_epoch_whose_sampler_was_ended_says_so_for_good(engine, folder):
    loader = engine(numbered(folder), 2, sampler=Interrupting(sys.exit))
    batches, count = iter(loader), 0
    with pytest.raises(SystemExit):
        for _ in batches:
            count += 1
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"cannot go on.*iter\(loader\)"):
            next(batches)
    assert loader.state_dict()["batches_delivered"] == count


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_call_within_next_loses_no_batch(engine, folder):
    """Python handles a signal as a function begins, and after a call into C."""

    def count_down(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            left -= 1
            if left == 0:
                signal.raise_signal(signal.SIGINT)

    loader = engine(numbered(folder), 2, sampler=list(range(12)) * 70)
    batches, numbers, interrupts, moment = iter(loader), [], 0, 0
    with suppress(StopIteration):
        while True:
            left = moment = moment + 1
            try:
                sys.setprofile(count_down)
                batch = batches.__next__()
            except KeyboardInterrupt:
                interrupts += 1
                batch = next(batches)  # Here, so that a failure shows where the interrupt came.
            finally:
                sys.setprofile(None)
            numbers.append(numbers_in(batch))
            moment *= left < 1  # Past the last call, so begin again.
    assert numbers == WHOLE_EPOCH * 70
    assert loader.state_dict()["batches_delivered"] == len(numbers)
    assert interrupts > 300


def test_leaving_a_loop_early_leaks_nothing(engine, folder):
    def abandon(count):
        for _ in range(count):
            assert numbers_in(next(iter(loader))) == [0, 1]
        for thread in set(threading.enumerate()) - threads:
            thread.join(20)
        return process.num_threads(), open_handles(), len(process.children())

    loader, process = engine(numbered(folder), 2), psutil.Process()
    threads = set(threading.enumerate())
    for _ in range(3):  # DALI's pipelines are built as they are needed, and kept.
        list(zip(loader, loader, strict=True))
    gc.collect()
    gc.disable()  # Nothing may depend on the collector.
    try:
        before = abandon(2)
        # A leak would grow with every iterator. A thread that is just ending does not.
        assert all(now < then + 6 for now, then in zip(abandon(12), before, strict=True))
    finally:
        gc.enable()


EXITING = """
import sys
from support.engines import Engine, numbered
import fastload._engines.gpu.engine

engine = {engine}
if not engine.is_on_gpu:
    fastload._engines.gpu.engine.check_machine = lambda *_: None
unused, begun = (iter(engine(numbered(sys.argv[1]), 2)) for _ in range(2))
held = next(begun)
# Held by a module that outlives ours, so that they end when little of Python is left.
sys.kept = unused, begun, held
"""


def test_a_script_that_ends_with_iterators_open_exits_quietly(engine, folder):
    script = [sys.executable, "-W", "ignore", "-c", EXITING.format(engine=engine), folder]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(script, env=environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
