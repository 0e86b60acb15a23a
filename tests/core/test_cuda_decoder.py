"""The JPEG kernels of decode="cuda" against Pillow. scripts/sanitize.sh watches their memory."""

import io
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fastload import _core
from fastload._recipe.op import Op
from fastload._recipe.recipe import Recipe
from support.cuda_kernels import run_on_kernels
from support.kernels import noise
from support.mutations import mutate
from support.native_runs import file_record
from support.pictures import encode, photo

pytestmark = pytest.mark.kernels

KINDS = {
    "444": ("RGB", {"subsampling": 0}),
    "422": ("RGB", {"subsampling": 1, "optimize": True}),
    "420": ("RGB", {"quality": 100}),  # Long codes, and blocks with no end-of-block symbol.
    "420, poor": ("RGB", {"quality": 5}),
    "grey": ("L", {"optimize": True}),
    "restart each row": ("RGB", {"restart_marker_rows": 1}),
    "restart each MCU": ("RGB", {"subsampling": 0, "restart_marker_blocks": 1}),
    "restart within rows": ("L", {"restart_marker_blocks": 7}),
}


def jpeg(kind, image):
    mode, options = KINDS[kind]
    return encode(image.convert(mode), **{"quality": 92} | options)


def random_box(size, rng):
    (left, right), (top, bottom) = (sorted(rng.sample(range(side + 1), 2)) for side in size)
    return left, top, right, bottom


def crop_on_kernels(path, box, jpegs=None):
    left, top, right, bottom = box
    size = {"width": right - left, "height": bottom - top}
    program = Recipe((Op("crop", {"left": left, "top": top, **size}),)).program(interleaved=True)
    length = 3 * size["width"] * size["height"]
    made = run_on_kernels(program, file_record(path), tuple(size.values()), length, jpegs=jpegs)
    return made if made is None else made.reshape(size["height"], size["width"], 3)


def pillows(data, box):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").crop(box))


@pytest.mark.parametrize("kind", KINDS)
def test_any_crop_of_any_size_is_pillows(kind, tmp_path):
    rng, path = random.Random(kind), tmp_path / "image.jpg"
    sizes = [(1, 1), (4, 30), (5, 1), (16, 16), (17, 33), (2100, 9), (9, 2100), (333, 257)]
    images = [photo(number, *size) for number, size in enumerate(sizes)]
    # A flat image's codes repeat, so a wrong guess never falls into step with them.
    images += [noise(0, 150, 130), Image.new("RGB", (700, 600), (255, 255, 255))]
    for image in images:
        path.write_bytes(data := jpeg(kind, image))
        for box in ((0, 0, *image.size), *(random_box(image.size, rng) for _ in range(4))):
            ours = crop_on_kernels(path, box, jpegs=int(image.width > 4))
            assert np.array_equal(ours, pillows(data, box)), (image.size, box)


def test_a_scan_that_ends_early_is_served_only_above_its_end(tmp_path):
    path = tmp_path / "image.jpg"
    for kind in ("444", "422", "420", "grey"):
        data = jpeg(kind, photo(0, 200, 200))
        path.write_bytes(data[: len(data) * 3 // 4].rstrip(b"\xff") + b"\xff\xd9")
        assert crop_on_kernels(path, (0, 0, 200, 200), jpegs=1) is None
        assert np.array_equal(crop_on_kernels(path, (0, 0, 99, 50)), pillows(data, (0, 0, 99, 50)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_mutated_jpeg_is_left_to_the_cpu_or_is_pillows(kind, tmp_path):
    original, path = jpeg(kind, photo(1, 181, 127)), tmp_path / "image.jpg"
    rng, outcomes = random.Random(kind), Counter()
    for number in range(150):
        path.write_bytes(data := mutate(original, rng))
        size = _core.jpeg_size(data)
        if size is None or size[0] * size[1] > 1 << 18:
            continue
        box = random_box(size, rng)
        ours = crop_on_kernels(path, box)
        outcomes["refused" if ours is None else "served"] += 1
        assert ours is None or np.array_equal(ours, pillows(data, box)), number
    assert min(outcomes["refused"], outcomes["served"]) > 10, outcomes
