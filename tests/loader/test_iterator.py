"""What Ctrl-C and a dead worker do to an epoch, beyond the rules in tests/contract/."""

import faulthandler
import gc
import itertools
import multiprocessing.util
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from torch.utils.data import IterableDataset, default_collate
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from fastload._platform import interrupts
from support.engines import CROP
from support.pictures import assert_same_batches
from support.systems import needs_signals
from support.toy_data import Filled

pytestmark = pytest.mark.usefixtures("default_sigint")


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def raise_interrupt():
    raise KeyboardInterrupt


def once(action):
    actions = [action]
    return lambda: actions and actions.pop()()


class Stream(IterableDataset):
    """Calls `action` before it gives sample 4."""

    def __init__(self, action, is_generator):
        self.action, self.is_generator, self.count = once(action), is_generator, 0

    def __iter__(self):
        return (next(self) for _ in range(9)) if self.is_generator else self

    def __next__(self):
        if self.count == 9:
            raise StopIteration
        if self.count == 4:
            self.action()
        self.count += 1
        return self.count - 1


@pytest.mark.parametrize(
    ("action", "is_generator"), [(ctrl_c, True), (ctrl_c, False), (raise_interrupt, False)]
)
def test_a_stream_keeps_the_samples_of_an_interrupted_batch(action, is_generator):
    batches = iter(FastLoader(Stream(action, is_generator), 3))
    assert next(batches).tolist() == [0, 1, 2]
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize("action", [raise_interrupt, lambda: (ctrl_c(), time.sleep(600))])
def test_a_generator_that_ctrl_c_has_ended_does_not_pass_for_the_epochs_end(action, monkeypatch):
    monkeypatch.setattr(interrupts, "_LONGEST_DELAY", 0.05)
    batches = iter(FastLoader(Stream(action, is_generator=True), 3))
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    for _ in range(3):
        with pytest.raises(RuntimeError, match=r"cannot go on.*generator"):
            next(batches)


@needs_signals
def test_one_long_call_that_no_signal_can_cut_short_does_not_use_up_the_delay():
    def wait_as_for_a_gpu():
        ctrl_c()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        time.sleep(1.5)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    batches = iter(FastLoader(Stream(wait_as_for_a_gpu, is_generator=True), 3))
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize("engine", ["native", "workers"])
@needs_signals
def test_ctrl_c_while_slow_workers_exit_leaves_the_epoch_whole(photo_folder, engine):
    def leave_slowly():
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)

    def start(_):
        multiprocessing.util.Finalize(None, leave_slowly, exitpriority=0)

    dataset = ImageFolder(photo_folder, CROP)
    loader = FastLoader(dataset, 8, num_workers=1, worker_init_fn=start, engine=engine)
    batches, samples = iter(loader), 0
    with pytest.raises(KeyboardInterrupt):
        for images, _ in batches:
            samples += len(images)
    assert (samples, list(batches)) == (len(dataset), [])
    assert not any(worker.is_alive() for worker in multiprocessing.active_children())


@pytest.mark.parametrize("engine", ["native", "inline"])
def test_a_collate_fn_that_is_interrupted_gets_fresh_samples_again(photo_folder, engine):
    def doubled(action):
        def collate(samples):
            for image, _ in samples:
                image.mul_(2)
            action()
            return default_collate(samples)

        return FastLoader(ImageFolder(photo_folder, CROP), 8, collate_fn=collate, engine=engine)

    batches = iter(doubled(once(ctrl_c)))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert_same_batches(batches, doubled(lambda: None))


def test_the_users_own_handler_is_called_once_and_stays():
    def sampler():
        yield 0
        ctrl_c()
        yield 1

    calls = []
    signal.signal(signal.SIGINT, handler := lambda *_: calls.append(1))
    assert torch.cat(list(FastLoader(range(2), sampler=sampler()))).tolist() == [0, 1]
    assert (calls, signal.getsignal(signal.SIGINT)) == ([1], handler)


def test_a_handler_that_raises_nothing_runs_at_once_for_each_signal(monkeypatch):
    monkeypatch.setattr(interrupts, "_LONGEST_DELAY", 0)
    calls, seen = [], []

    def press_twice():
        for _ in range(2):
            ctrl_c()
            seen.append(len(calls))
        time.sleep(0.05)  # A reminder would come now.

    signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    assert len(list(FastLoader(Stream(press_twice, is_generator=True), 3))) == 3
    assert (seen, len(calls)) == ([1, 2], 2)


def test_a_handler_set_within_next_may_go_on_calling_the_one_that_it_replaced():
    def chain(_):
        old = signal.signal(signal.SIGINT, lambda *arguments: old(*arguments))

    list(FastLoader([0], collate_fn=chain))
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()


def test_a_handlers_own_error_in_a_nested_loader_uses_up_no_outer_batch():
    def handler(*_):
        raise LookupError

    interrupt = once(ctrl_c)

    def collate(samples):
        list(FastLoader([0], collate_fn=lambda _: interrupt()))
        return samples

    signal.signal(signal.SIGINT, handler)
    batches = iter(FastLoader(range(2), collate_fn=collate))
    with pytest.raises(LookupError):
        next(batches)
    assert list(batches) == [[0], [1]]


class Rewinding(IterableDataset):
    def __iter__(self):
        self.numbers = iter(range(5))
        return self

    def __next__(self):
        return next(self.numbers)


class WithBareCursor(IterableDataset):
    def __iter__(self):
        return type("Cursor", (), {"__next__": iter(range(5)).__next__})()


