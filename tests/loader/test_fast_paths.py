"""A fast path that is off is named, with its cause, by both `explain()` and `fastload doctor`."""

import ctypes
import errno
import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import PIL
import torch
from PIL import Image
from torch.utils.data._utils import worker
from torchvision import transforms as v1

from fastload import FastLoader, _core
from fastload._diagnose.doctor import host
from fastload._engines.base import mixing
from fastload._lazy import images, targets, trials
from fastload._loader import fast_paths
from fastload._platform import memfd
from fastload._recipe.rounding import pillow_fuses, torch_fuses
from fastload._torch_private.vision import v2_resizes_bytes
from support.engines import numbered, numbered_folder
from support.kernels import IS_PILLOW_SIMD
from support.systems import needs_linux


def assert_reported(*phrases, **options):
    plan = FastLoader(range(4), num_workers=1, **options).explain()
    for phrase in phrases:
        assert phrase in str(plan)
        assert phrase in host.paths_off().note


@needs_linux
def test_nothing_is_said_of_paths_that_are_on(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert "slower" not in str(FastLoader(range(4), num_workers=1, engine="workers").explain())
    assert "pixels are off" not in str(FastLoader(range(4)).explain())


@needs_linux
def test_a_limit_on_file_sizes():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 40, limits[1]))
    try:
        assert_reported("shared ring is off", "ulimit -f")
        assert not re.search(r"\bring", str(FastLoader(range(4)).explain()))
        assert list(FastLoader(range(2), None, num_workers=1)) == [0, 1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@needs_linux
def test_a_refused_memfd(monkeypatch, tmp_path):
    def refuse(*_):
        ctypes.set_errno(errno.EPERM)
        return -1

    monkeypatch.setattr(memfd._libc(), "memfd_create", refuse)
    assert_reported("refuses memfd_create (Operation not permitted)")
    dataset = numbered(numbered_folder(tmp_path, 1))
    assert "ring is off" in str(FastLoader(dataset, num_workers=1, collate_fn=list).explain())
    assert "ring is off" not in str(FastLoader(dataset, num_workers=1).explain())


@needs_linux
def test_an_old_driver(monkeypatch):
    monkeypatch.setattr("torch.version.cuda", "12.4")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("fastload._memory.ring.driver_library", SimpleNamespace)
    monkeypatch.setattr("fastload._loader.loader.watch_captures", lambda: None)
    assert_reported("slots are off", "older than CUDA 12.5", pin_memory=True)
    assert "slots" not in str(FastLoader(range(4), num_workers=1).explain())


def test_no_simd_beside_an_unknown_libjpeg(monkeypatch):
    monkeypatch.setattr(_core, "has_own_huffman", lambda: False)
    _core.allow_simd(False)
    try:
        assert_reported("JPEG decoder are off, since", f"not know {_core.libjpeg_version()}")
    finally:
        _core.allow_simd(True)


def test_a_private_name_that_torch_has_moved(monkeypatch):
    monkeypatch.delattr(worker, "ManagerWatchdog")
    assert_reported("has no torch.utils.data._utils.worker.ManagerWatchdog")


def test_a_patch_that_stops_deferral(monkeypatch):
    monkeypatch.setattr(Image, "blend", lambda *_: None)
    assert_reported("pixels are off, since PIL.Image.blend has been replaced")


def test_every_step_is_deferred_on_a_supported_release():
    """But for those that this Pillow rounds otherwise, and resizes that v2 does in floats."""
    off = trials.steps_off()
    assert off["Pillow"] == [] or IS_PILLOW_SIMD or pillow_fuses()
    expected = ["a tensor's bilinear resize"] * (not v2_resizes_bytes("bilinear"))
    if not torch_fuses():
        blends = "contrast", "saturation", "sharpness"
        expected += ["a tensor's bicubic resize", *(f"v2's adjust_{n} of a tensor" for n in blends)]
    assert off["torchvision"] == expected
    assert fast_paths.in_mixing() == targets.functions().missing() == []


def test_the_table_has_every_trial():
    listed = {
        (trial.__module__, trial.__name__)
        for entries in trials.by_library().values()
        for _, trial, _ in entries
    }
    for path in Path(trials.__file__).parent.glob("*.py"):
        module = importlib.import_module(f"fastload._lazy.{path.stem}")
        for name in re.findall(r"(?<!def )require_match\((\w+)", path.read_text(encoding="utf-8")):
            assert (getattr(module, name).__module__, name) in listed


def test_steps_that_differ_or_always_fall_back(monkeypatch):
    """Before any loader has tried them, which may happen only in a worker."""
    entries = [("SMOOTH", images._smoothed, ()), ("transpose", images._transposed, ())]
    monkeypatch.setattr(trials, "by_library", lambda: {"Pillow": entries})
    monkeypatch.setattr(trials, "_is_on", trials._is_on.__wrapped__)
    monkeypatch.setattr(images, "SMOOTHED", images.GREY)
    monkeypatch.setattr(images, "_TRANSPOSES", ())
    assert_reported(f"off for SMOOTH, transpose, since Pillow {PIL.__version__} works in another")


def test_a_mode_of_torchs():
    with torch.device("cpu"):
        assert_reported("off for steps on tensors, since a mode is active")


def test_a_method_that_torchvision_has_renamed(monkeypatch):
    monkeypatch.delattr(v1.RandAugment, "_augmentation_space")
    assert_reported("RandAugment._augmentation_space is off, since it is missing")


def test_a_mixup_that_computes_otherwise(monkeypatch):
    monkeypatch.setattr(mixing, "_mix", mixing._cut)
    assert_reported("fused MixUp is off, since torchvision")


def test_in_order_on_a_torch_that_lacks_it():
    loader = FastLoader(range(4), None, num_workers=1, in_order=False)
    assert sorted(loader) == [0, 1, 2, 3]
    assert ("has no in_order" in str(loader.explain())) == (torch.__version__ < "2.6")
