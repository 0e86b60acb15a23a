"""Seeded mutations of JPEGs through every door of the core. scripts/sanitize.sh watches memory."""

import functools
import io
import random
import warnings
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1

from fastload import _core
from fastload._packer.jpeg_damage import find_damage
from support.mutations import mutate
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
