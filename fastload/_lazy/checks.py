"""Compares a deferred step with the installed library, once a process, before it is first used.

Releases of Pillow and torchvision, and Pillow-SIMD, round in their own ways and rename their
internals. A step whose results differ at all is left to the library.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload._errors import Unsupported
from fastload._lazy.pixels import Array
from fastload._lazy.scope import History, Scope, this_thread, using

# Calls the libraries on test images. What it gives must not depend on whether they defer.
Trial = Callable[..., Iterable[Any]]

_verdicts: dict[tuple[Hashable, ...], bool] = {}


def require_match(trial: Trial, *arguments: Hashable) -> None:
    """Raise Unsupported unless `trial(*arguments)` gives the same results deferred as plain."""
    key = (trial, *arguments)
    if (verdict := _verdicts.get(key)) is None:
        if (scope := this_thread.scope) is not None and scope.is_checking:
            return
        verdict = _verdicts[key] = agrees(trial, arguments)
    if not verdict:
        raise Unsupported("differs from the installed library")


def agrees(trial: Trial, arguments: tuple[Hashable, ...]) -> bool:
    try:
        with using(None):
            expected = list(map(_facts, trial(*arguments)))
        with using(Scope(History(), stock_tensors=[], is_checking=True)):
            return list(map(_facts, trial(*arguments))) == expected
    except Exception:
        return False


def _facts(result: Any) -> tuple[Any, ...]:
    if isinstance(result, torch.Tensor):
        values = result.contiguous().numpy().tobytes()
        return type(result), result.dtype, result.shape, result.stride(), values
    state = (type(result), result.mode, result.size, result.info, bool(result.readonly))
    return *state, result.tobytes()


def noise(width: int, height: int, channels: int) -> Array:
    """Height x width x channels, the same each time, and drawn from none of the user's generators.

    Its levels span less than the full range, so that stretching them changes them.
    """
    return np.random.default_rng(width).integers(3, 250, (height, width, channels), np.uint8)


def test_images() -> list[Image.Image]:
    """A colour image and a grey one. They are deferred if the caller defers."""
    images = [
        Image.frombytes(mode, size, noise(*size, len(mode)).tobytes())
        for mode, size in (("RGB", (67, 45)), ("L", (38, 71)))
    ]
    for image in images:
        image.info["note"] = "some steps pass this on"
    return images
