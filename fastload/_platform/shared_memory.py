"""Memory that a process shares with its workers: the numbered regions of an `Arena`.

A region grows as a worker writes to it, and goes with the last process that has it, however that
ends. `memfd.py` has Linux's arena and `sections.py` Windows's, with the same methods.
"""

import sys

from fastload._platform.memfd import make_private
from fastload._platform.spans import HUGE_PAGE, Bytes, Span, round_up

if sys.platform == "win32":
    from fastload._platform.sections import Arena, Mapping
else:
    from fastload._platform.memfd import Arena, Mapping

__all__ = ["HUGE_PAGE", "Arena", "Bytes", "Mapping", "Span", "make_private", "round_up"]

# Windows cannot swap private pages for shared ones in one step, as `make_private` does.
CAN_MAKE_PRIVATE = sys.platform != "win32"


def new_arena() -> Arena | None:
    """None where the system cannot make one; see `why_no_arena`."""
    try:
        return Arena.create()
    except OSError:
        return None


def why_no_arena() -> str | None:
    try:
        Arena.create()
    except OSError as error:
        return str(error)
    return None
