"""Writes a small dataset that a model can only learn well through random crops and flips.

    python -m benchmarks.training.glyphs glyphs/

Each class is a zigzag, drawn with a shaky hand among stray strokes. In `train` it always has one
size and faces one way. In `val` it is magnified, off centre, and mirrored half of the time.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

CLASSES = 10
SIDE = 64


def draw(corners: np.ndarray, rng: np.random.Generator, *, varied: bool) -> Image.Image:
    """`corners` lie between -1 and 1."""
    image = Image.new("RGB", (SIDE * 2, SIDE * 2), tuple(rng.integers(0, 90, 3)))
    zoom = rng.uniform(1, 1.6) if varied else 1
    centre = SIDE + (rng.uniform(-12, 12, 2) if varied else 0)
    strokes = [corners + rng.normal(0, 0.1, corners.shape)]
    strokes += [rng.uniform(-2, 2, 2) + rng.uniform(-0.4, 0.4, (2, 2)) for _ in range(4)]
    for stroke in strokes:
        points = (centre + stroke * 30 * zoom).ravel().tolist()
        ImageDraw.Draw(image).line(points, tuple(rng.integers(130, 256, 3)), round(5 * zoom))
    image = image.reduce(2)
    return ImageOps.mirror(image) if varied and rng.random() < 0.5 else image


def write_glyphs(root: Path, train: int = 1280, val: int = 1000) -> Path:
    rng = np.random.default_rng(0)
    glyphs = rng.uniform(-1, 1, (CLASSES, 5, 2))
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            folder = root / split / str(number % CLASSES)
            folder.mkdir(parents=True, exist_ok=True)
            image = draw(glyphs[number % CLASSES], rng, varied=split == "val")
            image.save(folder / f"{number}.jpg", quality=90)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    write_glyphs(parser.parse_args().folder)
