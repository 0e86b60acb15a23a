"""Controls where Ctrl-C takes effect, so that it never lands in the middle of our bookkeeping.

Python raises KeyboardInterrupt between any two steps of the main thread. Inside a `Postponement`
it is raised only in an `allowed` block, at the postponement's end, or when a second has passed.
"""

import _signal  # type: ignore[import-not-found]  # `signal` costs several times as much a call.
import _thread
import ctypes
import signal
import sys
import threading
import time
import weakref
from contextlib import suppress
from types import FrameType
from typing import Any, Protocol

_LONGEST_DELAY = 1.0
_sigaction, _action = ctypes.PyDLL(None).sigaction, ctypes.create_string_buffer(512)


class _Thread(threading.local):
    postponement: "Postponement | None" = None


_this_thread = _Thread()


class _HandlerError(BaseException):
    """Carries the error of a user's handler past the code that would take it for a bad sample."""


def _set_handler(handler: Any) -> None:
    """Set Python's handler, and keep any that a C library has put in front of it."""
    _sigaction(signal.SIGINT, None, _action)
    _signal.signal(_signal.SIGINT, handler)
    _sigaction(signal.SIGINT, _action, None)


class Postponement:
    """Stands in front of whichever Python handler SIGINT has, for the length of a `with` block."""

    # The latest exception to come from code that can simply be run again.
    retryable: BaseException | None = None
    is_allowed = False
    _handler: Any = None
    _pending_since: float | None = None

    def __enter__(self) -> "Postponement":
        handler = _signal.getsignal(_signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            _set_handler(self._on_signal)
        self._outer, _this_thread.postponement = _this_thread.postponement, self
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _this_thread.postponement, self.retryable = self._outer, None
        if _signal.getsignal(_signal.SIGINT) == self._on_signal:  # The user's code may set another.
            _set_handler(_without_idle_notifier(self._handler))
        if self._pending_since is not None:
            self._pending_since = None
            self._handler(signal.SIGINT, sys._getframe())
        if isinstance(error, _HandlerError):
            raise error.args[0] from None

    def handle(self, frame: FrameType | None) -> None:
        # Reset first: the raise may come just outside the block that would have reset it.
        was_allowed, self.is_allowed, self._pending_since = self.is_allowed, False, None
        try:
            try:
                self._handler(signal.SIGINT, frame)
            except Exception as error:
                raise _HandlerError(error) from None
        except BaseException as error:
            self.retryable = error if was_allowed else None
            raise
        self.is_allowed = was_allowed

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        since = self._pending_since
        if self.is_allowed or (since is not None and time.monotonic() - since >= _LONGEST_DELAY):
            self.handle(frame)
        elif since is None:
            self._pending_since = time.monotonic()
            # Not `threading`, whose locks the interrupted code may hold.
            _thread.start_new_thread(self._remind, (self._pending_since, _thread.get_ident()))

    def _remind(self, since: float, main_thread: int) -> None:
        time.sleep(_LONGEST_DELAY)
        if self._pending_since == since:
            signal.pthread_kill(main_thread, signal.SIGINT)


class _Allowed:
    """A block that Ctrl-C may cut short, because nothing is lost if it is run again."""

    def __enter__(self) -> None:
        if (postponement := _this_thread.postponement) is not None:
            postponement.is_allowed = True
            if postponement._pending_since is not None:
                postponement.handle(sys._getframe())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (postponement := _this_thread.postponement) is not None:
            postponement.is_allowed = False
            postponement.retryable = error


allowed = _Allowed()


def check() -> None:
    """Let a postponed Ctrl-C take effect now."""
    with allowed:
        pass


def mark_retryable(error: BaseException) -> None:
    """Say that an exception has lost nothing, though it did not come from an `allowed` block."""
    if (postponement := _this_thread.postponement) is not None:
        postponement.retryable = error


def is_retryable(error: BaseException) -> bool:
    postponement = _this_thread.postponement
    return postponement is not None and postponement.retryable is error


class Listener(Protocol):
    was_interrupted: bool


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


def listen(listener: Listener) -> None:
    """Tell `listener` of a Ctrl-C in the user's own code, if Python's default handler is in place.

    An iterator that is dropped as an exception unwinds cannot see that exception, and would take it
    for a `break`.
    """
    _listeners.add(listener)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # Only the main thread may, and only it is interrupted.
            _set_handler(_notify)


def stop_listening(listener: Listener) -> None:
    _listeners.discard(listener)
    handler = signal.getsignal(signal.SIGINT)
    if _without_idle_notifier(handler) is not handler:
        with suppress(ValueError):
            _set_handler(signal.default_int_handler)


def _without_idle_notifier(handler: Any) -> Any:
    return signal.default_int_handler if handler is _notify and not _listeners else handler


def _notify(number: int, frame: FrameType | None) -> None:
    for listener in list(_listeners):
        listener.was_interrupted = True
    signal.default_int_handler(number, frame)
