"""A loader that gains little while training waits says so, once. Time here is the test's own."""

import itertools
import time
import warnings
from collections import Counter

import pytest
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader, PerformanceWarning
from fastload._loader.advice import slowness
from fastload._stats import stage_timer
from fastload._stats.blame import Site
from fastload._stats.profiler import Profile
from support.deferring import Custom, files_of

USUAL = v1.Compose([v1.CenterCrop(32), v1.ToTensor()])


class Clock:
    """All of its time is CPU time."""

    now = 100.0

    def spend(self, seconds, result=0):
        self.now += seconds
        return result


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(time, name, lambda: clock.now)
    monkeypatch.setattr(stage_timer, "running_and_queued", lambda: (clock.now, 0.0))
    return clock


def taking(clock, seconds, count):
    return Custom(lambda _: clock.spend(seconds), range(count))


def train(clock, loaders, step=0.1):
    """The warnings of an epoch of each loader."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for loader in loaders:
            for _ in loader:
                clock.spend(step)
                loader.stats(reset=True)
    return [each for each in caught if each.category is PerformanceWarning]


def test_it_warns_once_with_the_reason_and_the_remedy(clock, monkeypatch):
    monkeypatch.setattr("fastload._loader.advice.watch.core_share", lambda: 4)
    loader = FastLoader(taking(clock, 0.9, 8))
    (warning,) = train(clock, [loader] * 5 + [FastLoader(loader.dataset)] * 5)
    for part in (
        "gains little",
        "90% of the time",
        "Custom is not a PackedDataset",
        "num_workers=",
    ):
        assert part in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("seconds", "count", "step", "options"),
    [
        pytest.param(0.1, 60, 1.0, {}, id="nobody waits"),
        pytest.param(0.0019, 3000, 0.002, {}, id="fast"),
        pytest.param(0.9, 9, 0.1, {}, id="short"),
        pytest.param(60.0, 4, 0.1, {}, id="few batches"),
        pytest.param(0.9, 40, 0.1, {"engine": "inline"}, id="named"),
    ],
)
def test_it_keeps_quiet(clock, seconds, count, step, options):
    assert train(clock, [FastLoader(taking(clock, seconds, count), **options)], step) == []


def test_a_dataset_that_waits_is_not_said_to_compute(clock, monkeypatch):
    monkeypatch.setattr(stage_timer, "running_and_queued", lambda: (0.0, 0.0))
    (warning,) = train(clock, [FastLoader(taking(clock, 0.9, 20))])
    assert "as for a disk" in str(warning.message)
    assert "fastload pack" in str(warning.message)


def test_one_stall_says_nothing(clock):
    dataset = Custom(lambda number: clock.spend(100 if number == 0 else 0.01), range(60))
    assert train(clock, [FastLoader(dataset)], step=1) == []


def test_waiting_that_is_not_for_python_says_nothing(clock):
    indices = (clock.spend(1) for _ in range(40))
    assert train(clock, [FastLoader(taking(clock, 0.01, 1), sampler=indices)]) == []


def test_a_loader_whose_work_is_mostly_the_cores_says_nothing(clock, photo_folder, monkeypatch):
    paths = files_of(photo_folder, 30)
    dataset = Custom(lambda path: clock.spend(1, USUAL(Image.open(path))), paths)
    assert len(train(clock, [FastLoader(dataset)])) == 1
    monkeypatch.setattr(time, "thread_time", itertools.count(step=0.5).__next__)  # In each run.
    assert train(clock, [FastLoader(Custom(dataset.get, paths))]) == []


def test_a_slow_function_on_the_compiled_route_is_warned_of(clock, photo_folder):
    dataset = ImageFolder(photo_folder, USUAL)
    assert train(clock, [FastLoader(dataset)], step=1) == []
    (warning,) = train(clock, [FastLoader(dataset, collate_fn=lambda _: clock.spend(1))])
    assert "compiled" in str(warning.message)
    assert "num_workers=" in str(warning.message)
    labelled = ImageFolder(photo_folder, USUAL, lambda _: clock.spend(1))
    (warning,) = train(clock, [FastLoader(labelled)])
    assert "num_workers=" not in str(warning.message)  # No worker would run that function.


@pytest.mark.parametrize(
    "rule", [{"category": PerformanceWarning}, {"message": "This loader gains little"}], ids=str
)
def test_it_can_be_filtered_and_as_an_error_loses_no_batch(clock, rule):
    batches, numbers, errors = (
        iter(FastLoader(Custom(lambda n: clock.spend(1, n), range(20)))),
        [],
        0,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", **rule)
        for _ in range(21):
            try:
                numbers.append(int(next(batches)))
            except PerformanceWarning:
                errors += 1
    assert (numbers, errors) == (list(range(20)), 1)


@pytest.mark.parametrize(
    ("call", "early", "remedy"),
    [
        ("cv2.imread", False, "Pillow and torchvision"),
        ("Affine.apply of albumentations", False, "Pillow and torchvision"),
        ("np.array", True, "crop and resize before"),
        ("tokenize", False, "once, ahead of training"),
    ],
)
def test_the_remedy_follows_from_where_the_time_goes(call, early, remedy):
    sites = Counter({Site("get", "data.py", 7, call): 1})
    message = slowness.warning(
        slowness.Finding(0.5, False), "", Profile(1, sites, sites if early else Counter()), None
    )
    assert f"get (data.py:7), in {call}" in message
    assert remedy in message.partition("To speed it up")[2].split(";")[0]
