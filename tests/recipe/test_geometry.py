"""Crops, resizes and flips against torchvision: pixels, sizes and distributions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from fastload._recipe.compiler import compile_transform
from fastload._torch_private.vision import v2_resizes_bytes
from support.draws import assert_same_distribution
from support.native_runs import compile_whole, file_record, run_natively, run_recipe
from support.pictures import MEAN, STD, assert_within_a_level, photo
from support.twins import coordinates, versions

sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))
MODES = ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "box", "hamming"]


@settings(max_examples=400)
@given(
    version=versions,
    source=sizes,
    size=sizes | st.integers(1, 40),
    mode=st.sampled_from(MODES),
    crop=st.none() | sizes,
    flip=st.sampled_from([0, 1]),
)
def test_flip_resize_and_centre_crop(version, source, size, mode, crop, flip):
    steps = [version.RandomHorizontalFlip(flip), version.Resize(size, InterpolationMode(mode))]
    steps += [version.CenterCrop(crop)] if crop else []
    transform = version.Compose([*steps, version.PILToTensor()])
    image = photo(0, *source)
    assert torch.equal(run_natively(transform, image), transform(image))


@settings(max_examples=100)
@given(source=sizes, size=st.none() | st.integers(20, 60), max_size=st.integers(61, 120))
def test_max_size(source, size, max_size):
    transform = v2.Compose([v2.Resize(size, max_size=max_size), v2.PILToTensor()])
    image = photo(0, source[0] + 10, source[1] + 10)
    assert torch.equal(run_natively(transform, image), transform(image))


@settings(max_examples=300)
@given(
    version=versions,
    source=sizes,
    size=sizes,
    mode=st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "aliased"]),
    as_float=st.booleans(),
)
def test_resizing_a_tensor(version, source, size, mode, as_float):
    interpolation = InterpolationMode("bilinear" if mode == "aliased" else mode)
    resize = version.Resize(size, interpolation, antialias=mode != "aliased")
    steps = [version.PILToTensor(), resize, version.RandomHorizontalFlip(1)]
    if as_float:
        to_float = version.ConvertImageDtype(torch.float32)
        steps[1:2] = [to_float, resize, version.Normalize(MEAN, STD)]
    transform, image = version.Compose(steps), photo(1, *source)
    if (obstacle := compile_transform(transform).obstacle) is not None:
        assert size[1] == 1 and "one column" in obstacle
        return
    ours, theirs = run_natively(transform, image), transform(image)
    if as_float:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-4)
    elif (version is v2 and v2_resizes_bytes(interpolation.value)) or "nearest" in mode:
        assert torch.equal(ours, theirs)
    else:
        assert_within_a_level(ours, theirs, share=0.03)


def test_a_resize_does_not_see_outside_the_crop_before_it():
    pixels = np.full((60, 60, 3), 255, np.uint8)
    pixels[20:40, 20:40] = 0
    steps = [v1.CenterCrop(20), v1.Resize(50, InterpolationMode.BICUBIC), v1.PILToTensor()]
    assert run_natively(v1.Compose(steps), Image.fromarray(pixels)).max() == 0


def test_two_resizes_with_crops_and_flips_between():
    flip = v1.RandomHorizontalFlip(1)
    steps = [v1.Resize(50), flip, v1.CenterCrop((41, 37)), v1.Resize(64), v1.CenterCrop(33)]
    transform, image = v1.Compose([*steps, v1.PILToTensor()]), photo(3)
    assert torch.equal(run_natively(transform, image), transform(image))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_the_evaluation_recipe_on_real_images(real_images, mode):
    steps = [v1.Resize(256, InterpolationMode(mode)), v1.CenterCrop(224), v1.PILToTensor()]
    transform = v1.Compose(steps)
    for path in sorted(real_images.glob("*/*"))[::5]:
        ours = run_natively(transform, file_record(path))
        assert torch.equal(ours, transform(Image.open(path).convert("RGB")))


def corners(result):
    """The left, top, right and bottom that a result's corners came from."""
    return [*result[:2, 0, 0].tolist(), *result[:2, -1, -1].tolist()]


@settings(max_examples=60)
@given(source=sizes, position=st.integers(0, 10**9), version=versions)
def test_random_resized_crop_has_torchvisions_pixels_for_its_crop(source, position, version):
    locate = version.RandomResizedCrop(400, interpolation=InterpolationMode.NEAREST)
    found = run_natively(locate, coordinates(*source), position=position)
    left, top, right, bottom = corners(found)
    image = photo(position, *source)
    expected = v2.functional.resized_crop(
        image, top, left, bottom - top + 1, right - left + 1, [48, 64]
    )
    ours = run_natively(version.RandomResizedCrop((48, 64)), image, position=position)
    assert torch.equal(ours, v2.functional.pil_to_tensor(expected))


NEAREST = {"interpolation": InterpolationMode.NEAREST}


@pytest.mark.parametrize(
    ("step", "size"),
    [
        (v1.RandomResizedCrop(128, **NEAREST), (120, 90)),
        (v2.RandomResizedCrop(128, (0.3, 0.9), (0.5, 1.1), **NEAREST), (70, 110)),
        (v1.RandomResizedCrop(128, (0.5, 1), **NEAREST), (120, 35)),  # Mostly the fallback.
        (v1.RandomCrop((20, 30)), (34, 25)),
        (v2.RandomHorizontalFlip(0.3), (10, 10)),
    ],
    ids=str,
)
def test_draws_follow_torchvisions_distribution(step, size):
    image, recipe = coordinates(*size), compile_whole(step)
    torch.manual_seed(0)
    ours = np.array([corners(run_recipe(recipe, image, position=n)) for n in range(3000)])
    theirs = np.array([corners(v2.functional.pil_to_tensor(step(image))) for _ in range(3000)])
    assert_same_distribution(ours, theirs)
    assert_same_distribution(ours[:, 2:] - ours[:, :2], theirs[:, 2:] - theirs[:, :2])
