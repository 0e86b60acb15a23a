"""Finds the tensors in a batch, and measures the speed of copies to a GPU."""

import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_COPIES = 5


def tensors_in(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(part)


def copy_rate(size: int, device: torch.device, *, pinned: bool) -> float:
    """Bytes a second from the host to a GPU, in copies of `size` bytes."""
    source = torch.ones(size, dtype=torch.uint8)
    source = source.pin_memory() if pinned else source
    target = source.to(device)
    seconds = []
    for _ in range(_COPIES):
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return size / statistics.median(seconds)
