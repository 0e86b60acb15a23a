"""How every engine waits for a batch, within the loader's `timeout`."""

import time
from collections.abc import Callable
from typing import TypeVar

from fastload._errors import TimedOut

Outcome = TypeVar("Outcome")

# Python handles Ctrl-C only between polls.
_POLL_SECONDS = 0.05


def wait_for(poll: Callable[[float], Outcome | None], timeout: float) -> Outcome:
    """Call `poll` with a time limit until it gives something. A `timeout` of 0 is no limit."""
    began = time.monotonic()
    while (outcome := poll(min(_POLL_SECONDS, timeout or 1))) is None:
        if timeout and time.monotonic() - began > timeout:
            raise TimedOut(RuntimeError(f"DataLoader timed out after {timeout} seconds"))
    return outcome
