"""Colour adjustments and blur against torchvision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload import _core
from support.kernels import use_pillows_grey
from support.pictures import photo
from support.twins import Input, fingerprint, inputs, versions

factors = st.floats(0, 3) | st.sampled_from([0.0, 0.5, 1.1, 1e6])


@pytest.fixture(autouse=True)
def installed_convert(monkeypatch):
    return use_pillows_grey(monkeypatch)


def test_grey_is_close_to_the_installed_pillows(installed_convert):
    image = photo(0, 300, 200)
    ours = Input(image).ours(v1.Grayscale())[0].numpy().astype(int)
    difference = np.abs(ours - np.asarray(installed_convert(image, "L")))
    assert difference.max() <= 1
    assert difference.mean() <= 0.005


@settings(max_examples=300)
@given(
    source=inputs(),
    version=versions,
    name=st.sampled_from(["brightness", "contrast", "saturation"]),
    factor=st.floats(0, 3, width=32),
)
def test_jitter(source, version, name, factor):
    source.assert_equal(version.ColorJitter(**{name: (factor, factor)}))


@settings(max_examples=150)
@given(source=inputs(), version=versions, turns=st.floats(-0.5, 0.5, width=32))
def test_hue(source, version, turns):
    source.assert_equal(version.ColorJitter(hue=(turns, turns)))


@settings(max_examples=400)
@given(
    source=inputs(),
    version=versions,
    call=st.sampled_from(["RandomInvert", "RandomAutocontrast", "RandomEqualize"]).map(
        lambda n: [n]
    )
    | st.just(["RandomGrayscale"])
    | st.tuples(st.just("RandomPosterize"), st.integers(1, 8))
    | st.tuples(st.just("RandomSolarize"), st.integers(0, 255) | st.floats(0, 255, width=32))
    | st.tuples(st.just("RandomAdjustSharpness"), factors),
)
def test_single_ops_between_a_crop_and_a_flip(source, version, call):
    crop = version.CenterCrop([max(1, side - 3) for side in reversed(source.image.size)])
    step = getattr(version, call[0])(*call[1:], p=1)
    transform = version.Compose([version.RandomHorizontalFlip(1), crop, step])
    source.assert_equal(transform)


@settings(max_examples=60)
@given(source=inputs(), version=versions, channels=st.sampled_from([1, 3]), rgb=st.booleans())
def test_grayscale_sets_the_channels(source, version, channels, rgb):
    steps = [version.Grayscale(channels), *[v2.RGB()] * rgb]
    source.assert_equal(v1.Compose(steps))


def test_one_channel_is_normalised_as_one():
    steps = [v1.Grayscale(), v1.ColorJitter(contrast=(2, 2)), v1.ToTensor(), v1.Normalize(0.5, 2)]
    Input(photo(0)).assert_equal(v1.Compose(steps))


def test_a_tensor_turned_back_into_a_pil_image_gets_pillows_arithmetic():
    steps = [v1.ToPILImage(), v1.Grayscale(3), v1.ToTensor()]
    Input(photo(0), is_tensor=True).assert_equal(v1.Compose(steps))


@settings(max_examples=100)
@given(
    source=inputs(smallest=12),
    version=versions,
    kernel=st.tuples(*[st.sampled_from([1, 3, 9, 23])] * 2),
    sigma=st.floats(0.1, 6),
)
def test_gaussian_blur(source, version, kernel, sigma):
    source.assert_nearly_equal(version.GaussianBlur(kernel, (sigma, sigma)), share=0.005)


def test_an_image_too_small_to_blur_is_an_error_in_both():
    source, step = Input(photo(0, 11, 40)), v1.GaussianBlur(23)
    with pytest.raises(RuntimeError, match="adding size"):
        source.theirs(step)
    with pytest.raises(_core.Refusal, match="kernel_size"):
        source.ours(step)


@pytest.mark.parametrize(
    "step",
    [
        v1.ColorJitter(0.8, 0.8, 0.8, 0.2),
        v2.ColorJitter(brightness=(3, 3), contrast=(0.25, 0.25)),  # Only the order is drawn.
        v2.ColorJitter(hue=(-0.1, 0.3)),
        v1.RandomGrayscale(0.2),
        v2.RandomSolarize(100, 0.7),
        v2.GaussianBlur(5),
    ],
    ids=str,
)
def test_draws(step):
    Input(photo(0, 16, 12)).assert_same_draws(step, fingerprint, count=1000)
