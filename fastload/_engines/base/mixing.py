"""Makes torchvision's MixUp and CutMix write each image once, inside a worker process.

As written, they pass over the whole batch up to four times and allocate it twice. The draws, the
labels and each value's arithmetic stay torchvision's.
"""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torchvision.transforms import v2

from fastload._patches.library_code import inspect_code
from fastload._torch_private.vision import v2_method

# Fills `output` from `images` and from `before`, which holds the image before each.
Blend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, dict[str, Any]], None]
# Gives that many bytes, in the batch's slot if it can, or None for too few to matter.
Allocate = Callable[[int], Any]

# Three pieces of this size fit in a core's own cache.
_PIECE_BYTES = 256 << 10
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_METHOD = v2_method("transform")


def _mix(output: Any, images: Any, before: Any, params: dict[str, Any]) -> None:
    lam, count = params["lam"], _PIECE_BYTES // images.element_size()
    scratch = torch.empty(count, dtype=images.dtype, device="cpu")
    pieces = (each.view(-1).split(count) for each in (output, images, before))
    for target, own, other in zip(*pieces, strict=True):
        weighted = torch.mul(own, lam, out=scratch if len(own) == count else None)
        torch.mul(other, 1.0 - lam, out=target).add_(weighted)


def _cut(output: Any, images: Any, before: Any, params: dict[str, Any]) -> None:
    left, top, right, bottom = params["box"]
    output.copy_(images)[..., top:bottom, left:right] = before[..., top:bottom, left:right]


def unpatched_mixers() -> list[tuple[Any, Blend]]:
    """The first call is slow, so make it before forking."""
    mixers = (v2.MixUp, _mix), (v2.CutMix, _cut)
    return [
        (kind, blend)
        for kind, blend in mixers
        if isinstance(kind, type) and inspect_code([(kind, _METHOD)]).replaced is None
    ]


@cache
def fuse_mixing(allocate: Allocate) -> None:
    """For good, so call it only in a worker."""
    for kind, blend in unpatched_mixers():
        if _agrees(kind, fused := _fused(kind, blend, allocate)):
            setattr(kind, _METHOD, fused)


def mixers_that_differ() -> list[str]:
    """Those that the installed release computes otherwise, and so are left as written."""
    fused = ((kind, _fused(kind, blend, lambda _: None)) for kind, blend in unpatched_mixers())
    return [kind.__name__ for kind, function in fused if not _agrees(kind, function)]


def _fused(kind: Any, blend: Blend, allocate: Allocate) -> Any:
    # `allocate` belongs to the thread that fetches.
    transform: Any = getattr(kind, _METHOD, None)
    thread = threading.get_ident()

    @wraps(transform)
    def fused(self: Any, inpt: Any, params: dict[str, Any]) -> Any:
        is_ours = type(self) is kind and threading.get_ident() == thread
        if not is_ours or not _is_plain_batch(inpt, params):
            return transform(self, inpt, params)
        if (memory := allocate(inpt.nbytes)) is None:
            output = torch.empty_like(inpt)
        else:
            output = torch.from_numpy(memory).view(inpt.dtype).view(inpt.shape)
        blend(output[:1], inpt[:1], inpt[-1:], params)
        blend(output[1:], inpt[1:], inpt[:-1], params)
        return output

    return fused


def _is_plain_batch(item: Any, params: dict[str, Any]) -> bool:
    return (
        type(item) is torch.Tensor
        and item is not params["labels"]
        and (item.ndim, item.layout) == (4, torch.strided)
        and item.is_cpu
        and item.dtype in _DTYPES
        and item.is_contiguous()
        and not item.requires_grad
        and item.numel() > 0
        and len(item) == params["batch_size"] > 1
    )


def _agrees(kind: Any, fused: Callable[..., Any]) -> bool:
    """Whether the installed release still does what `fused` does. It draws nothing."""
    images = torch.arange(360, dtype=torch.float32, device="cpu").sqrt().view(3, 3, 5, 8)
    params = {"labels": None, "batch_size": 3, "lam": 0.3, "box": (1, 2, 6, 4)}
    try:
        step = kind(num_classes=2)
        return torch.equal(fused(step, images, params), getattr(step, _METHOD)(images, params))
    except Exception:
        return False
