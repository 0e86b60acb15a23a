"""Controls where Ctrl-C takes effect, so that it never lands in the middle of our bookkeeping.

Python raises KeyboardInterrupt between any two steps of the main thread. Inside a `Postponement`
the handler still runs at once, but what it raises is held until an `allowed` block, the
postponement's end, or a second later.

Each postponement wraps the handler anew, which takes system calls. While there is a `Listener`,
one wrapper stays in the place of Python's default handler instead.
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
# The delay is counted in this many steps, each of which the main thread must see. So one long call
# that ignores signals, such as a wait for the GPU, does not use it up.
_STEPS = 4
# Wrapping the handler takes about 1% of a batch this short. The rate is judged this often.
_QUICK_SECONDS, _WINDOW = 1e-3, 32
if sys.platform != "win32":
    _sigaction, _action = ctypes.PyDLL(None).sigaction, ctypes.create_string_buffer(512)


class _Thread(threading.local):
    postponement: "Postponement | None" = None


_this_thread = _Thread()


class _HandlerError(BaseException):
    """Carries the error of a user's handler past the code that would take it for a bad sample."""


def _set_handler(handler: Any) -> None:
    """Set Python's handler, and keep any that a C library has put in front of it."""
    if sys.platform == "win32":  # Its console keeps those in a list of its own.
        _signal.signal(_signal.SIGINT, handler)
    else:
        _sigaction(signal.SIGINT, None, _action)
        _signal.signal(_signal.SIGINT, handler)
        _sigaction(signal.SIGINT, _action, None)


class Postponement:
    """Stands in front of whichever Python handler SIGINT has, for the length of a `with` block."""

    # The latest exception to come from code that can simply be run again.
    retryable: BaseException | None = None
    is_allowed = False
    _handler: Any = None
    _pending: BaseException | None = None
    _is_reminded = _has_ended = False
    _steps_seen = 0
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
        if self._is_standing:
            _stand_down()
        elif _signal.getsignal(_signal.SIGINT) == self._on_signal:  # The user may have set another.
            _set_handler(self._handler)
        self._has_ended = True
        if self._outer is None and isinstance(self._pending, _HandlerError):
            self._pending = self._pending.args[0]
        if self._pending is not None:
            self.raise_pending()
        if self._outer is None and isinstance(error, _HandlerError):
            raise error.args[0] from None

    def raise_pending(self) -> None:
        if self._pending is not None:
            # Reset first: the raise may come just outside the block that would have reset it.
            self.retryable, self.is_allowed = self._pending if self.is_allowed else None, False
            try:
                raise self._pending
            finally:
                self._pending, self._is_reminded, self._steps_seen = None, False, 0

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        try:
            if not self._is_reminded:
                self._handler(number, frame)
            else:
                self._is_reminded = False
                self._steps_seen += 1
                self._remind_later()
        except BaseException as error:
            if self._has_ended:  # A handler that was set within the block still calls this one.
                raise
            if self._pending is None:
                self._pending = _HandlerError(error) if isinstance(error, Exception) else error
                self._remind_later()
        if self.is_allowed or self._steps_seen >= _STEPS:
            self.raise_pending()

    def _remind_later(self) -> None:
        if not self.is_allowed and self._steps_seen < _STEPS:
            # Not `threading`, whose locks the interrupted code may hold.
            _thread.start_new_thread(self._remind, (_thread.get_ident(),))

    def _remind(self, main_thread: int) -> None:
        time.sleep(_LONGEST_DELAY / _STEPS)
        if self._pending is not None:
            self._is_reminded = True
            if sys.platform == "win32":  # There, a signal on any thread wakes the main one.
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(main_thread, signal.SIGINT)


class _Allowed:
    """A block that Ctrl-C may cut short, because nothing is lost if it is run again."""

    def __enter__(self) -> None:
        if (postponement := _this_thread.postponement) is not None:
            postponement.is_allowed = True
            if postponement._pending is not None:
                postponement.raise_pending()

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
            _stand_down()

    __del__ = close


class Postponements:
    """Makes an iterator's postponements, and keeps a `Listener` while they come very quickly.

    Not always, since libraries such as asyncio set their handler only over Python's default one.
    """

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._count, self._since = 0, time.monotonic()

    def another(self) -> Postponement:
        self._count += 1
        if self._count % _WINDOW == 0:
            since, self._since = self._since, time.monotonic()
            is_quick = self._since - since < _WINDOW * _QUICK_SECONDS
            self._listener = (self._listener or Listener()) if is_quick else None
        return Postponement()

    def close(self) -> None:
        self._listener = None


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


def _replace_handler(old: Any, new: Any) -> None:
    # Only the main thread may, and only it is interrupted.
    if _signal.getsignal(_signal.SIGINT) is old:
        with suppress(ValueError):
            _set_handler(new)


def _stand_down() -> None:
    """Put the default handler back, unless a listener or a postponement still relies on ours."""
    postponement = _this_thread.postponement
    if not _listeners and not (postponement and postponement._is_standing):
        _replace_handler(_standing_handler, signal.default_int_handler)


def _standing_handler(number: int, frame: FrameType | None) -> None:
    _receiver(_this_thread.postponement)(number, frame)


def _receiver(postponement: Postponement | None) -> Callable[[int, FrameType | None], None]:
    return postponement._on_signal if postponement and postponement._is_standing else _interrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    for listener in list(_listeners):
        listener.was_interrupted = True
    signal.default_int_handler(number, frame)
