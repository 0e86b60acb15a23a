"""Controls where Ctrl-C takes effect, so that it never lands in the middle of our bookkeeping.

Python raises KeyboardInterrupt between any two steps of the main thread. Inside a `Postponement`
it is raised only in an `allowed` block, at the postponement's end, or when a second has passed.

Changing a handler costs more than a tiny batch does. So while there is a `Listener`, ours stays in
the place of Python's default one. A handler of the user's is wrapped for one block at a time.
"""

import _signal  # type: ignore[import-not-found]  # `signal` costs several times as much a call.
import _thread
import ctypes
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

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
    # Whether signals reach it through `_standing_handler`.
    _is_standing = False

    def __enter__(self) -> "Postponement":
        handler, outer = _signal.getsignal(_signal.SIGINT), _this_thread.postponement
        if handler is _standing_handler:
            self._handler, self._is_standing = _receiver(outer), True
        elif callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            _set_handler(self._on_signal)
        self._outer, _this_thread.postponement = outer, self
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _this_thread.postponement, self.retryable = self._outer, None
        # The user's code may have set another.
        if not self._is_standing and _signal.getsignal(_signal.SIGINT) == self._on_signal:
            _set_handler(self._handler)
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


class Listener:
    """Learns of a Ctrl-C, even in the user's own code, if Python's default handler was in place.

    An iterator that is dropped as an exception unwinds cannot see that exception, and would take it
    for a `break`.
    """

    was_interrupted = False

    def __init__(self) -> None:
        _listeners.add(self)
        _replace_handler(signal.default_int_handler, _standing_handler)

    def close(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():
            _listeners.discard(self)
            if not _listeners:
                _replace_handler(_standing_handler, signal.default_int_handler)

    __del__ = close


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


def _replace_handler(old: Any, new: Any) -> None:
    # Only the main thread may, and only it is interrupted.
    if _signal.getsignal(_signal.SIGINT) is old:
        with suppress(ValueError):
            _set_handler(new)


def _standing_handler(number: int, frame: FrameType | None) -> None:
    _receiver(_this_thread.postponement)(number, frame)


def _receiver(postponement: Postponement | None) -> Callable[[int, FrameType | None], None]:
    return postponement._on_signal if postponement and postponement._is_standing else _interrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    for listener in list(_listeners):
        listener.was_interrupted = True
    signal.default_int_handler(number, frame)
