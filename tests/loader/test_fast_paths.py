"""A fast path that is off is named, with its cause, by both `explain()` and `fastload doctor`."""

import ctypes
import errno
import resource
import sys
from types import SimpleNamespace

import pytest
from PIL import Image
from torch.utils.data._utils import worker

from fastload import FastLoader, _core
from fastload._diagnose.doctor import host
from fastload._platform import memfd
from support.engines import numbered, numbered_folder

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs memfd")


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
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 40, limits[1]))
    try:
        assert_reported("shared ring is off", "ulimit -f")
        assert "ring" not in str(FastLoader(range(4)).explain())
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
