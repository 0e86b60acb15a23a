"""The resize against Pillow's and torch's: the same bytes."""

import PIL
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode, v2

from fastload import _core
from fastload._recipe.op import Op
from fastload._recipe.rules.geometry import pillow_method
from fastload._torch_private.vision import v2_resizes_bytes
from support.kernels import assert_ops_give, needs_torchs_avx2, noise, noises, run_ops
from support.twins import as_tensor

FILTERS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
MIRROR = Op("horizontal_flip", {"probability": 1})
# The kernels work on blocks of 32 pixels.
sides = st.integers(1, 9) | st.integers(1, 150) | st.sampled_from([31, 32, 33, 64, 96])


def resize_op(size, **method):
    return Op("resize", {"width": size[0], "height": size[1], **method})


def resized(image, size, name):
    return resize_op(size, **pillow_method(name)), image.resize(
        size, Image.Resampling[name.upper()]
    )


@settings(max_examples=400)
@given(noises(sides), st.data())
def test_crops_flips_and_resizes_in_any_order(image, data):
    ops, expected = [], image
    kinds = st.lists(st.sampled_from(["resize", "crop", "mirror", "flip"]), max_size=2)
    for kind in [*data.draw(kinds), "resize", *data.draw(kinds)]:
        if kind == "resize":
            size, name = data.draw(st.tuples(sides, sides)), data.draw(st.sampled_from(FILTERS))
            op, expected = resized(expected, size, name)
        elif kind == "crop":
            width, height = (data.draw(st.integers(1, side)) for side in expected.size)
            left = data.draw(st.integers(0, expected.width - width))
            top = data.draw(st.integers(0, expected.height - height))
            op = Op("crop", {"left": left, "top": top, "width": width, "height": height})
            expected = expected.crop((left, top, left + width, top + height))
        elif kind == "mirror":
            op, expected = MIRROR, ImageOps.mirror(expected)
        else:
            op, expected = Op("vertical_flip"), ImageOps.flip(expected)
        ops.append(op)
    assert_ops_give(ops, image, expected)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((500, 375), (1000, 750)),
        ((30_000, 2), (3, 3)),
        ((2, 3), (20_000, 2)),
        # Each side of the limits at which Pillow 12.2 and 13 change the order of their passes.
        *[((5, height), (3, 499)) for height in (500, 501)],
        *[((50, 60), (40, height)) for height in (39, 40)],
    ],
    ids=str,
)
def test_large_sizes_and_the_order_of_passes(source, size, name):
    image = noise(0, *source)
    op, expected = resized(image, size, name)
    assert_ops_give([op], image, expected)


@pytest.mark.parametrize(
    ("version", "tall", "squat"),
    [("10.0.1", False, False), ("12.1.1", False, False), ("12.2.0", True, False)],
)
def test_older_releases_order_their_passes_differently(version, tall, squat, monkeypatch):
    monkeypatch.setattr(PIL, "__version__", version)
    method = pillow_method("bicubic")
    for source, vertical_first in [((5, 600), tall), ((5, 60), squat)]:
        image, between = noise(0, *source), (5, 20) if vertical_first else (4, source[1])
        last = resize_op((4, 20), **method)
        in_two_steps = run_ops([resize_op(between, **method), last], image)
        assert torch.equal(run_ops([last], image), in_two_steps)


@pytest.mark.parametrize("name", ["nearest", "box"])
def test_a_flip_does_not_commute_with_a_resize(name):
    image = noise(0, 6, 40)
    op, expected = resized(ImageOps.mirror(image), (9, 40), name)
    assert expected != ImageOps.mirror(resized(image, (9, 40), name)[1])
    assert_ops_give([MIRROR, op], image, expected)


def test_a_side_of_millions_of_pixels_is_left_to_the_library():
    long = 2**22 + 1
    for image, op in [
        (Image.new("L", (long, 1)), resize_op((9, 1), **pillow_method("bilinear"))),
        (Image.new("L", (9, 1)), resize_op((long, 1), filter="bilinear", passes="tensor-bytes")),
    ]:
        with pytest.raises(_core.Refusal, match="too long"):
            run_ops([op], image)


@needs_torchs_avx2
@settings(max_examples=400)
@given(
    image=noises(sides),
    # Torch fails an assertion of its own on some results of one pixel.
    size=st.tuples(sides, sides).filter(lambda size: size != (1, 1)),
    name=st.sampled_from(["nearest", "nearest-exact", "bilinear", "aliased-bilinear", "bicubic"]),
    mirrors=st.booleans(),
    channels_last=st.booleans(),
)
def test_a_uint8_tensor(image, size, name, mirrors, channels_last):
    assume("bilinear" not in name or v2_resizes_bytes("bilinear"))
    tensor = as_tensor(ImageOps.mirror(image) if mirrors else image)
    expected = v2.functional.resize(
        tensor if channels_last else tensor.contiguous(),
        size[::-1],
        InterpolationMode(name.removeprefix("aliased-")),
        antialias=name != "aliased-bilinear",
    )
    op = resize_op(size, filter="tensor-" * ("nearest" in name) + name, passes="tensor-bytes")
    assert_ops_give([*[MIRROR] * mirrors, op], image, expected)
