"""Rotations and affine maps against torchvision."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from fastload import _core
from support.kernels import noise
from support.pictures import photo
from support.twins import Input, coordinates, inputs, versions

angles = st.floats(-400, 400, width=32) | st.sampled_from([0, 45, 90, -90, 180, 30])
centres = st.none() | st.tuples(st.integers(-20, 90), st.integers(-20, 90))
fills = st.sampled_from([0, 77, (10, 200, 30)])
modes = st.sampled_from(["nearest", "bilinear", "bicubic"])


def options(source, mode, fill, centre):
    mode = "bilinear" if source.is_tensor and mode == "bicubic" else mode
    fill = 5 if source.channels == 1 and isinstance(fill, tuple) else fill
    return {"interpolation": InterpolationMode(mode), "fill": fill, "center": centre}


def assert_matches(source, step, mode):
    if not source.is_tensor:
        source.assert_equal(step)
    elif mode != "nearest":
        source.assert_nearly_equal(step, share=0.02)
    else:
        # Torch's float32 grid decides for a position on the line between two pixels.
        differs = (source.ours(step)[0] != source.theirs(step)).any(dim=0)
        assert differs.sum() <= max(differs.shape)


@settings(max_examples=400)
@given(inputs(), versions, angles, modes, fills, centres, st.booleans())
def test_rotation(source, version, angle, mode, fill, centre, expand):
    step = version.RandomRotation(
        (angle, angle),
        expand=expand and not source.is_tensor,
        **options(source, mode, fill, centre),
    )
    assert_matches(source, version.Compose([version.RandomHorizontalFlip(1), step]), mode)


@settings(max_examples=300)
@given(
    source=inputs(),
    version=versions,
    angle=angles,
    scale=st.floats(0.25, 3, width=32),
    shear=st.tuples(*[st.floats(-60, 60, width=32) | st.just(0)] * 2),
    mode=modes,
    fill=fills,
    centre=centres,
)
def test_affine(source, version, angle, scale, shear, mode, fill, centre):
    step = version.RandomAffine(
        (angle, angle),
        scale=(scale, scale),
        shear=(shear[0], shear[0], shear[1], shear[1]),
        **options(source, mode, fill, centre),
    )
    assert_matches(source, step, mode)


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("angle", [0, 30, 45, 90])
@pytest.mark.parametrize(
    "shear", [(0, 0, 0, 0), (45, 45, 0, 0), (45, 45, 45, 45), (45, 45, 10, 10)]
)
def test_round_numbers_whose_samples_tie(version, angle, shear):
    for scale in (1, 1.25, 1.5):
        step = version.RandomAffine(
            (angle, angle), None, (scale, scale), shear, InterpolationMode.BILINEAR
        )
        Input(noise(0, 61, 47)).assert_equal(step)


def test_without_a_fill_a_tensors_edge_fades_only_once():
    step = v2.RandomRotation((20, 20), InterpolationMode.BILINEAR, fill=None)
    Input(photo(0), is_tensor=True).assert_nearly_equal(step, share=0.02)


def test_a_fill_for_each_type():
    step = v2.RandomRotation((90, 90), fill={torch.Tensor: 9, "others": (1, 2, 3)})
    for is_tensor in (False, True):
        Input(photo(0), is_tensor).assert_equal(step)


def test_nearest_on_floats_whose_black_is_zero():
    Input(photo(0)).assert_equal(v1.Compose([v1.ToTensor(), v1.RandomRotation((90, 90))]))


@pytest.mark.parametrize("is_tensor", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    "wild",
    [
        {"scale": (1e-8, 1e-7)},
        {"scale": (1e7, 1e8)},
        {"shear": (90, 90, 90, 90)},
        {"center": (1e8, -1e8)},
    ],
    ids=str,
)
def test_wild_maps_give_only_the_images_colour_or_the_fill(wild, mode, is_tensor):
    step = v1.RandomAffine(1e8, (1, 1), interpolation=InterpolationMode(mode), **wild)
    for size in [(1, 1), (1, 30), (33, 9)]:
        grey = photo(0, *size).point(lambda _: 100)
        for result in Input(grey, is_tensor).ours(step, 10):
            assert result.max() <= 100 if is_tensor else set(result.unique().tolist()) <= {0, 100}


def test_an_enormous_result_is_refused():
    with pytest.raises(_core.Refusal, match="too large"):
        Input(photo(0, 40_000, 1)).ours(v1.RandomRotation((45, 45), expand=True))


@pytest.mark.parametrize(
    "step",
    [
        v1.RandomRotation((-20, 70)),
        v2.RandomRotation(60, expand=True),
        v1.RandomAffine(0, translate=(0.1, 0.3)),
        v2.RandomAffine(20, (0.2, 0.05), (0.8, 1.5), (-5, 20, 0, 10)),
        v1.RandomAffine(0, shear=25),
    ],
    ids=str,
)
def test_draws(step):
    def measure(result):
        return [*result.shape, *result[:2, 8:24:15, 10:30:19].flatten().tolist()]

    Input(coordinates(40, 32)).assert_same_draws(step, measure)
