"""The errors of `decode=`, and what of the GPU path can be checked with no GPU."""

import ctypes
import sys

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode

from fastload import FastLoader
from fastload._engines.gpu import checks, nvjpeg_library, nvrtc

CROP = v1.RandomResizedCrop(32)
nvidias = pytest.mark.parametrize("decode", ["dali", "nvjpeg"])
decoders = pytest.mark.parametrize("decode", ["cuda", "dali", "nvjpeg"])


def dataset(folder, *steps):
    return ImageFolder(folder, v1.Compose([*steps, v1.ToTensor()]))


@nvidias
@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([CROP, v1.ColorJitter(0.4)], "ColorJitter"),
        ([CROP, v1.RandomVerticalFlip()], "RandomVerticalFlip"),
        ([v1.RandomCrop(32, padding=4)], "RandomCrop"),
        ([v1.Resize(64), CROP], "RandomResizedCrop is a second resize"),
        ([v1.Resize((8, 8), InterpolationMode.NEAREST)], "Resize is not an antialiased"),
        ([v1.Resize(64)], "the images differ in size"),
    ],
)
def test_a_transform_that_the_gpu_lacks_is_named(photo_folder, decode, steps, cause):
    with pytest.raises(ValueError, match=f"decode='{decode}' cannot serve.*{cause}.*decode='cuda'"):
        FastLoader(dataset(photo_folder, *steps), decode=decode)


@decoders
def test_a_step_that_does_not_compile_is_named(photo_folder, decode):
    with pytest.raises(ValueError, match=f"decode='{decode}' cannot serve.*<lambda>.*decode='cpu'"):
        FastLoader(dataset(photo_folder, CROP, lambda image: image), decode=decode)


@decoders
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_missing_gpu(photo_folder, monkeypatch, decode, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=f"decode='{decode}' needs an NVIDIA GPU.*decode='cpu'"):
        FastLoader(dataset(photo_folder, CROP), decode=decode, device=device)


def test_a_missing_dali(photo_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(checks, "_is_installed", lambda module: False)
    with pytest.raises(ImportError, match=r"decode='dali' needs.*`dali` extra"):
        FastLoader(dataset(photo_folder, CROP), decode="dali")


def test_an_nvjpeg_for_another_cuda_is_not_taken(photo_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "1.0")
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(ImportError, match=r"nvJPEG for CUDA 1\..*`nvjpeg` extra"):
        FastLoader(dataset(photo_folder, CROP), decode="nvjpeg")


@pytest.mark.skipif(not torch.version.cuda or sys.platform != "linux", reason="needs CUDA's wheels")
def test_torchvision_brings_the_nvjpeg_of_torchs_cuda(monkeypatch):
    monkeypatch.setattr(nvjpeg_library, "_PACKAGES", ("torchvision",))
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    library, major = ctypes.CDLL(nvjpeg_library.library_path()), ctypes.c_int()
    assert library.nvjpegGetProperty(0, ctypes.byref(major)) == 0
    assert major.value == int(torch.version.cuda.partition(".")[0])


def test_a_missing_nvrtc(photo_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "1.0")
    monkeypatch.setattr(nvrtc, "_library", nvrtc._library.__wrapped__)
    with pytest.raises(ImportError, match=r"decode='cuda' cannot load NVRTC.*Install torch again"):
        FastLoader(dataset(photo_folder, CROP), decode="cuda")


@decoders
def test_a_cpu_device(photo_folder, monkeypatch, decode):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(ValueError, match=f"decode='{decode}' leaves batches on a GPU"):
        FastLoader(dataset(photo_folder, CROP), decode=decode, device="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode": "gpu"}, "decode='gpu' is unknown"),
        ({"decode": "dali", "engine": "native"}, "leave out"),
    ],
)
def test_bad_values(options, message):
    with pytest.raises(ValueError, match=message):
        FastLoader(range(4), **options)
