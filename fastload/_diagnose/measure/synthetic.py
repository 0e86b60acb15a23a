"""Writes a synthetic ImageFolder that costs as much to decode as photographs do."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WIDTH, HEIGHT = 500, 375
_CLASSES = 10

# Huffman decoding dominates, so bytes are what must match. These give ImageNet's averages: about
# 110 KB a file, and about 34 KB once packed.
_QUALITY = 94
_BRIGHTNESS_DETAIL = {128: 32.0, 64: 24.0, 32: 18.0, 16: 14.0, 8: 11.0, 4: 11.0, 2: 9.0, 1: 4.8}
_COLOUR_DETAIL = {128: 14.0, 32: 7.0, 8: 3.5, 2: 2.0}


def write_synthetic_folder(root: Path, count: int) -> None:
    """Write `count` JPEGs into class folders under `root`, the same ones every time."""

    def write(number: int) -> None:
        folder = root / f"class{number % _CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        _photo(number).save(folder / f"{number:05}.jpg", quality=_QUALITY, subsampling=0)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))


def _photo(seed: int) -> Image.Image:
    rng = np.random.default_rng(seed)
    contrast = rng.uniform(0.5, 1.5)
    planes = [
        np.clip(128 + contrast * _clouds(rng, detail), 0, 255).astype(np.uint8)
        for detail in (_BRIGHTNESS_DETAIL, _COLOUR_DETAIL, _COLOUR_DETAIL)
    ]
    return Image.merge("YCbCr", [Image.fromarray(plane) for plane in planes])


def _clouds(rng: np.random.Generator, detail: dict[int, float]) -> NDArray[np.float32]:
    """Sum smooth noise at several scales (pixels: strength), stronger at the coarse ones."""
    total = np.zeros((HEIGHT, WIDTH), np.float32)
    for scale, strength in detail.items():
        grid = rng.standard_normal((-(-HEIGHT // scale), -(-WIDTH // scale)), np.float32)
        layer = Image.fromarray(grid * np.float32(strength))
        total += np.asarray(layer.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
    return total
