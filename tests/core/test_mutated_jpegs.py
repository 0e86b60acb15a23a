"""Seeded mutations of JPEGs through every door of the core. scripts/sanitize.sh watches memory."""

import functools
import io
import random
import re
import warnings
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1

from fastload import _core
from fastload._packer.jpeg_damage import find_damage
from support.native_runs import compile_whole, file_record, portable_kernels, run_recipe
from support.pictures import encode, photo

KINDS = {
    "444": ("RGB", {"subsampling": 0}),
    "422": ("RGB", {"subsampling": 1, "optimize": True}),
    "420": ("RGB", {"quality": 100}),  # Long codes, and blocks with no end-of-block symbol.
    "420 with restarts": ("RGB", {"restart_marker_rows": 1}),
    "progressive": ("RGB", {"progressive": True}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}
# Ends above the last row, so it is served even if the scan no longer fits the image.
CROP = v1.Compose([v1.CenterCrop((21, 17)), v1.PILToTensor()])


def mutate(original, rng):
    data = bytearray(original)
    frame = max(original.find(b"\xff\xc0"), original.find(b"\xff\xc2"))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        match rng.randrange(6):
            case 0:  # The size, the components and their sampling decide every buffer.
                at = frame + rng.choice([4, 6, 8, 9, 11, 14, 17])
                data[at : at + 1] = [rng.choice([0, 1, 2, 3, 0x11, 0x12, 0x21, 0x22, 0x41, 0xFF])]
            case 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at : at + rng.randrange(40)] = rng.randbytes(rng.randrange(1, 40))
            case 3:
                data[at:at] = [0xFF, rng.randrange(0xC0, 0xE0)]
            case 4:
                data[at:] = b"\xff\xd9"
            case 5:
                return mutate_table(original, rng)
    return bytes(data)


def mutate_table(original, rng):
    """Change a Huffman table, mostly into one that libjpeg still accepts."""
    data = bytearray(original)
    counts = rng.choice([found.start() for found in re.finditer(b"\xff\xc4", original)]) + 5
    symbols = range(counts + 16, counts + 16 + sum(data[counts : counts + 16]))
    for _ in range(rng.choice([1, 1, 2, 20])):
        one, other = rng.choice(symbols), rng.choice(symbols)
        match rng.randrange(3):
            case 0:
                data[one], data[other] = data[other], data[one]
            case 1:
                data[one] = rng.choice([0, 1, 0x0B, 0x0C, 0x10, 0xF0, 0xFB, rng.randrange(256)])
            case 2:  # A longer code leaves bit patterns that mean nothing.
                length = rng.choice([n for n in range(16) if data[counts + n]])
                data[counts + length] -= 1
                data[counts + rng.randrange(length, 16)] += 1
    return bytes(data)


def attempt(decode, *arguments):
    try:
        return np.asarray(decode(*arguments))
    except (_core.Refusal, OSError):
        return None


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutated_jpeg_is_refused_or_decodes_as_in_pillow(kind, tmp_path):
    mode, options = KINDS[kind]
    original = encode(photo(0, 83, 61).convert(mode), **{"quality": 90} | options)
    assert len(original) - original.index(b"\xff\xda") > 1500  # Short scans are left to libjpeg.
    rng, crop, outcomes = random.Random(kind), compile_whole(CROP), Counter()
    path = tmp_path / "image.jpg"
    for number in range(400):
        data = mutate(original, rng)
        size = _core.jpeg_size(data) or (1, 1)
        if size[0] * size[1] > 1 << 18:
            continue
        path.write_bytes(data)
        attempt(find_damage, data)
        whole = attempt(_core.decode_jpeg, data, *size)
        part = attempt(run_recipe, crop, file_record(path))
        with portable_kernels():
            portable = attempt(run_recipe, crop, file_record(path))
        # Our decoder stops sooner after the crop, so it may not meet the damage that libjpeg does.
        assert portable is None or np.array_equal(portable, part), number
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = attempt(lambda: Image.open(path).convert("RGB"))
        outcomes["refused"] += part is None
        if whole is not None and theirs is not None:
            outcomes["equal" if np.array_equal(whole, theirs) else "different"] += 1
        if part is not None and theirs is not None:
            is_equal = np.array_equal(part, CROP(Image.fromarray(theirs)))
            outcomes["equal" if is_equal else "different"] += 1
    assert outcomes["refused"] > 50
    assert kind == "cmyk" or outcomes["equal"] > 10
    assert outcomes["different"] == 0, outcomes


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["444", "422", "420", "420 with restarts", "grey"])
def test_any_crop_of_a_mutated_jpeg_is_refused_or_is_pillows(kind):
    """The file is long enough to be decoded from many points at once."""
    mode, options = KINDS[kind]
    original = encode(photo(1, 281, 187).convert(mode), **{"quality": 95} | options)
    rng, outcomes = random.Random(kind), Counter()
    for number in range(200):
        data = mutate(original, rng)
        size = _core.jpeg_size(data)
        if size is None or size[0] * size[1] > 1 << 18:
            continue
        theirs = attempt(lambda file: Image.open(file).convert("RGB"), io.BytesIO(data))
        assert theirs is not None or _core.inspect_jpeg(data) is None, number
        crop = compile_whole(
            v1.Compose([v1.RandomCrop([rng.randint(1, n) for n in size[::-1]]), v1.PILToTensor()])
        )
        for position in range(3):
            run = functools.partial(run_recipe, crop, position=position)
            ours = attempt(run, data)
            outcomes["refused" if ours is None else "served"] += 1
            if ours is not None:
                assert theirs is not None, number
                assert np.array_equal(ours, run(theirs)), number
    assert min(outcomes["refused"], outcomes["served"]) > 30, outcomes
