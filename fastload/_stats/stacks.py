"""Reads the stack of a running thread, in one step during which no other thread runs."""

import gc
import sys
from functools import partial
from itertools import accumulate, chain, compress, repeat, takewhile
from operator import attrgetter, is_not, methodcaller
from types import CodeType, FrameType
from typing import Any, NamedTuple


class Frame(NamedTuple):
    """What is needed of a frame, which itself would move on, and keep its variables alive."""

    module: str
    code: CodeType
    instruction: int
    line: int


# Innermost first.
Stack = tuple[Frame, ...]

_call = methodcaller("__call__")
_read = attrgetter("f_globals", "f_code", "f_lasti", "f_lineno", "f_back.__class__")


def stack_of(thread: int, base: FrameType) -> Stack:
    """The frames that `base` has called on that thread. Empty if it has returned.

    In Python 3.11, reading `f_back` may collect garbage, which lets the other thread return from
    the frame that is being read, and crashes the process. So the collector is paused. All of it is
    done by iterators written in C, so the GIL is never given up, and no thread sees the pause.
    """
    innermost = map(methodcaller("get", thread), map(_call, [sys._current_frames]))
    frames = accumulate(chain(innermost, repeat("f_back")), getattr)
    rows = map(_read, takewhile(partial(is_not, base), takewhile(bool, frames)))
    results: list[Any] = []
    pause, resume = (gc.isenabled, gc.disable), compress([gc.enable], results)
    results.extend(chain(map(_call, pause), rows, map(_call, resume)))
    found = [row for row in results[2:] if row is not None]
    if not found or found[-1][-1] is not FrameType:  # The outermost has no caller.
        return ()
    return tuple(
        Frame(str(names.get("__name__")), code, instruction, line or 0)
        for names, code, instruction, line, _ in found
    )
