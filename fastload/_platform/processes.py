"""Processes on this machine: telling them apart, talking to them, and ending them tidily."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType


def machine_id() -> str:
    """Identifies the host and PID namespace, within which a process id can be looked up."""
    import psutil  # Here, since spawned workers import this module and never ask.

    if sys.platform == "win32":  # Its boot time wavers, and each container has a name of its own.
        return socket.gethostname()
    try:
        return f"{socket.gethostname()} {psutil.boot_time()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return os.urandom(16).hex()


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The reading and the writing end of a connection that can be passed to a child."""
    reading, writing = socket.socketpair()
    with suppress(OSError):
        writing.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    if sys.platform == "win32":  # It is TCP there, which would hold a short message back.
        writing.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return reading, writing


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """By default `kill`, a hang-up and Ctrl-Break end Python without running any clean-up."""
    owner = os.getpid()

    def leave(number: int, _frame: FrameType | None) -> None:
        if os.getpid() != owner:  # A forked worker must not clean up for its parent.
            os._exit(128 + number)
        if sys.platform != "win32":
            # Workers may have got the signal too, and torch's handler would raise during clean-up.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        raise SystemExit(128 + number)

    if sys.platform == "win32":
        numbers = signal.SIGTERM, signal.SIGBREAK
    else:
        numbers = signal.SIGTERM, signal.SIGHUP
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, leave)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
