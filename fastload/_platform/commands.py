"""Hands this process's place to another program."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn


def become(arguments: list[str], environment: Mapping[str, str]) -> NoReturn:
    """The program gets the terminal and its signals, and its exit status is ours."""
    if sys.platform != "win32":
        # Python ignores these, and the program would inherit that.
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.execve(arguments[0], arguments, environment)
    # Windows has no true exec. It sends Ctrl-C to both processes, and the program's must decide.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(arguments, env=environment))
