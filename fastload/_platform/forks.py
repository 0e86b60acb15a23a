"""Tracks the children that were forked while a batch was held: they hold it too.

Shared memory is not copied on write, so such a batch's slot must rest until they have gone.
"""

import os
import sys
import threading
from collections.abc import Callable


class Fork:
    """A pipe whose other end only the child, and its own children, have open."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._close, self._read = os.close, os.read
        os.set_blocking(descriptor, False)

    def __del__(self) -> None:
        self._close(self._descriptor)

    def lives(self) -> bool:
        try:
            return bool(self._read(self._descriptor, 1))
        except BlockingIOError:
            return True


# For each held batch, by any unique key, the list in which to note forks.
watched: dict[int, list[Fork]] = {}
_forking = threading.local()


def _before_fork() -> None:
    _forking.child_end = None
    if lists := list(watched.values()):
        own_end, _forking.child_end = os.pipe()
        fork = Fork(own_end)
        for forks in lists:
            forks[:] = [*filter(Fork.lives, forks), fork]


def _after_fork() -> None:
    if _forking.child_end is not None:
        os.close(_forking.child_end)


def in_forked_children(action: Callable[[], object]) -> None:
    """Run `action` in each child that is forked from now on."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=watched.clear
    )
