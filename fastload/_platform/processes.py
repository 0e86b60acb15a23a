"""Other processes on this machine."""

import socket
import sys
import uuid
from pathlib import Path


def machine_id() -> str:
    """Identifies the host and PID namespace, within which a process id can be looked up."""
    import psutil  # Here, since spawned workers import this module and never ask.

    if sys.platform == "win32":  # Its boot time wavers, and each container has a name of its own.
        return socket.gethostname()
    try:
        return f"{socket.gethostname()} {psutil.boot_time()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return uuid.uuid4().hex
