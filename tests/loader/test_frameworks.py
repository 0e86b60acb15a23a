import pytest
import torch

import fastload
from fastload import FastLoader
from fastload._loader import frameworks


def test_the_patch_ends_with_its_block_and_leaves_torch_alone():
    accelerate = pytest.importorskip("accelerate")
    timm_loader = pytest.importorskip("timm.data.loader")
    modules = [accelerate, accelerate.data_loader, accelerate.accelerator, timm_loader]
    FastLoader([])  # From now on accelerate keeps a FastLoader whole, patch or no patch.
    before = [dict(vars(module)) for module in modules]
    with fastload.patch():
        with fastload.patch():
            assert torch.utils.data.DataLoader is not FastLoader
        assert accelerate.data_loader.DataLoader is FastLoader
    assert [vars(module) for module in modules] == before


def test_a_bare_call_lasts():
    data_loader = pytest.importorskip("accelerate.data_loader")
    undo = fastload.patch()
    try:
        assert data_loader.DataLoader is FastLoader
    finally:
        undo.__exit__(None, None, None)


def test_frameworks_that_are_not_installed_are_not_imported(monkeypatch):
    monkeypatch.setattr(frameworks, "find_spec", lambda name: None)
    monkeypatch.setattr(frameworks, "import_module", pytest.fail)
    with fastload.patch():
        pass
