"""Keeps daemon threads out of torch while the interpreter shuts down.

Python ends a daemon thread wherever it next asks for the GIL. Inside one of torch's calls that
aborts the process; inside a sleep it is harmless.
"""

import atexit
import threading
import time

from fastload._platform.forks import in_forked_children

# Long enough for the other exit handlers, and not for ever, since one of them may join the thread.
_HOLD_SECONDS = 3.0
_BATCH_SECONDS = 2.0
_STEP_SECONDS = 0.05
_MAIN_THREAD = threading.main_thread().ident

_closed = False
# The daemon threads that iterate a loader, and whether each is inside next() now.
_users: dict[threading.Thread, bool] = {}
_held: set[threading.Thread] = set()


def pass_through(*, entering: bool) -> None:
    """Called on each side of a next()."""
    if threading.get_ident() == _MAIN_THREAD:  # The usual case, and quicker to tell.
        return
    thread = threading.current_thread()
    if not thread.daemon or thread in _held:
        return
    if _closed:
        _held.add(thread)
        _users.pop(thread, None)
        time.sleep(_HOLD_SECONDS)
        return
    if thread not in _users:
        for ended in [each for each in _users.copy() if not each.is_alive()]:
            _users.pop(ended, None)
    _users[thread] = entering


@atexit.register
def _close() -> None:
    global _closed
    _closed = True
    began = time.monotonic()
    while busy := [inside for thread, inside in _users.copy().items() if thread.is_alive()]:
        if time.monotonic() - began > (_BATCH_SECONDS if any(busy) else _STEP_SECONDS):
            return
        time.sleep(0.005)


in_forked_children(_users.clear)
