"""The state of deferred pixels on one thread, for the length of one fetch."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._lazy.call_sites import CallSites
from fastload._platform.forks import in_forked_children

# Gives that many bytes for a finished tensor, or None to leave it to torch.
Allocator = Callable[[int], NDArray[np.uint8] | None]


@dataclass
class History:
    """What one dataset's fetches have done so far."""

    sites: CallSites = field(default_factory=CallSites)
    # After how many steps the last image branched into several views, if it did.
    branch_depth: int | None = None
    bytes_read: int = 0
    decode_nanoseconds: int = 0
    # The CPU time of all the core's work, decoding included.
    core_seconds: float = 0.0


@dataclass
class Scope:
    history: History
    allocate: Allocator | None = None
    # In a batch that `stats()` samples; see `note_early`.
    on_early: Callable[[Any], None] | None = None
    # What must be made real before the fetch ends.
    images: list[weakref.ref[Any]] = field(default_factory=list)
    tensors: list[weakref.ref[Any]] = field(default_factory=list)
    # Collects the tensors made while a Compose runs a step of the library's own; else None.
    stock_tensors: list[weakref.ref[Any]] | None = None
    # While a step is being compared with the library, it is deferred without a verdict.
    is_checking: bool = False
    has_deferred: bool = False
    # The most that those images and tensors can be holding, in files and in computed pixels.
    held_bytes: int = 0


class _Thread(threading.local):
    # None on a thread that is not fetching. Every wrapper then passes straight through.
    scope: Scope | None = None


this_thread = _Thread()
# A child that is forked inside a fetch will never reach the end of that fetch.
in_forked_children(lambda: setattr(this_thread, "scope", None))


def note_early(cause: Any = "") -> None:
    """Deferred pixels are about to be made, for the named operation or a step of a Compose."""
    if (scope := this_thread.scope) is not None and scope.on_early is not None:
        scope.on_early(cause)


@contextmanager
def using(scope: Scope | None) -> Iterator[None]:
    outer, this_thread.scope = this_thread.scope, scope
    try:
        yield
    finally:
        this_thread.scope = outer
