"""Pixels that have not been computed: a source, and the ops that lead from it.

They never change, so any number of images and tensors may share them, and a write to one of those
cannot reach another.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._errors import Unsupported
from fastload._lazy.scope import History, note_early, this_thread
from fastload._recipe.op import Op
from fastload._recipe.recipe import Formula

Array = NDArray[np.uint8]
Size = tuple[int, int]

# Larger images are left to the library, which has limits and errors of its own for them.
_MOST_PIXELS, _LONGEST_SIDE = 1 << 26, 1 << 14


def require_size(size: Size) -> None:
    width, height = size
    if not (0 < width <= _LONGEST_SIDE >= height > 0 and width * height <= _MOST_PIXELS):
        raise Unsupported(f"has a size of {size}")


class Output(NamedTuple):
    """How levels become the bytes of a result; see csrc/pixels/output.h."""

    table: bytes
    channels: int
    interleaved: bool
    formula: Formula | None = None


@cache
def _as_levels(channels: int) -> Output:
    return Output(bytes(range(256)) * channels, channels, interleaved=True)


class Jpeg(NamedTuple):
    data: bytes
    # The library's own decoder, for damage that the core refuses and the library passes over.
    decode: Callable[[bytes], Array]


class Pixels:
    """One node of a tree whose root is a JPEG or an array. Grey fills all three channels."""

    __slots__ = ("_content", "_depth", "_was_used", "ops", "parent", "size")

    def __init__(
        self,
        size: Size,
        content: Jpeg | Array | None,
        parent: "Pixels | None" = None,
        ops: tuple[Op, ...] = (),
    ) -> None:
        require_size(size)
        self.size, self.parent, self.ops = size, parent, ops
        self._content, self._was_used = content, False
        self._depth: int = parent._depth + 1 if parent else 0

    def then(self, *ops: Op, size: Size | None = None) -> "Pixels":
        return Pixels(size or self.size, None, self, ops)

    def write(self, output: Output, address: int, size: int) -> None:
        """Compute the pixels into `size` bytes at `address`."""
        history = _history()
        self._keep_shared_work(history)
        self._run(output, address, size, history)

    def array(self, channels: int) -> Array:
        """Height x width x channels. It is kept for later steps, so it must not be written to."""
        if not isinstance(self._content, np.ndarray):
            note_early()
        history = _history()
        self._keep_shared_work(history)
        return self._keep(channels, history)

    def _keep(self, channels: int, history: History) -> Array:
        kept = self._content
        if not isinstance(kept, np.ndarray) or kept.shape[2] != channels:
            kept = np.empty((self.size[1], self.size[0], channels), np.uint8)
            self._run(_as_levels(channels), kept.ctypes.data, kept.nbytes, history)
            self._content = kept
            if (scope := this_thread.scope) is not None:
                scope.held_bytes += kept.nbytes
        return kept

    def _keep_shared_work(self, history: History) -> None:
        """Store the pixels from which several results branch, so that they share one decode.

        A first result cannot know that others will follow, so it goes by the previous image.
        """
        shared = None
        for node in self._path():
            if node._was_used:
                shared, history.branch_depth = node, node._depth
                break
            node._was_used = True
            if node._depth == history.branch_depth:
                shared = node
        else:
            history.branch_depth = None
        if shared is not None and not isinstance(shared._content, np.ndarray):
            shared._keep(3, history)

    def _path(self) -> list["Pixels"]:
        """This node and its ancestors, up to the nearest that has content."""
        path = [self]
        while path[-1]._content is None:
            assert path[-1].parent is not None
            path.append(path[-1].parent)
        return path

    def _run(self, output: Output, address: int, size: int, history: History) -> None:
        began, (*steps, start) = time.thread_time(), self._path()
        ops = [op for node in reversed(steps) for op in node.ops]
        program = _core.Program(ops, *output, False, _MOST_PIXELS)
        content = start._content
        assert content is not None
        if isinstance(content, Jpeg):
            try:
                history.decode_nanoseconds += program.run_into(content.data, address, size)
                history.core_seconds += time.thread_time() - began
                return
            except _core.Refusal:
                content = start._content = content.decode(content.data)
        program.run_into(content, address, size)
        history.core_seconds += time.thread_time() - began


def _history() -> History:
    scope = this_thread.scope
    return scope.history if scope else History()
