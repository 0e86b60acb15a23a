"""Random programs give the same results, errors and draws with deferred pixels as without."""

import os

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import functional as v2

from fastload import FastLoader
from fastload._lazy import checks, image_steps, images, tensor_steps
from fastload._recipe.rounding import torch_fuses
from fastload._torch_private.vision import v2_resizes_bytes
from support.kernels import IS_PILLOW_SIMD
from support.programs import Programs

pytestmark = pytest.mark.filterwarnings("ignore")
# For a longer search.
SCALE = int(os.environ.get("FASTLOAD_TEST_PROGRAMS", "1"))
# The arguments of the trials that a torch fails if it does not fuse, as on Windows.
NEED_FUSING = [(v2, f"adjust_{name}") for name in ("contrast", "saturation", "sharpness")]
NEED_FUSING += [(v2.InterpolationMode.BICUBIC,)]


def may_disagree(trial):
    """Whether the installed libraries are known to compute that step in another way."""
    if trial[1:3] in NEED_FUSING:
        return not torch_fuses()
    if trial == (tensor_steps._scaled, v2.InterpolationMode.BILINEAR):
        return not v2_resizes_bytes("bilinear")
    return IS_PILLOW_SIMD and trial[0] in (images._converted, image_steps._greyed)


def assert_same_runs(programs, **options):
    runs = []
    for kind in DataLoader, FastLoader:
        torch.manual_seed(0)
        runs.append([row for rows in kind(programs, 8, collate_fn=list, **options) for row in rows])
    for stock, ours in zip(*runs, strict=True):
        assert ours == stock
    disagree = [trial for trial, agrees in checks._verdicts.items() if not agrees]
    assert [trial for trial in disagree if not may_disagree(trial)] == []


def test_on_awkward_images(awkward_files):
    assert_same_runs(Programs(awkward_files, range(500 * SCALE)))


def test_in_workers(awkward_files):
    assert_same_runs(Programs(awkward_files, range(-100 * SCALE, 0)), num_workers=2)


def test_on_real_images(real_images):
    assert_same_runs(Programs(sorted(real_images.glob("*/*")), range(10**6, 10**6 + 60 * SCALE), 3))
