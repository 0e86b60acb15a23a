"""A batch's JPEGs and crops as a GPU decoder gets them, and what such a decoder must do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._memory.placement import Levels, Placement

# Laid out as `StagedImage` in csrc/staging.h. Pairs are x then y.
STAGED = np.dtype(
    [
        ("address", np.uint64),
        ("length", np.uint32),  # 0 for a sample that is left to the CPU.
        ("size", np.int32, 2),
        ("crop_corner", np.int32, 2),
        ("crop_size", np.int32, 2),
        ("resized", np.int32, 2),
        ("window_corner", np.int32, 2),  # Within `resized`.
        ("mirrored", np.int16),
        ("cubic", np.int16),
        ("chroma_block", np.int32, 2),  # The pixels that share a chroma sample; 0 by 0 for grey.
    ]
)

Staged = NDArray[np.void]


class DecodeError(RuntimeError):
    """The GPU failed a batch, which one bad image is enough for. The CPU then takes it."""


@dataclass(frozen=True)
class Target:
    """What a finished batch looks like."""

    size: tuple[int, int]
    dtype: torch.dtype
    # 2 x 3 x 1 x 1, on the CPU: value = level * gain + offset. None leaves the levels as they are.
    gain_and_offset: torch.Tensor | None
    placement: Placement


class Decoder(Protocol):
    """Decodes one batch at a time, on whichever thread has borrowed it."""

    def decode(self, staged: Staged, target: Target) -> None:
        """Decode the samples that have a length. There is at least one."""

    def assemble(self, staged: Staged, rest: torch.Tensor, target: Target) -> torch.Tensor | Levels:
        """The whole batch, complete on return.

        Samples with no length are taken from `rest`, which is samples x height x width x 3.
        """


class Lanes:
    """Decoders that outlast an epoch, because making one takes far longer than a batch."""

    def __init__(self, make_decoder: Callable[[], Decoder]) -> None:
        self._make_decoder = make_decoder
        self._idle: list[tuple[_core.Staging, Decoder]] = []

    @contextmanager
    def borrow(self) -> Iterator[tuple[_core.Staging, Decoder]]:
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = _core.Staging(), self._make_decoder()
        try:
            yield lane
        finally:
            self._idle.append(lane)


def runs_left_to_cpu(staged: Staged) -> list[slice]:
    """The stretches of consecutive samples that have no length."""
    edges = np.flatnonzero(np.diff(staged["length"] == 0, prepend=False, append=False)).tolist()
    return [slice(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True)]


def wait_for(stream: torch.cuda.Stream) -> None:
    """Sleep until the stream's work so far is done. `stream.synchronize()` would spin a core."""
    stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
