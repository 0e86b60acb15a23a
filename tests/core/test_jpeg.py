import contextlib
import io
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile
from torchvision import transforms as v1

from fastload import _core
from support.native_runs import (
    compile_whole,
    file_record,
    portable_kernels,
    run_natively,
    run_recipe,
)
from support.pictures import encode, photo


def pillow_pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def assert_crops_equal_pillows(path, width, height, positions):
    recipe = compile_whole(v1.Compose([v1.RandomCrop((height, width)), v1.PILToTensor()]))
    whole = Image.open(path).convert("RGB")
    for position in positions:
        partial = run_recipe(recipe, file_record(path), position=position)
        assert torch.equal(partial, run_recipe(recipe, whole, position=position))


@settings(max_examples=300)
@given(
    width=st.integers(1, 130),
    height=st.integers(1, 130),
    mode=st.sampled_from(["RGB", "RGB", "RGB", "L"]),
    subsampling=st.integers(0, 2),
    progressive=st.booleans(),
    restart_rows=st.integers(0, 1),
    data=st.data(),
)
def test_a_partial_decode_equals_that_part_of_pillows(
    tmp_path, width, height, mode, subsampling, progressive, restart_rows, data
):
    path = tmp_path / "image.jpg"
    options = {"subsampling": subsampling, "progressive": progressive}
    photo(width, width, height).convert(mode).save(
        path, restart_marker_rows=restart_rows, **options
    )
    crop = data.draw(st.integers(1, width)), data.draw(st.integers(1, height))
    assert_crops_equal_pillows(path, *crop, range(6))


