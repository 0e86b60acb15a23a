"""Tells iterators of a Ctrl-C that arrives while the user's own code is running.

An iterator that is dropped as an exception unwinds cannot see that exception, and would take it for
a `break`. So while workers live, Python's default handler is wrapped. Any other is left alone.
"""

import signal
import weakref
from contextlib import suppress
from types import FrameType
from typing import Protocol


class Listener(Protocol):
    was_interrupted: bool


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


def listen(listener: Listener) -> None:
    _listeners.add(listener)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # Only the main thread may, and only it is interrupted.
            signal.signal(signal.SIGINT, _interrupt)


def stop_listening(listener: Listener) -> None:
    _listeners.discard(listener)
    if not _listeners and signal.getsignal(signal.SIGINT) is _interrupt:
        with suppress(ValueError):
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _interrupt(number: int, frame: FrameType | None) -> None:
    for listener in list(_listeners):
        listener.was_interrupted = True
    signal.default_int_handler(number, frame)
