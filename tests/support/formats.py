"""Compares the core's decoding of a file with Pillow's, and turns formats off."""

import contextlib
import io
import warnings

import numpy as np
import pytest
from PIL import Image

from fastload import _core
from fastload._recipe.op import Op

_LEVELS = bytes(range(256)) * 3


def needs(name):
    return pytest.mark.skipif(name not in _core.formats(), reason=f"the core has no {name}")


@contextlib.contextmanager
def format_off(name):
    """As in a build without its library."""
    was_on = name in _core.formats()
    _core.allow_format(name, False)
    try:
        yield
    finally:
        _core.allow_format(name, was_on)


def in_core(data, box=None):
    """Height x width x 3, of the whole image or of (left, top, width, height)."""
    ops = (
        [Op("crop", dict(zip(("left", "top", "width", "height"), box, strict=True)))] if box else []
    )
    levels, width, height = _core.Program(ops, _LEVELS, 3, True, None, False, 0).run(data, 0, 0)
    return levels.reshape(height, width, 3)


def in_pillow(data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Palette images with Transparency")
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def assert_as_pillow(data, box=None):
    expected = in_pillow(data)
    if box:
        left, top, width, height = box
        expected = expected[top : top + height, left : left + width]
    np.testing.assert_array_equal(in_core(data, box), expected, strict=True)


def is_decoded_as_pillow(data):
    """False if the core refuses it. Otherwise Pillow must not raise, and must agree."""
    try:
        in_core(data)
    except _core.Refusal:
        return False
    assert_as_pillow(data)
    return True
