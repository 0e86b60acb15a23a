"""What the core would not get right stays in Python, with a reason that names the cause."""

import subprocess
import sys

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from fastload._recipe.compiler import compile_transform
from support.pictures import MEAN, STD

BYTES, FLOATS, NORMALIZE = v1.PILToTensor(), v1.ToTensor(), v1.Normalize(MEAN, STD)
ERASE, NOISE = v1.RandomErasing(), v1.RandomErasing(value="random")
NAN = float("nan")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([v1.Pad(-2)], "padding=-2"),
        ([v1.Pad(2, fill=300)], "fill=[300]"),
        ([v1.Grayscale(), v1.Pad(2, fill=(1, 2, 3))], "fill=(1, 2, 3) for 1 channels"),
        ([BYTES, v1.Pad(2, fill=(1, 2, 3))], "fill=(1, 2, 3) on a tensor"),
        ([FLOATS, NORMALIZE, v1.RandomCrop(8, 2)], "fill=0 on converted values"),
        ([FLOATS, v1.Resize(9), v1.RandomVerticalFlip()], "resize of a float tensor"),
        ([FLOATS, v1.ColorJitter(0.4)], "torch.float32 tensor"),
        ([FLOATS, v2.GaussianBlur(3)], "torch.float32 tensor"),
        ([FLOATS, v2.RandAugment()], "torch.float32 tensor"),
        ([FLOATS, v1.RandomRotation(9, InterpolationMode.BILINEAR)], "torch.float32 tensor"),
        ([BYTES, v1.RandomRotation(9, InterpolationMode.BICUBIC)], "interpolation='bicubic'"),
        ([v1.RandomAffine(9, interpolation=InterpolationMode.LANCZOS)], "interpolation='lanczos'"),
        ([BYTES, v2.RandomRotation(9, expand=True)], "expand=True"),
        ([v1.RandomRotation((NAN, NAN))], "degrees=[nan, nan]"),
        ([v1.RandomRotation(1e30)], "degrees="),
        ([v1.RandomRotation(9, center=(float("inf"), 0))], "center=(inf, 0)"),
        ([v1.RandomPosterize(0)], "bits=0"),
        ([BYTES, v1.RandomSolarize(256)], "threshold=256"),
        ([v1.RandomAdjustSharpness(NAN)], "sharpness_factor=nan"),
        ([v1.RandomInvert(NAN)], "p=nan"),
        ([v1.Grayscale(2)], "num_output_channels=2"),
        ([v1.RandAugment(magnitude=31)], "magnitude=31"),
        ([v1.AugMix()], "no native form"),
        ([ERASE], "needs a tensor"),
        ([BYTES, NOISE], "value='random'"),
        ([FLOATS, v1.RandomErasing(value=(1, 2))], "value=(1, 2)"),
        ([FLOATS, ERASE, v1.Resize(8)], "follows RandomErasing"),
        ([FLOATS, ERASE, v2.RandomApply([v1.Pad(1)])], "follows RandomErasing"),
        ([FLOATS, ERASE, v1.CenterCrop(8)], "may have to pad"),
        ([FLOATS, NOISE, v1.ConvertImageDtype(torch.uint8)], "noise of RandomErasing"),
        ([FLOATS, v1.RandomOrder([ERASE, v1.Pad(1)])], "holds or follows a RandomErasing"),
        ([v1.RandomApply([v1.Grayscale()])], "only some images"),
        ([FLOATS, v1.RandomApply([NORMALIZE])], "only some images"),
        ([v1.RandomChoice([v1.Pad(1), v1.Lambda(abs)])], "Lambda has no native form"),
        ([v1.RandomChoice([v1.Pad(1)], p=[0])], "p=[0]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_last_step_stays_in_python(steps, cause):
    compiled = compile_transform(v1.Compose(steps))
    assert compiled.python_steps == (steps[-1],)
    assert compiled.obstacle.startswith(type(steps[-1]).__name__)
    assert cause in compiled.obstacle


def test_compiling_draws_nothing():
    steps = [v2.AutoAugment(), v1.ColorJitter(1), v2.RandomAffine(9), FLOATS, NOISE, NORMALIZE]
    before = torch.get_rng_state()
    assert compile_transform(v1.Compose(steps)).obstacle is None
    assert torch.equal(torch.get_rng_state(), before)


def test_compiling_leaves_timm_unimported():
    script = (
        "import sys; from fastload._recipe.compiler import compile_transform;"
        "assert compile_transform(abs).obstacle; assert 'timm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
