"""Images and comparisons that many tests share."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image

REAL_IMAGES = Path(__file__).resolve().parents[3] / "shared" / "imagenet-sample"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photo(seed, width=96, height=72):
    """Smooth colour, hard edges and grain, so that a shift or a wrong filter shows."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * rng.uniform(0, 0.3) + y * rng.uniform(0, 0.3) + c) for c in range(3)]
    pixels = 128 + 90 * np.stack(waves, axis=-1) + rng.normal(0, 12, (height, width, 3))
    for _ in range(4):
        left, top = rng.integers(width), rng.integers(height)
        pixels[top : top + height // 5, left : left + width // 5] = rng.choice([0, 255], 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_folder(root, count, size=None, suffix="jpg", classes=3):
    """An ImageFolder of `count` photos, of varied sizes unless `size` is given."""
    for number in range(count):
        width, height = size or (64 + 7 * (number % 9), 60 + 11 * (number % 5))
        path = Path(root, f"class_{number % classes}", f"{number:04}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(number, width, height).save(path)
    return Path(root)


def assert_within_a_level(ours, theirs, share):
    """At most one level apart, in at most `share` of the values."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    difference = (ours.int() - theirs.int()).abs()
    assert difference.max() <= 1
    # On a handful of pixels a share says nothing.
    assert difference.sum() <= share * difference.numel() + 24


def assert_same_batches(ours, theirs):
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 0
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        assert type(our_batch) is type(their_batch)
        torch.testing.assert_close(our_batch, their_batch, rtol=0, atol=0)
