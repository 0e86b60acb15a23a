"""`worker_init_fn` and edits under a GPU decoder, through DALI's CPU backend."""

import functools
import multiprocessing

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, get_worker_info
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def loader(photo_folder, monkeypatch):
    pytest.importorskip("nvidia.dali")
    monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
    dataset = ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(16), v1.ToTensor()]))
    return functools.partial(FastLoader, Subset(dataset, range(12)), 2, decode="dali", device="cpu")


def files():
    return get_worker_info().dataset.dataset


def test_a_worker_init_fn_that_only_seeds_is_tried_once_and_not_by_explain(loader):
    def seed(worker):
        with calls.get_lock():
            calls.value += 1
        torch.manual_seed(worker)
        files().rng = np.random.default_rng(worker)

    calls = multiprocessing.Value("i")
    seeded = loader(num_workers=2, worker_init_fn=seed)
    assert (seeded.explain().engine, calls.value) == ("dali", 0)
    assert (len(list(seeded)), len(list(seeded)), calls.value) == (6, 6, 2)


def test_timms_and_lightnings_seeding_is_accepted(loader):
    timms = pytest.importorskip("timm.data.loader")._worker_init
    lightnings = pytest.importorskip("lightning.fabric.utilities.seed").pl_worker_init_function
    for init in timms, functools.partial(lightnings, rank=0):
        assert len(list(loader(num_workers=1, worker_init_fn=init))) == 6


CHANGES = {
    "a parameter": lambda: setattr(files().transform.transforms[0], "size", (8, 8)),
    "samples": lambda: files().samples.reverse(),
    "target_transform": lambda: setattr(files(), "target_transform", abs),
    "Pillow": lambda: setattr(Image, "open", print),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_worker_init_fn_that_changes_the_pipeline_is_refused_by_name(loader, change):
    def meddle(worker):
        if worker == 1:
            CHANGES[change]()

    with pytest.raises(ValueError, match=r"decode='dali' cannot serve.*worker_init_fn meddle"):
        iter(loader(num_workers=2, worker_init_fn=meddle))


def test_a_patch_is_refused_by_name(loader, monkeypatch):
    monkeypatch.setattr(Image, "open", print)
    with pytest.raises(ValueError, match=r"decode='dali' cannot serve.*PIL\.Image\.open"):
        loader()


def test_with_no_workers_an_edit_reaches_the_next_batch_or_ends_the_epoch(loader):
    steps = loader().dataset.dataset.transform.transforms
    batches = iter(loader())
    assert next(batches)[0].shape[-1] == 16
    steps[0].size = (8, 8)
    assert next(batches)[0].shape[-1] == 8
    steps.insert(0, v1.ColorJitter(0.5))
    with pytest.raises(ValueError, match=r"decode='dali' cannot serve.*ColorJitter"):
        next(batches)
    with pytest.raises(RuntimeError, match="cannot go on"):
        next(batches)
