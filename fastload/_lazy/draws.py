"""Torchvision's own random draws, in fewer calls to torch.

With the pixels deferred, drawing a crop would take a tenth of a sample's time. These ask the same
generator for the same numbers, so the results and its state afterwards are torchvision's.
"""

import itertools
import math
import sys
import threading
from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload._errors import Unsupported
from fastload._lazy.checks import require_match
from fastload._lazy.scope import Scope
from fastload._torch_private.deferred import has_modes
from fastload._torch_private.vision import read_private, v2_method

_Function = Callable[..., Any]
_TRIES = 10


def _plain_pair(pair: Any) -> tuple[float, float]:
    is_plain = type(pair) in (tuple, list) and set(map(type, pair)) <= {int, float}
    if not (is_plain and len(pair) == 2 and 0 < pair[0] <= pair[1] < 1e9):
        raise Unsupported(f"has the range {pair!r}")
    return pair[0], pair[1]


@lru_cache(maxsize=64)
def _logarithms(ratio: tuple[float, float], _dtype: torch.dtype) -> list[float]:
    return torch.log(torch.tensor(ratio)).tolist()


@lru_cache(maxsize=64)
def _numbers(_thread: int, dtype: torch.dtype) -> tuple[Any, ...]:
    """A float and an integer to draw into, each with a view that is quicker to read than `item`."""
    real, whole = array({torch.float32: "f", torch.float64: "d"}[dtype], [0]), array("q", [0])
    with torch.inference_mode(False):
        tensors = torch.frombuffer(real, dtype=dtype), torch.frombuffer(whole, dtype=torch.int64)
    return tensors[0], real, tensors[1], whole


def _crop(
    scope: Scope, size: Any, scale: Any, ratio: Any, log_ratio: list[float]
) -> tuple[int, int, int, int]:
    """Top, left, height and width. Nothing may raise after the first draw."""
    (height, width), (least, most), (narrowest, widest) = size, _plain_pair(scale), ratio
    low, high = log_ratio
    if (has_modes() and not scope.is_checking) or min(size) < 1 or not -30 < low <= high < 30:
        raise Unsupported("is being watched, or is empty")
    require_match(_drawn)
    real, real_value, whole, whole_value = _numbers(
        threading.get_ident(), torch.get_default_dtype()
    )
    for _ in range(_TRIES):
        real.uniform_(least, most)
        area = height * width * real_value[0]
        real.uniform_(low, high).exp_()
        shape = real_value[0]
        across, down = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
        if 0 < across <= width and 0 < down <= height:
            whole.random_(0, height - down + 1)
            top = whole_value[0]
            whole.random_(0, width - across + 1)
            return top, whole_value[0], down, across
    across = round(height * widest) if width / height > widest else width
    down = round(width / narrowest) if width / height < narrowest else height
    return (height - down) // 2, (width - across) // 2, down, across


def crop_v1(scope: Scope, _original: _Function, img: Any, scale: Any, ratio: Any) -> Any:
    ratio = _plain_pair(ratio)
    size = v1.functional.get_dimensions(img)[1:]
    return _crop(scope, size, scale, ratio, _logarithms(ratio, torch.get_default_dtype()))


def crop_v2(scope: Scope, _original: _Function, step: Any, flat_inputs: Any) -> Any:
    size, log_ratio = v2.query_size(flat_inputs), read_private(step, "_log_ratio").tolist()
    drawn = _crop(scope, size, step.scale, _plain_pair(step.ratio), log_ratio)
    return dict(zip(("top", "left", "height", "width"), drawn, strict=True))


def magnitudes(_scope: Scope, original: _Function, step: Any, *arguments: Any) -> Any:
    """v1's policies build the same dozen tensors for each image, and only read them."""
    if sys._getframe(2).f_globals is not vars(v1.autoaugment) or has_modes():
        raise Unsupported("has a caller that may change them")
    return _magnitudes(original, torch.get_default_dtype(), *arguments)


@lru_cache(maxsize=64, typed=True)
def _magnitudes(original: _Function, _dtype: torch.dtype, *arguments: Any) -> Any:
    # With no step to read, it can depend on its arguments alone.
    return original(None, *arguments)


class _OwnGenerator(TorchFunctionMode):
    """Keeps a trial from the user's generator, and fails it if it might draw in another way."""

    _DRAWS = ("uniform_", "randint", "random_")
    _OTHERS = ("__get__", "__getitem__", "empty", "exp", "exp_", "item", "log", "tensor", "tolist")

    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in self._DRAWS:
            return func(*args, **kwargs or {}, generator=self.generator)
        if func.__name__ not in self._OTHERS:
            raise Unsupported(f"calls {func.__name__}")
        return func(*args, **kwargs or {})


def _drawn() -> Iterator[torch.Tensor]:
    shapes = (375, 500), (9, 400), (400, 9), (64, 64)
    images = [torch.empty(0, *shape) for shape in shapes * 3]
    crops = [v2.RandomResizedCrop(8, scale) for scale in ((0.08, 1), (0.9, 1.0))]
    with _OwnGenerator() as mode:
        boxes: list[Any] = []
        for image, crop in itertools.product(images, crops):
            boxes += v1.RandomResizedCrop.get_params(image, crop.scale, crop.ratio)
            boxes += getattr(crop, v2_method("make_params"))([image]).values()
    yield from (torch.tensor(boxes), mode.generator.get_state())