@settings(max_examples=120)
@given(
    quality=st.sampled_from([10, 75, 95, 100]),
    subsampling=st.integers(0, 2),
    optimize=st.booleans(),
    noise=st.sampled_from([0, 0.05, 1]),
    portable=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_every_kind_of_huffman_symbol(
    tmp_path, quality, subsampling, optimize, noise, portable, seed
):
    """Noise brings long codes, large values and blocks that end without the end-of-block symbol."""
    rng, pixels = np.random.default_rng(seed), np.array(photo(seed, 203, 155))
    noisy = rng.random(pixels.shape) < noise
    pixels[noisy] = rng.choice([0, 255], noisy.sum())
    path = tmp_path / "image.jpg"
    options = {"quality": quality, "subsampling": subsampling, "optimize": optimize}
    with mock.patch.object(ImageFile, "MAXBLOCK", 2**20):  # Pillow expects a smaller file.
        Image.fromarray(pixels).save(path, **options)
    with portable_kernels() if portable else contextlib.nullcontext():
        assert_crops_equal_pillows(path, 203, 155, [0])
        assert_crops_equal_pillows(path, 50, 60, range(seed, seed + 3))


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("restart_blocks", [0, 1, 50, 333])
def test_a_large_image_with_a_flat_band(tmp_path, subsampling, restart_blocks):
    """Flat blocks repeat a few bits, in which a decoder that starts out of step may stay so."""
    pixels = np.array(photo(3, 1101, 803))
    pixels[200:500] = 255
    path = tmp_path / "image.jpg"
    Image.fromarray(pixels).save(
        path, quality=98, subsampling=subsampling, restart_marker_blocks=restart_blocks
    )
    assert_crops_equal_pillows(path, 1101, 803, [0])
    assert_crops_equal_pillows(path, 300, 200, range(4))


@pytest.mark.parametrize("quantiser", [2, 5, 9, 30, 255])
def test_coefficients_that_no_image_has(quantiser):
    """They overflow libjpeg-turbo's 16-bit arithmetic, and Pillow's pixels show it."""
    noise = np.random.default_rng(0).choice([0, 255], (40, 64)).astype(np.uint8)
    data = bytearray(encode(Image.fromarray(noise), quality=100))
    table = data.index(b"\xff\xdb") + 5
    data[table : table + 64] = [quantiser] * 64
    assert np.array_equal(_core.decode_jpeg(bytes(data), 64, 40), pillow_pixels(data))


def test_every_pair_of_chroma_levels():
    cb, cr = np.mgrid[:256, :256].repeat(8, 1).repeat(8, 2).astype(np.uint8)
    planes = [Image.fromarray(plane) for plane in (cb // 2 + cr // 2, cb, cr)]
    data = encode(Image.merge("YCbCr", planes), quality=100, subsampling=0)
    assert np.array_equal(_core.decode_jpeg(data, 2048, 2048), pillow_pixels(data))


@pytest.mark.parametrize("change", [b"", b"\x12\x34" * 90], ids=["short", "long"])
def test_a_scan_that_does_not_fit_its_image_is_refused(change):
    data = encode(photo(0, 200, 160))
    with pytest.raises(_core.Refusal, match="Corrupt JPEG data"):
        _core.decode_jpeg(data[:-60] + change + data[-2:], 200, 160)


def test_real_images_decode_as_in_pillow(real_images):
    for path in sorted(real_images.glob("*/*")):
        width, height = Image.open(path).size
        assert np.array_equal(
            _core.decode_jpeg(path.read_bytes(), width, height), pillow_pixels(path.read_bytes())
        )
        assert_crops_equal_pillows(path, width // 3, height // 2, [width])


def test_a_truncated_file_is_refused_even_if_the_crop_ends_above_the_cut(tmp_path):
    path = tmp_path / "cut.jpg"
    path.write_bytes(encode(photo(0, 200, 400))[:-500])
    with pytest.raises(_core.Refusal, match="Premature end"):
        run_natively(v1.Compose([v1.CenterCrop(8), v1.ToTensor()]), file_record(path))
    assert "Premature end" in _core.check_jpeg(path.read_bytes())


def test_padding_in_the_header_is_harmless():
    data = encode(photo(1))
    padded = data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)
    assert _core.check_jpeg(padded) is None
    assert np.array_equal(_core.decode_jpeg(padded, 96, 72), pillow_pixels(data))


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE0, b"JFIF\0\1\1\0"),
        (0xE2, b"ICC_PROFILE\0\1\1\0"),
        (0xED, b"Photoshop 3.0\x008BIM\4\4\2ab\0\0\0\0\1c\x008BIM\4\5\0\0"),
        (0xEE, b"Adobe\0\1\0"),
        (0x01, b""),
    ],
)
def test_a_header_that_pillow_cannot_read_is_refused(marker, body):
    sound, refused = encode(photo(1)), 0
    for length in range(len(body) + 1):
        data = sound[:2] + bytes([0xFF, marker, 0, length + 2]) + body[:length] + sound[2:]
        try:
            expected = pillow_pixels(data)
        except OSError:
            refused += 1
            assert _core.inspect_jpeg(data) is None
            with pytest.raises(_core.Refusal):
                _core.decode_jpeg(data, 96, 72)
        else:
            assert np.array_equal(_core.decode_jpeg(data, 96, 72), expected)
    assert refused


def test_an_image_does_not_inherit_the_last_ones_tables():
    data = encode(photo(1))
    _core.decode_jpeg(data, 96, 72)
    without_tables = data.replace(b"\xff\xdb", b"\xff\xfe")  # Now comments.
    with pytest.raises(_core.Refusal, match="Quantization table"):
        _core.decode_jpeg(without_tables, 96, 72)


@pytest.mark.parametrize(
    "data", [b"", b"\xff\xd8", encode(photo(0), "PNG"), encode(photo(0).convert("CMYK"))], ids=len
)
def test_what_only_pillow_decodes_has_no_size(data):
    assert _core.jpeg_size(data) is None
    with pytest.raises(_core.Refusal):
        _core.decode_jpeg(data, 8, 8)


@pytest.mark.parametrize(("name", "code"), [("444", 0), ("422", 1), ("420", 2)])
def test_encoding_gives_the_pixels_that_pillows_does(name, code):
    image = photo(2, 700, 500)  # Large enough for the output buffer to grow.
    ours = _core.encode_jpeg(np.asarray(image), 98, name)
    theirs = encode(image, quality=98, subsampling=code)
    assert np.array_equal(pillow_pixels(ours), pillow_pixels(theirs))
    assert "progressive" not in Image.open(io.BytesIO(ours)).info
