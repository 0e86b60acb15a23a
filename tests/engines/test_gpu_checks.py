"""The errors of `decode=`, and what of the GPU path can be checked with no GPU."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode

from fastload import FastLoader
from fastload._engines.gpu import checks

CROP = v1.RandomResizedCrop(32)
decoders = pytest.mark.parametrize("decode", ["dali", "nvjpeg"])


def dataset(folder, *steps):
    return ImageFolder(folder, v1.Compose([*steps, v1.ToTensor()]))


@decoders
@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([CROP, v1.ColorJitter(0.4)], "ColorJitter"),
        ([CROP, v1.RandomVerticalFlip()], "RandomVerticalFlip"),
        ([v1.RandomCrop(32, padding=4)], "RandomCrop"),
        ([CROP, lambda image: image], "<lambda>"),
        ([v1.Resize(64), CROP], "RandomResizedCrop is a second resize"),
        ([v1.Resize((8, 8), InterpolationMode.NEAREST)], "Resize is not an antialiased"),
        ([v1.Resize(64)], "the images differ in size"),
    ],
)
def test_a_transform_that_the_gpu_lacks_is_named(photo_folder, decode, steps, cause):
    with pytest.raises(ValueError, match=f"decode='{decode}' cannot serve.*{cause}.*decode='cpu'"):
        FastLoader(dataset(photo_folder, *steps), decode=decode)


@decoders
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_missing_gpu(photo_folder, monkeypatch, decode, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=f"decode='{decode}' needs an NVIDIA GPU.*decode='cpu'"):
        FastLoader(dataset(photo_folder, CROP), decode=decode, device=device)


@decoders
def test_a_missing_package_and_a_cpu_device(photo_folder, monkeypatch, decode):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(checks, "_is_installed", lambda module: False)
    with pytest.raises(ImportError, match=f"decode='{decode}' needs.*`{decode}` extra"):
        FastLoader(dataset(photo_folder, CROP), decode=decode)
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


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_the_kernel_compiles(dtype):
    pytest.importorskip("cuda.bindings")
    from fastload._engines.gpu.nvrtc import compile_kernel

    code = compile_kernel(getattr(torch, dtype), (8, 0))
    assert code.startswith(b"\x7fELF")
    assert b"finish" in code
