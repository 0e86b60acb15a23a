"""With workers, `collate_fn` and `worker_init_fn` run in processes, with the core inside them."""

import multiprocessing
import os
import random
import time

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate, get_worker_info
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder, folder

from fastload import FastLoader
from support.pictures import assert_same_batches
from support.systems import FORK, needs_fork

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

AUGMENT = v1.Compose([v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), v1.ToTensor()])
CUDA_AFTER_FORK = "Cannot re-initialize CUDA in forked subprocess"


def crop(size):
    return v1.Compose([v1.CenterCrop(size), v1.ToTensor()])


def noisy(batch):
    return *default_collate(batch), torch.rand(()) + random.random()


def noisy_label(label):
    return label + random.random()


def with_process(batch):
    return *default_collate(batch), os.getpid()


def epoch(dataset, **options):
    torch.manual_seed(0)
    return list(FastLoader(dataset, 8, True, **options))


@needs_fork
def test_collate_fn_finds_its_worker(photo_folder):
    def collate(_):
        return get_worker_info().id, type(get_worker_info().dataset)

    loader = FastLoader(ImageFolder(photo_folder, crop(8)), 8, num_workers=2, collate_fn=collate)
    assert loader.explain().engine == "native"
    assert "collate_fn collate runs in worker processes" in loader.explain().reason
    assert list(loader) == [(0, ImageFolder), (1, ImageFolder)] * 2
    assert loader.stats().decode_seconds > 0


@pytest.mark.parametrize("context", [FORK, "spawn"])
def test_workers_draw_what_threads_draw(photo_folder, context):
    dataset = ImageFolder(photo_folder, AUGMENT, noisy_label)
    torch.manual_seed(0)
    options = {"worker_init_fn": random.seed, "multiprocessing_context": context}
    loader = FastLoader(dataset, 8, True, num_workers=1, collate_fn=noisy, **options)
    assert_same_batches(list(loader), epoch(dataset, collate_fn=noisy))
    assert "training thread" not in loader.explain().reason


@needs_fork
def test_batches_come_in_order_whatever_in_order_says(photo_folder):
    def collate(batch):
        time.sleep(0.05 * (get_worker_info().id == 0))
        return get_worker_info().id

    options = {"num_workers": 2, "collate_fn": collate, "in_order": False}
    assert list(FastLoader(ImageFolder(photo_folder, crop(8)), 8, **options)) == [0, 1, 0, 1]


class Resizable(ImageFolder):
    def on_worker_start(self, _):
        self.transform = crop(8)


@torch.no_grad()
def in_one_worker(worker):
    if worker == 1:
        get_worker_info().dataset.transform.transforms.append(torch.neg)


def blank_images(_):
    folder.pil_loader = lambda _: Image.new("RGB", (40, 40))


@pytest.mark.parametrize("form", ["bound method", "one worker", "dict item", "patch"])
@needs_fork
def test_what_worker_init_fn_changes_takes_effect(photo_folder, form):
    settings = {"offset": 0}
    dataset = Resizable(photo_folder, crop(32), lambda label: label + settings["offset"])
    init = {
        "bound method": dataset.on_worker_start,
        "one worker": in_one_worker,
        "dict item": lambda _: settings.update(offset=10),
        "patch": blank_images,
    }[form]
    ours, theirs = (
        kind(dataset, 8, num_workers=2, worker_init_fn=init) for kind in (FastLoader, DataLoader)
    )
    assert ours.explain().engine == "native"
    assert_same_batches(ours, theirs)


def test_a_pipeline_that_stopped_compiling_still_resumes_exactly(photo_folder):
    options = {"num_workers": 2, "worker_init_fn": in_one_worker}
    unbroken, resumed = (
        FastLoader(ImageFolder(photo_folder, AUGMENT), 5, True, **options) for _ in range(2)
    )
    batches = iter(unbroken)
    next(batches), next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    assert_same_batches(resumed, batches)


@pytest.mark.parametrize("persistent", [False, True])
@needs_fork
def test_a_resumed_epoch_gives_each_batch_to_the_same_worker(photo_folder, persistent):
    def collate(_):
        return get_worker_info().id

    options = {"num_workers": 2, "collate_fn": collate, "persistent_workers": persistent}
    loader = FastLoader(ImageFolder(photo_folder, crop(8)), 8, **options)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    assert list(batches) == [1, 0, 1]
    loader.load_state_dict(state)
    assert (list(loader), list(loader)) == ([1, 0, 1], [0, 1, 0, 1])


@needs_fork
def test_a_target_transform_that_asks_for_its_worker_runs_in_one(photo_folder):
    dataset = ImageFolder(photo_folder, crop(8), lambda _: torch.utils.data.get_worker_info().id)
    loader = FastLoader(dataset, 8, num_workers=2, engine="native")
    assert [set(labels.tolist()) for _, labels in loader] == [{0}, {1}, {0}, {1}]


