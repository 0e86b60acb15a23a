"""Seeded mutations of JPEGs through every door of the core. scripts/sanitize.sh watches memory."""

import io
import random
import warnings
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as v1

from fastload import _core
from fastload._store.packing.jpeg_damage import find_damage
from native_runs import compile_whole, file_record, run_recipe
from pictures import encode, photo

KINDS = {
    "444": ("RGB", {"subsampling": 0}),
    "422": ("RGB", {"subsampling": 1, "optimize": True}),
    "420 with restarts": ("RGB", {"restart_marker_rows": 1}),
    "progressive": ("RGB", {"progressive": True}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}


def mutate(original, rng):
    data = bytearray(original)
    frame = max(original.find(b"\xff\xc0"), original.find(b"\xff\xc2"))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        match rng.randrange(5):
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
    return bytes(data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutated_jpeg_is_refused_or_decodes_as_in_pillow(kind, tmp_path):
    mode, options = KINDS[kind]
    original, rng = encode(photo(0, 67, 45).convert(mode), **options), random.Random(kind)
    crop = compile_whole(v1.Compose([v1.RandomResizedCrop(17), v1.PILToTensor()]))
    outcomes = Counter()
    for position in range(500):
        data = mutate(original, rng)
        size = _core.jpeg_size(data) or (1, 1)
        if size[0] * size[1] > 1 << 18:
            continue
        (tmp_path / "image.jpg").write_bytes(data)
        try:
            find_damage(data)
            assert run_recipe(
                crop, file_record(tmp_path / "image.jpg"), position=position
            ).shape == (3, 17, 17)
            ours = _core.decode_jpeg(data, *size)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
        except (_core.Refusal, OSError):
            outcomes["refused"] += 1
        else:
            assert ours.shape == theirs.shape
            outcomes["equal" if np.array_equal(ours, theirs) else "different"] += 1
    assert outcomes["refused"] > 100
    assert kind == "cmyk" or outcomes["equal"] > 10
    # Absurd coefficients overflow, and each build of libjpeg wraps them in its own way.
    assert outcomes["different"] <= outcomes["equal"] // 10
