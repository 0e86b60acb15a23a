"""The core gives Pillow's pixels for a WebP, or refuses it."""

import random

import pytest

from fastload import _core
from support.awkward import with_alpha
from support.formats import assert_as_pillow, in_core, is_decoded_as_pillow, needs
from support.pictures import encode, photo

pytestmark = needs("WEBP")
KINDS = {
    "lossy": lambda image: encode(image, "WEBP"),
    "lossless": lambda image: encode(image, "WEBP", lossless=True, method=0),
    "few colours": lambda image: encode(image.quantize(4), "WEBP", lossless=True, method=0),
    "lossy with alpha": lambda image: encode(with_alpha(image), "WEBP"),
    "lossless with alpha": lambda image: encode(with_alpha(image), "WEBP", lossless=True, method=0),
    "with metadata": lambda image: encode(image, "WEBP", icc_profile=b"odd", xmp=b"<x/>"),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_and_a_part_of_it_equals_pillows(name):
    for size in (1, 1), (2, 19), (33, 1), (64, 48):
        assert_as_pillow(KINDS[name](photo(0, *size)))
    data = KINDS[name](photo(1, 83, 61))
    assert_as_pillow(data + b"trailer")
    assert_as_pillow(data, (7, 11, 41, 29))


def test_an_animation_is_refused():
    with pytest.raises(_core.Refusal, match="animated"):
        in_core(encode(photo(0), "WEBP", save_all=True, append_images=[photo(1)]))


def mutated(data, rng):
    at = rng.randrange(rng.choice([40, len(data)]))
    if rng.random() < 0.2:
        return data[:at]
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("name", KINDS)
def test_a_mutated_file_is_refused_or_equals_pillows(name):
    data, rng = KINDS[name](photo(2, 24, 20)), random.Random(0)
    decoded = sum(is_decoded_as_pillow(mutated(data, rng)) for _ in range(150))
    assert 5 < decoded < 140