@needs_fork
def test_persistent_workers_last_until_what_collate_fn_reads_is_edited(photo_folder):
    def collate(batch):
        return settings["scale"], os.getpid(), default_collate(batch)[0].sum().item()

    settings = {"scale": 1}
    options = {"num_workers": 1, "persistent_workers": True, "collate_fn": collate}
    loader = FastLoader(ImageFolder(photo_folder, AUGMENT), 30, **options)
    (first,), (second,) = loader, loader
    settings["scale"] = 2
    (third,) = loader
    assert (first[0], second[0], third[0]) == (1, 1, 2)
    assert first[1] == second[1] != third[1]
    assert len({first[2], second[2], third[2]}) == 3


def test_two_iterators_stay_independent_with_persistent_workers(photo_folder):
    options = {"num_workers": 1, "persistent_workers": True, "worker_init_fn": random.seed}
    loader = FastLoader(ImageFolder(photo_folder, crop(8)), 4, **options)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert_same_batches(list(first), list(loader))
    assert_same_batches(list(second), list(loader))


@needs_fork
def test_a_function_that_cannot_be_pickled_stays_on_the_training_thread(photo_folder):
    options = {"collate_fn": lambda _: os.getpid(), "worker_init_fn": lambda n: random.seed(n)}
    options |= {"num_workers": 1, "multiprocessing_context": "spawn"}
    dataset = ImageFolder(photo_folder, crop(8))
    loader = FastLoader(dataset, 30, **options)
    assert "stays on the training thread, since collate_fn <lambda> cannot be pickled" in str(
        loader.explain()
    )
    assert list(loader) == [os.getpid()]
    loader.worker_init_fn = lambda _: setattr(dataset, "transform", crop(4))
    with pytest.raises(ValueError, match=r"worker_init_fn <lambda> changes.*cannot be pickled"):
        iter(loader)


def uses_cuda_later(batch):
    if get_worker_info() and len(batch) < 8:
        raise RuntimeError(CUDA_AFTER_FORK)
    return noisy(batch)


class OneWay(list):
    def __reduce_ex__(self, _):
        return int, ("not a number",)


def gives_a_local_class(batch):
    class Local(list):
        pass

    return Local(noisy(batch))


@pytest.mark.parametrize(
    ("collate", "reason"),
    [
        (uses_cuda_later, "use CUDA"),
        (gives_a_local_class, "be pickled"),
        pytest.param(lambda batch: OneWay(noisy(batch)), "loaded again", marks=needs_fork),
    ],
)
def test_a_function_that_a_worker_fails_to_run_moves_there_and_loses_no_batch(
    photo_folder, collate, reason
):
    dataset = ImageFolder(photo_folder, AUGMENT)
    torch.manual_seed(0)
    loader = FastLoader(dataset, 8, True, num_workers=2, collate_fn=collate)
    batches = list(map(tuple, loader))
    assert_same_batches(batches, epoch(dataset, collate_fn=noisy))
    assert loader.state_dict()["batches_delivered"] == 4
    assert "stays on the training thread" in loader.explain().reason
    assert reason in loader.explain().reason


@needs_fork
def test_a_worker_init_fn_that_uses_cuda_is_left_out_with_a_warning(photo_folder):
    def init(_):
        raise RuntimeError(CUDA_AFTER_FORK)

    dataset = ImageFolder(photo_folder, AUGMENT)
    with pytest.warns(UserWarning, match="worker_init_fn init is not run"):
        batches = epoch(dataset, num_workers=1, worker_init_fn=init)
    assert_same_batches(batches, epoch(dataset))


def test_a_daemonic_process_keeps_to_threads(photo_folder, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    loader = FastLoader(
        ImageFolder(photo_folder, crop(8)), 30, num_workers=1, collate_fn=with_process
    )
    assert "daemonic" in loader.explain().reason
    assert next(iter(loader))[2] == os.getpid()


class OnlyHere:
    """It pickles, but no other process can load it."""

    def __call__(self, _):
        return os.getpid()

    def __reduce__(self):
        return int, ("not a number",)


def test_workers_that_cannot_start_leave_the_epoch_to_the_training_thread(photo_folder, capfd):
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": OnlyHere()}
    loader = FastLoader(ImageFolder(photo_folder, crop(8)), 16, **options)
    assert list(loader) == [os.getpid()] * 2
    assert "workers could not be started" in loader.explain().reason


@pytest.mark.gpu
def test_a_collate_fn_that_moves_its_batch_to_the_gpu(photo_folder):
    def collate(batch):
        return default_collate(batch)[0].cuda()

    torch.ones(1, device="cuda")
    dataset = ImageFolder(photo_folder, crop(8))
    loader = FastLoader(dataset, 8, num_workers=2, collate_fn=collate)
    assert_same_batches(list(loader), list(DataLoader(dataset, 8, collate_fn=collate)))
    assert "use CUDA" in loader.explain().reason
