"""The AVX2 kernels against their portable twins: the same bytes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from fastload import _core
from fastload._recipe.op import Op, sometimes
from support.native_runs import compile_whole, portable_kernels, run_natively, run_recipe
from support.pictures import MEAN, STD, photo

needs_avx2 = pytest.mark.skipif(_core.simd_level() != "avx2", reason="no AVX2 kernels here")

ENDINGS = [
    [v2.PILToTensor()],
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True)],
]


@needs_avx2
@settings(max_examples=400)
@given(
    source=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    target=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    mode=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
    ending=st.sampled_from(ENDINGS),
    interleaved=st.booleans(),
    position=st.integers(0, 10**6),
)
def test_resize_and_output_agree(source, target, mode, ending, interleaved, position):
    crop = v2.RandomResizedCrop(target, interpolation=InterpolationMode(mode))
    transform = v2.Compose([crop, v2.RandomHorizontalFlip(), *ending])
    image = photo(position, *source)
    vectorised = run_natively(transform, image, position=position, interleaved=interleaved)
    with portable_kernels():
        assert torch.equal(vectorised, run_natively(transform, image, position=position))


@needs_avx2
@settings(max_examples=300)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    version=st.sampled_from([v1, v2]),
    is_tensor=st.booleans(),
    mode=st.sampled_from(["nearest", "bilinear", "bicubic"]),
    position=st.integers(0, 10**6),
)
def test_colour_ops_and_warps_agree(size, version, is_tensor, mode, position):
    interpolation = InterpolationMode("bilinear" if is_tensor and mode == "bicubic" else mode)
    steps = [
        version.ColorJitter(0.5, 0.5, 0.5, 0.5),
        version.RandomAdjustSharpness(1.7),
        version.RandomAffine(180, (0.2, 0.2), (0.7, 2), 20, interpolation, fill=40),
        version.GaussianBlur([side // 2 | 1 for side in size]),
        version.RandomGrayscale(0.2),
    ]
    recipe = compile_whole(v1.Compose([*[v1.PILToTensor()] * is_tensor, *steps]))
    recipe = recipe.then(sometimes(0.3, Op("box_blur", {"between": (0, 4)})))
    image = photo(position, *size)
    vectorised = run_recipe(recipe, image, position=position)
    with portable_kernels():
        assert torch.equal(vectorised, run_recipe(recipe, image, position=position))


def test_the_checksum_is_crc32c():
    # The check value of the CRC catalogue, and the test vector of RFC 3720.
    assert _core.crc32c(b"123456789") == 0xE3069283
    assert _core.crc32c(bytes(range(32))) == 0x46DD794E
    with portable_kernels():
        assert _core.crc32c(b"123456789") == 0xE3069283


@needs_avx2
@pytest.mark.parametrize("length", [0, 1, 7, 8, 3071, 3072, 3073, 50_001, 2_000_003])
def test_checksums_agree(length):
    data = np.random.default_rng(length).bytes(length)
    vectorised = _core.crc32c(data)
    with portable_kernels():
        assert vectorised == _core.crc32c(data)
