"""The core gives Pillow's pixels for a PNG, or refuses it."""

import struct
import zlib

import numpy as np
import pytest

from fastload import _core
from support import pngs
from support.formats import assert_as_pillow, in_core, is_decoded_as_pillow, needs
from support.pictures import encode, photo

pytestmark = needs("PNG")
SOUND, ODD = pngs.sound_pngs(), pngs.odd_pngs()


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colour", "depth"), pngs.KINDS)
def test_every_kind_and_any_part_of_it_equals_pillows(colour, depth, interlaced):
    rng = np.random.default_rng(depth)
    # Below five pixels, some of the interlaced passes are empty.
    sizes = [(1, 1), (1, 9), (9, 1), (2, 3), (3, 2), (4, 4), (5, 5), *rng.integers(6, 50, (9, 2))]
    for seed, size in enumerate(sizes):
        data = pngs.png(seed=seed, size=size, colour=colour, depth=depth, interlaced=interlaced)
        assert_as_pillow(data)
        corner = rng.integers(size)
        assert_as_pillow(data, (*corner.tolist(), *rng.integers(1, size - corner + 1).tolist()))


@pytest.mark.parametrize("options", [{}, {"compress_level": 0}, {"optimize": True}], ids=str)
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_what_pillow_writes(mode, options):
    assert_as_pillow(encode(photo(1, 200, 150).convert(mode), "PNG", **options))


def test_paeths_choice_between_near_and_extreme_neighbours():
    levels = np.array([0, 1, 2, 3, 4, 5, 6, 85, 127, 128, 170, 251, 252, 253, 254, 255], np.uint8)
    corner, above, left = (each.ravel() for each in np.meshgrid(levels, levels, levels))
    # Each triple gets two columns of two rows. A first pixel's prediction is the one above it.
    rows = np.stack([0 * left, corner, above, 0 * left + 4, left - corner, 0 * left], axis=1)
    assert_as_pillow(pngs.png(size=(2, 2 * len(left)), colour=pngs.GREY, rows=rows.tobytes()))


@pytest.mark.parametrize("name", SOUND)
def test_metadata_and_transparency_change_no_pixel(name):
    assert_as_pillow(SOUND[name])


@pytest.mark.parametrize("name", ODD)
def test_an_odd_file_is_refused_even_for_its_first_rows(name):
    with pytest.raises(_core.Refusal):
        in_core(ODD[name], (0, 0, 5, 3))


def test_a_mutated_file_is_refused_or_equals_pillows():
    decoded = sum(is_decoded_as_pillow(pngs.mutated(seed)) for seed in range(1500))
    assert 300 < decoded < 1200


def test_a_file_that_is_cut_or_has_a_flipped_bit_anywhere_is_refused():
    data = pngs.png(size=(5, 4), before=pngs.METADATA[:2])
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        assert not is_decoded_as_pillow(data[:at])
        assert not is_decoded_as_pillow(flipped)


@pytest.mark.parametrize(
    ("size", "reason"),
    [((18_000, 18_000), "cut short"), ((65_000, 65_000), "too large"), ((2**31, 1), "too large")],
)
def test_a_huge_size_is_refused_from_the_header(size, reason):
    header = b"IHDR", struct.pack(">IIBBxxx", *size, 8, pngs.RGB)
    data = pngs.assemble([header, (b"IDAT", zlib.compress(bytes(99))), (b"IEND", b"")])
    with pytest.raises(_core.Refusal, match=reason):
        _core.png_rows(data)


def test_metadata_is_limited_in_all_and_not_only_chunk_by_chunk():
    """Pillow raises beyond 64 MiB of text."""
    text = b"zTXt", b"key\0\0" + zlib.compress(bytes(600_000))
    assert_as_pillow(pngs.png(before=[text]))
    with pytest.raises(_core.Refusal):
        in_core(pngs.png(before=[text], after=[text]))
