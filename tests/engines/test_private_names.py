"""A private name that torch has moved costs only the feature that needs it."""

import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader, dataloader, default_collate
from torch.utils.data._utils import collate, pin_memory, worker

from fastload import FastLoader
from fastload._torch_private import has_cuda_context, has_hooks, pin, requirements
from support.engines import epoch_of, numbered, numbered_folder
from support.systems import needs_fork
from support.toy_data import Drawing, DrawingStream, Filled, assert_identical, seed_everything

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def rename(monkeypatch, module, old):
    """As a release would: torch's own code in that module goes on working."""

    def renamed(code):
        names = tuple(f"{old}2" if name == old else name for name in code.co_names)
        inner = tuple(renamed(c) if hasattr(c, "co_names") else c for c in code.co_consts)
        return code.replace(co_names=names, co_consts=inner)

    owners = [module, *(each for each in vars(module).values() if isinstance(each, type))]
    for owner in owners:
        for name, value in list(vars(owner).items()):
            if getattr(value, "__module__", "") != module.__name__:
                continue
            if hasattr(value, "__code__"):
                monkeypatch.setattr(value, "__code__", renamed(value.__code__))
            if name == old:
                monkeypatch.setattr(owner, f"{old}2", value, raising=False)
                monkeypatch.delattr(owner, old)


@pytest.fixture(autouse=True)
def look_again():
    requirements._names_within.cache_clear()
    yield
    requirements._names_within.cache_clear()


@pytest.mark.filterwarnings("error")
def test_the_installed_torch_has_them_all():
    assert requirements.are_met(requirements.INLINE | requirements.WORKERS, "")


@pytest.mark.parametrize("dataset", [Drawing(9), DrawingStream(9)], ids=["map", "stream"])
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    ("module", "name", "workers"),
    [
        (worker, "ManagerWatchdog", 2),
        (dataloader, "_task_info", 2),
        (dataloader, "_try_get_data", 2),
        (dataloader, "_dataset_fetcher", 0),
        (dataloader, "_SingleProcessDataLoaderIter", 0),
    ],
)
def test_an_engine_falls_back_to_dataloader_and_the_other_is_untouched(
    monkeypatch, recwarn, module, name, workers, dataset, batch_size
):
    def epochs(kind, workers):
        seed_everything(0)
        shuffle = isinstance(dataset, Drawing)
        loader = kind(dataset, batch_size, shuffle, num_workers=workers)
        return [list(loader), list(loader)]

    rename(monkeypatch, module, name)
    assert_identical(epochs(FastLoader, 2 - workers), epochs(DataLoader, 2 - workers))
    assert not [each for each in recwarn if name in str(each.message)]
    with pytest.warns(UserWarning, match=f"has no .*{name}, so this loader runs as a plain"):
        assert_identical(epochs(FastLoader, workers), epochs(DataLoader, workers))


@pytest.mark.filterwarnings("ignore:torch .* has no")
def test_the_fall_back_keeps_a_late_batch_and_resumes(monkeypatch):
    rename(monkeypatch, dataloader, "_task_info")
    loader = FastLoader(Filled(4, 1, slow={1: 0.5}), num_workers=1, timeout=0.05)
    batches, labels, timeouts = iter(loader), [], 0
    while len(labels) < 2:
        try:
            labels.append(int(next(batches)[1]))
        except RuntimeError:
            timeouts += 1
    resumed = FastLoader(Filled(4, 1), num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    assert labels + [int(label) for _, label in resumed] == [0, 1, 2, 3]
    assert timeouts


@needs_fork
def test_collating_without_torchs_table(folder_of_four, monkeypatch):
    table = collate.default_collate_fn_map
    rename(monkeypatch, collate, "default_collate_fn_map")
    monkeypatch.setattr(collate, "default_collate_fn_map2", table, raising=False)
    monkeypatch.delattr(collate, "default_collate_fn_map")
    options = {"collate_fn": lambda batch: default_collate(batch), "num_workers": 1}
    for engine in ("native", "workers"):
        with pytest.warns(UserWarning, match="default_collate_fn_map"):
            batches = list(FastLoader(numbered(folder_of_four), 2, engine=engine, **options))
        assert epoch_of(batches) == [[0, 1], [2, 3]]


@pytest.fixture
def folder_of_four(tmp_path):
    return numbered_folder(tmp_path, 4)


def test_the_smaller_features_give_the_safe_answer(monkeypatch):
    step, batch = torch.nn.Identity(), [torch.ones(1)]
    del step._forward_pre_hooks
    monkeypatch.delattr(pin_memory, "pin_memory")
    monkeypatch.delattr(torch._C, "_cuda_hasPrimaryContext", raising=False)
    with pytest.warns(UserWarning, match="has no") as caught:
        assert (has_hooks(step), has_cuda_context(0), pin(batch)) == (True, False, batch)
    assert len(caught) == 3


IMPORTING = """
import pkgutil, sys, torch, torchvision
from torchvision import datasets, transforms as v1

for name in sys.argv[2:]:
    module, _, attribute = name.partition(":")
    delattr(pkgutil.resolve_name(module), attribute)
from fastload import FastLoader

print(len(list(FastLoader(datasets.ImageFolder(sys.argv[1], v1.ToTensor()), 2, num_workers=1))))
"""


def test_the_native_engine_needs_none_of_them_even_to_import(folder_of_four):
    names = {*requirements.INLINE, *requirements.WORKERS}
    names -= {"torch.utils.data.dataloader:DataLoader", "torch._C:DisableTorchFunctionSubclass"}
    command = [sys.executable, "-W", "error::UserWarning", "-c", IMPORTING, folder_of_four, *names]
    assert subprocess.check_output(command, text=True) == "2\n"
