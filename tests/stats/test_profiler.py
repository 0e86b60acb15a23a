"""`stats()` names the lines that take Python's time, and those that make deferred pixels early."""

import gc
import inspect
import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from fastload._stats import profiler
from fastload._stats.blame import Site
from support.deferring import Custom, assert_as_dataloader, files_of
from support.slow_steps import Slow, slow_collate, slow_step

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

USUAL = v1.Compose([v1.RandomResizedCrop(32), v1.ToTensor()])
KNOWS_COLUMNS = sys.version_info >= (3, 11)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def assert_blames_the_slow_step(loader):
    list(loader)
    line = line_of(slow_step, "time.sleep")
    file = inspect.getsourcefile(slow_step)
    (found,) = (
        each for each in loader.stats().python_time if each[:3] == ("slow_step", file, line)
    )
    assert found.call == ("time.sleep" if KNOWS_COLUMNS else "")
    assert 0 < found.share <= 1
    assert found.seconds_per_batch > 0
    assert f"slow_step ({file}:{line})" in str(loader.stats())


@pytest.fixture
def every_batch(monkeypatch):
    monkeypatch.setattr(profiler, "_COST_OF_BATCH", 0)
    monkeypatch.setattr(profiler, "_COST_OF_LOOK", 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "inline"},
        {"num_workers": 2},
        {"num_workers": 1, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_a_datasets_slow_line_is_named(options):
    assert_blames_the_slow_step(FastLoader(Slow(), 2, **options))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("role", ["collate_fn", "target_transform"])
def test_a_slow_function_is_named_on_the_compiled_route(photo_folder, role, workers):
    dataset = ImageFolder(photo_folder, USUAL, slow_step if role == "target_transform" else None)
    dataset.samples = dataset.samples[:4]
    collate = slow_collate if role == "collate_fn" else None
    loader = FastLoader(dataset, 2, num_workers=workers, collate_fn=collate)
    assert loader.explain().engine == "native"
    assert_blames_the_slow_step(loader)


def test_workers_with_one_batch_each_are_sampled_in_the_second_epoch():
    loader = FastLoader(Slow(2), 2, num_workers=1)
    list(loader)
    assert loader.stats().python_time == ()
    assert_blames_the_slow_step(loader)


def test_a_loop_that_never_releases_the_gil_is_seen(every_batch):
    def spin(number):
        for _ in range(10_000):
            number += 1
        return number

    loader = FastLoader(Custom(spin, range(200)), 5)
    list(loader)
    assert "spin" in [each.function for each in loader.stats().python_time]


def test_the_dict_keeps_its_keys_and_a_reset_forgets_the_lines():
    loader = FastLoader(Slow(4), 2)
    before = list(loader.stats())
    list(loader)
    stats = loader.stats(reset=True)
    assert stats.python_time
    assert list(stats) == before
    assert len(stats) == len(before) == 19
    assert {type(value) for value in json.loads(json.dumps(dict(stats))).values()} == {int, float}
    assert loader.stats().python_time == ()


def test_what_makes_pixels_early_is_named(photo_folder):
    def halve(tensor):
        return tensor / 2

    blur = v1.Compose([USUAL, v1.GaussianBlur(3)])
    own_step = v1.Compose([USUAL, halve])

    def get(path):
        pixels = np.array(Image.open(path).convert("RGB"))[:8, :8]
        blurred = blur(Image.open(path).convert("RGB"))
        plain = USUAL(Image.open(path).convert("RGB"))
        return pixels, blurred, plain, own_step(Image.open(path).convert("RGB"))

    loader = FastLoader(Custom(get, files_of(photo_folder, 8)), 4)
    list(loader)
    found = {each[:3]: each[3:] for each in loader.stats().early_pixels}
    array, blurring, step = (
        found.pop((function.__name__, __file__, line_of(function, text)))
        for function, text in [(get, "np.array"), (get, "blur("), (halve, "def")]
    )
    assert found == {}
    assert [array[1], blurring[1], step[1]] == [4, 4, 4]
    assert "Compose" in step[0]
    if KNOWS_COLUMNS:
        assert (array[0], blurring[0]) == ("np.array", "GaussianBlur.forward of torchvision")
    assert f"4 images a batch for get ({__file__}:" in str(loader.stats())


@pytest.mark.parametrize("workers", [0, 2])
def test_sampling_changes_no_batch_and_no_draw(photo_folder, every_batch, workers):
    def get(path):
        return USUAL(Image.open(path).convert("RGB")), np.random.rand()

    assert_as_dataloader(Custom(get, files_of(photo_folder)), 2, num_workers=workers)


def test_the_users_tracer_profiler_and_handlers_stay(every_batch):
    def state():
        handlers = [
            signal.getsignal(each) for each in signal.valid_signals() if each != signal.SIGINT
        ]
        return sys.gettrace(), sys.getprofile(), handlers

    def get(number):
        seen.append(state())
        return slow_step(number)

    seen, before = [], (sys.gettrace(), sys.getprofile(), sys.getswitchinterval())
    loader = FastLoader(Custom(get, range(3)))
    sys.settrace(lambda *_: None)
    sys.setprofile(lambda *_: None)
    try:
        sys.setswitchinterval(0.007)
        expected, interval = state(), sys.getswitchinterval()
        assert_blames_the_slow_step(loader)
        assert [*seen, state()] == [expected] * 4
        assert sys.getswitchinterval() == interval
    finally:
        sys.settrace(before[0])
        sys.setprofile(before[1])
        sys.setswitchinterval(before[2])


def test_an_error_ends_the_sampling(every_batch):
    batches, interval = iter(FastLoader(Custom(lambda n: 1 // n, [1, 0]))), sys.getswitchinterval()
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert "fastload-stats" not in [thread.name for thread in threading.enumerate()]
    assert sys.getswitchinterval() == interval


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_sampled_ever_more_rarely_across_epochs(monkeypatch, workers):
    if workers and sys.platform != "linux":
        pytest.skip("only a forked worker has the clock")
    now = [1.0]
    monkeypatch.setattr(profiler, "monotonic", lambda: now[0])
    monkeypatch.setattr(profiler, "_COST_OF_LOOK", 0)
    context = "fork" if workers else None
    loader, counts = FastLoader(range(3), num_workers=workers, multiprocessing_context=context), []
    for _ in range(8):
        list(loader)
        counts.append(loader._meter.profile().batches)
        now[0] += 0.13
    # The rests are 0.1, 0.12, 0.144, 0.173 and 0.207 s.
    assert counts == [1, 2, 3, 3, 4, 4, 5, 5]


COLLECTING_WHILE_SAMPLED = """
import gc, threading, time
from fastload._stats import profiler

def nest(depth):
    return nest(depth - 1) if depth else time.sleep(0.0002)

def other(a=1, b=2, c=3, d=4, e=5, f=6, g=7, h=8, i=9, j=10, k=11, m=12, n=13, o=14, p=15):
    time.sleep(0.0002)

def give_way(phase, _):
    if phase == "start" and threading.current_thread().name == "fastload-stats":
        time.sleep(0.0005)

profiler._INTERVAL, profiler._INTERVAL_SHARE = 0.0002, 0
gc.callbacks.append(give_way)
for threshold in range(3, 23):
    gc.set_threshold(threshold)
    with profiler.Sampling(profiler.Profiler(), 0.0) as sampling:
        while len(sampling._looks) < 10 and sampling._thread.is_alive():
            nest(30)
            other()
    assert gc.isenabled()
"""


def test_garbage_collection_cannot_pull_a_frame_from_under_the_sampling():
    command = [sys.executable, "-c", COLLECTING_WHILE_SAMPLED]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_collector_that_the_user_has_paused_stays_so():
    gc.disable()
    try:
        assert_blames_the_slow_step(FastLoader(Slow(2)))
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_the_number_of_lines_kept_is_bounded():
    total = profiler.Profile()
    for line in range(2000):
        total.add(profiler.Profile(1, Counter({Site("f", "f.py", line, ""): 1})))
    assert len(total.seconds) <= 257
    assert sum(each.share for each in total.python_time()) == pytest.approx(1)
