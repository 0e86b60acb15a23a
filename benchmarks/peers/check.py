"""Checks that a contender did the work: its batch must hold crops of the labelled images.

Peers do not say where they cropped, so the box is searched for. Crop and box are compared as a
grid of mean colours, which ignores the resize filter but not a wrong image, channel order or
normalisation.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.common.imagenet import MEAN, SIZE, STD
from benchmarks.peers.job import Job

_SAMPLES = 16
_GRID = 4
# In levels of 255. A right crop is usually within 1.
_MOST_ERROR = 4.0


class Match(NamedTuple):
    error: float
    area: float
    flipped: bool


def check_batch(job: Job) -> dict[str, float]:
    """Raise ValueError if the saved batch is wrong, or else say what its crops were like."""
    with np.load(job.scratch / "batch.npz") as batch:
        images, labels = batch["images"], batch["labels"]
    wanted = (np.dtype("uint8" if job.raw else "float32"), (job.batch_size, 3, SIZE, SIZE))
    if (images.dtype, images.shape) != wanted:
        raise ValueError(f"{images.dtype} {images.shape} in place of {wanted}")
    crops = images[:_SAMPLES].transpose(0, 2, 3, 1)
    crops = crops if job.raw else 255 * (crops * STD + MEAN)
    matches = [find_crop(crop, job.files[n]) for crop, n in zip(crops, labels, strict=False)]
    errors, areas, flips = np.array(matches).T
    # The search can miss a small crop of a busy picture.
    if not np.quantile(errors, 0.75) <= _MOST_ERROR:
        raise ValueError(f"its crops are {np.median(errors):.0f} levels from the labelled images")
    if len(crops) == _SAMPLES and (areas.std() < 0.05 or flips.std() == 0):
        raise ValueError("its crops or flips are not random")
    found = {"median_error": np.median(errors), "mean_area": areas.mean(), "flipped": flips.mean()}
    return {name: round(float(value), 2) for name, value in found.items()}


def find_crop(crop: np.ndarray, file: Path) -> Match:
    """Try many boxes of the image, then close in on the best few."""
    pixels = np.asarray(Image.open(file).convert("RGB"))
    sums = np.pad(pixels.cumsum(0, np.int64).cumsum(1), ((1, 0), (1, 0), (0, 0)))
    grid = crop.reshape(_GRID, SIZE // _GRID, _GRID, SIZE // _GRID, 3).mean((1, 3))
    rng = np.random.default_rng(0)
    sides = rng.uniform(0.2, 1, (1500, 2))
    corners = rng.random(sides.shape) * (1 - sides)
    boxes = np.stack([corners, corners + sides], 1)  # Axes: box, corner, (y, x).
    for reach in 0.06 * 0.65 ** np.arange(8):
        best = boxes[_errors(sums, boxes, grid).min(0).argsort()[:10]]
        moved = best.repeat(30, 0) + rng.normal(0, reach, (300, 2, 2))
        boxes = np.concatenate([best, np.sort(moved.clip(0, 1), 1)])
    errors = _errors(sums, boxes, grid)
    flipped, box = np.unravel_index(errors.argmin(), errors.shape)
    return Match(errors.min(), np.diff(boxes[box], axis=0).prod(), bool(flipped))


def _errors(sums: np.ndarray, boxes: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Each box's mean distance from the grid: one row as it is, and one flipped."""
    lines = np.linspace(boxes[:, 0], boxes[:, 1], _GRID + 1, axis=1)
    lines = np.rint(lines * (np.array(sums.shape[:2]) - 1)).astype(int)
    ys, xs = lines[:, :, None, 0], lines[:, None, :, 1]
    counts = np.maximum(np.diff(ys, axis=1) * np.diff(xs, axis=2), 1)
    means = np.diff(np.diff(sums[ys, xs], axis=1), axis=2) / counts[..., None]
    return np.stack([np.abs(means - each).mean((1, 2, 3)) for each in (grid, grid[:, ::-1])])
