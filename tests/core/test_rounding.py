"""Steps where Pillow on Arm, or torch on Windows, gives other bytes than on Linux for x86-64.

The core gives the latter everywhere, and is kept out of where DataLoader's bytes are promised.
"""

import functools
import hashlib
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fastload import FastLoader
from fastload._lazy import trials
from fastload._recipe.op import Op
from fastload._recipe.rounding import pillow_fuses
from support.deferring import Custom, assert_as_dataloader, files_of
from support.kernels import IS_PILLOW_SIMD, run_ops
from support.twins import as_tensor

SIDE = 120
# Round numbers put sums on whole levels, and positions on the lines between pixels.
TENTHS = [n / 10 for n in range(1, 20)]
ENHANCERS = {
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}
# Of Pillow 13.0's wheel for x86-64.
DIGESTS = {
    "contrast": "24b8a2f91e38ff1a",
    "saturation": "f324fc1533051f77",
    "sharpness": "e8cad9f332f2c9b4",
    "bilinear rotate": "81afcbaa12eee896",
    "bicubic rotate": "18f74dd7654ff468",
    "bilinear shear": "28fc3481936bc2d8",
    "bicubic shear": "9977c71173b82950",
    "nearest perspective": "de514c6e8c4285e4",
    "bilinear perspective": "d52637d30bef618d",
    "bicubic perspective": "931625d084fee42f",
}


@functools.cache
def pattern():
    levels = np.arange(SIDE * SIDE * 3) ** 2 // 97 % 256
    return Image.fromarray(levels.astype(np.uint8).reshape(SIDE, SIDE, 3))


def twins(name):
    """For each amount, the op and the same step in Pillow."""
    for amount in TENTHS:
        if name in ENHANCERS:
            op = Op(name, {"one_of": (amount,), "library": "pillow", "channels": 3})
            yield op, lambda image, factor=amount: ENHANCERS[name](image).enhance(factor)
        else:
            yield warp(*name.split(), amount)


def warp(sampling, name, amount):
    ours, code = {"sampling": sampling, "fill": (0, 0, 0)}, Image.Resampling[sampling.upper()]
    if name == "rotate":
        angle = round(amount * 150)
        op = Op(name, {"one_of": (angle,), "expand": False, **ours})
        return op, lambda image: image.rotate(angle, code)
    if name == "shear":
        method, matrix = Image.Transform.AFFINE, (1, 0, 0, amount / 3, 1, 0)
        op = Op(name, {"one_of": (amount / 3,), "axis": "y", **ours})
    else:
        method, matrix = Image.Transform.PERSPECTIVE, (amount, 0.1, 0, 0.3, 0.9, 0, 0, 0.002)
        op = Op(name, {"matrix": matrix, "width": SIDE, "height": SIDE, **ours})
    return op, lambda image: image.transform(image.size, method, matrix, code)


def digest(images):
    data = b"".join(as_tensor(image).numpy().tobytes() for image in images)
    return hashlib.sha256(data).hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS)
def test_the_core_gives_the_bytes_of_pillow_for_x86_64(name):
    assert digest(run_ops([op], pattern()) for op, _ in twins(name)) == DIGESTS[name]


@pytest.mark.skipif(IS_PILLOW_SIMD, reason="its grey and its smoothing are its own")
def test_the_installed_pillow_gives_them_unless_it_is_found_to_fuse():
    found = {name: digest(step(pattern()) for _, step in twins(name)) for name in DIGESTS}
    if pillow_fuses():
        assert found["contrast"] != DIGESTS["contrast"]
    else:
        assert found == DIGESTS


def test_deferred_pixels_are_the_installed_pillows():
    steps = [step for name in DIGESTS for _, step in twins(name)]
    data = pattern().tobytes()

    def get(step):
        return as_tensor(step(Image.frombytes("RGB", (SIDE, SIDE), data)))

    assert_as_dataloader(Custom(get, steps), len(TENTHS))


@pytest.mark.parametrize("version", [v1, v2])
def test_deferred_tensors_are_the_installed_torchvisions(photo_folder, version):
    steps = [
        version.ColorJitter(**{name: (amount, amount)})
        for name in ("brightness", "contrast", "saturation")
        for amount in TENTHS
    ]
    steps += [version.RandomAdjustSharpness(amount, 1) for amount in TENTHS]
    (file,) = files_of(photo_folder, 1)

    def get(step):
        return version.Compose([version.PILToTensor(), step])(Image.open(file).convert("RGB"))

    assert_as_dataloader(Custom(get, steps), len(TENTHS))


@pytest.fixture(params=["installed", "fusing"])
def fuses(request, monkeypatch):
    monkeypatch.setattr(trials, "_is_on", trials._is_on.__wrapped__)
    if request.param == "installed":
        return pillow_fuses()
    for module in "_recipe.rounding", "_lazy.image_steps", "_loader.advice.routes":
        monkeypatch.setattr(f"fastload.{module}.pillow_fuses", lambda: True)
    return True


def test_explain_says_which_steps_are_not_the_installed_pillows(photo_folder, fuses):
    def plan(*steps, **options):
        dataset = ImageFolder(photo_folder, v2.Compose([v2.CenterCrop(32), *steps, v2.ToImage()]))
        return FastLoader(dataset, 4, **options).explain()

    jitter = v2.ColorJitter(0.4, 0.4)
    turn = v2.RandomRotation(30, v2.InterpolationMode.BILINEAR)
    note = "pixels: bilinear warps, contrast may round otherwise"
    assert (note in str(plan(v2.RandomApply([jitter]), turn))) == fuses
    assert "round otherwise" not in str(plan(v2.RandomRotation(30), v2.ColorJitter(0.4)))

    exact = plan(jitter, exact=True)
    assert "round otherwise" not in (text := str(exact))
    assert ("nearest perspective" in text) == fuses
    routes = [step.route for step in exact.steps[1:3]]
    assert routes == ["deferred", "plain Python" if fuses else "deferred"]


WITHOUT_FUSING = """
import sys, torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from fastload import FastLoader

steps = [v2.CenterCrop(31), v2.ToImage(), v2.ColorJitter(contrast=(0.6, 0.6))]
dataset = ImageFolder(sys.argv[1], v2.Compose(steps))
print(FastLoader(dataset, 30).explain())
exact = FastLoader(dataset, 30, exact=True)
torch.testing.assert_close(list(exact), list(DataLoader(dataset, 30)), rtol=0, atol=0)
print(exact.explain(), [step.route for step in exact.explain().steps[1:4]])
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64's torch")
@pytest.mark.usefixtures("ordinary_imports")
def test_a_torch_that_does_not_fuse_keeps_its_own_blends(photo_folder):
    command = [sys.executable, "-c", WITHOUT_FUSING, str(photo_folder)]
    without_avx2 = {**os.environ, "ATEN_CPU_CAPABILITY": "default"}
    run = subprocess.run(command, env=without_avx2, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("pixels: contrast may round otherwise") == 1
    assert "v2's adjust_contrast of a tensor" in run.stdout
    assert run.stdout.endswith("['deferred', 'deferred', 'plain Python']\n")