@pytest.mark.parametrize("kind", [Rewinding, WithBareCursor])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_is_started_once_and_then_only_asked_for_samples(kind, workers):
    batches = itertools.islice(FastLoader(kind(), 2, num_workers=workers), 9)
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3], [4]]


def test_a_handler_that_the_dataset_sets_stays():
    list(FastLoader([0], collate_fn=lambda _: signal.signal(signal.SIGINT, print)))
    assert signal.getsignal(signal.SIGINT) is print


@needs_signals
def test_an_error_from_a_watchdog_during_the_wait_uses_up_no_batch():
    def bark(*_):
        raise TimeoutError

    loader = FastLoader(Filled(2, 1, slow={0: 1}), num_workers=1)
    batches, before = iter(loader), signal.signal(signal.SIGUSR1, bark)
    main = threading.get_ident()
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGUSR1]).start()
    try:
        with pytest.raises(TimeoutError):
            next(batches)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert [int(label) for _, label in batches] == [0, 1]


def test_a_timeout_inside_the_dataset_is_that_batchs_error():
    def collate(samples):
        if samples == [0]:
            next(iter(FastLoader(Filled(1, slow={0: 0.3}), num_workers=1, timeout=0.01)))
        return samples

    loader = FastLoader(range(2), collate_fn=collate)
    batches = iter(loader)
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    assert (loader.state_dict()["batches_delivered"], list(batches)) == (1, [[1]])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("end", [raise_interrupt, lambda: os._exit(3)], ids=["ctrl-c", "exit"])
def test_once_a_worker_has_ended_every_next_raises_and_a_new_epoch_works(end, persistent):
    asked, may_end = torch.zeros(()).share_memory_(), torch.ones(()).share_memory_()

    def collate(samples):
        if samples == [1] and may_end:
            while not asked:
                time.sleep(0.01)
            time.sleep(0.2)
            end()
        return samples

    loader = FastLoader(range(6), num_workers=2, collate_fn=collate, persistent_workers=persistent)
    batches = iter(loader)
    assert next(batches) == [0]
    for _ in range(3):
        with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid"):
            asked.fill_(1)
            next(batches)
    may_end.fill_(0)
    loader.load_state_dict(loader.state_dict())
    assert list(loader) == [[1], [2], [3], [4], [5]]


@pytest.mark.parametrize(
    "stream",
    [
        lambda load: map(load, range(6)),
        lambda load: itertools.chain((load(index) for index in range(5)), [5]),
    ],
    ids=["map", "chain"],
)
def test_a_stream_that_would_go_on_without_a_sample_says_so(stream):
    class Dataset(IterableDataset):
        def __iter__(self):
            return stream(lambda index: raise_interrupt() if index == 1 else index)

    batches = iter(FastLoader(Dataset(), 3))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    with pytest.raises(RuntimeError, match="cannot go on"):
        next(batches)


@pytest.mark.parametrize("engine", ["native", "inline"])
def test_a_handlers_own_error_is_no_bad_sample(photo_folder, engine):
    def handler(_, frame):
        raise LookupError(frame.f_lineno)

    interrupt = once(ctrl_c)
    dataset = ImageFolder(photo_folder, CROP, lambda label: (interrupt(), label)[1])
    signal.signal(signal.SIGINT, handler)
    batches = iter(FastLoader(dataset, 8, engine=engine, on_error="skip"))
    with pytest.raises(LookupError):
        next(batches)
    assert torch.cat([labels for _, labels in batches]).tolist() == dataset.targets


@pytest.mark.parametrize("workers", [0, 1])
@needs_signals
def test_a_c_librarys_handler_stays(tmp_path, workers):
    with (tmp_path / "dump").open("w") as file:
        faulthandler.register(signal.SIGINT, file)
        try:
            list(FastLoader(range(2), num_workers=workers))
            ctrl_c()
        finally:
            faulthandler.unregister(signal.SIGINT)
    assert "ctrl_c" in (tmp_path / "dump").read_text()


def test_a_batch_that_ctrl_c_held_back_under_inference_mode_can_be_trained_on():
    batches = iter(FastLoader(Stream(ctrl_c, is_generator=True), 9))
    with torch.inference_mode(), pytest.raises(KeyboardInterrupt):
        next(batches)
    batch = next(batches)
    assert (batch.tolist(), batch.is_inference()) == (list(range(9)), False)


def test_threads_may_share_an_inline_iterator():
    batches = iter(FastLoader(range(60_000), None))
    with ThreadPoolExecutor(3) as threads:
        taken = threads.map(list, [batches] * 3)
    assert sorted(itertools.chain(*taken)) == list(range(60_000))


@pytest.mark.parametrize("engine", ["native", "workers"])
def test_neither_a_held_error_nor_the_loader_keeps_an_iterator_alive(photo_folder, engine):
    def sampler():
        yield from (0, 99)
        raise KeyError

    dataset = ImageFolder(photo_folder, CROP)
    loader = FastLoader(dataset, sampler=sampler(), num_workers=2, engine=engine)
    gc.disable()
    try:
        loader.own_iterator = iter(loader)  # As timm's MultiEpochsDataLoader has it.
        next(loader.own_iterator)
        alive = weakref.ref(loader.own_iterator)
        del loader
        assert alive() is None
    finally:
        gc.enable()


@needs_signals
def test_persistent_workers_that_ctrl_c_has_just_ended_are_replaced():
    loader = FastLoader(range(3), None, num_workers=1, persistent_workers=True)
    for _ in range(3):
        assert list(loader) == [0, 1, 2]
        psutil.Process(loader._iterator._workers[0].pid).send_signal(signal.SIGINT)
