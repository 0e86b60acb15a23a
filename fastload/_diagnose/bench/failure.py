"""Puts an error from the user's code in one line, with the place in their code that raised it."""

import re
import sysconfig
import traceback
from pathlib import Path

_FRAME = re.compile(r'^  File "(.*)", line (\d+).*\n(?:    .*\n)*', re.MULTILINE)
_LIBRARIES = [Path(__file__).parents[2], Path(sysconfig.get_path("stdlib"))]


def describe_error(error: BaseException) -> str:
    """It reads the traceback as text, since that is how a worker's arrives: in the message."""
    text = "".join(traceback.format_exception(error))
    frames = list(_FRAME.finditer(text))
    message = " ".join(text[frames[-1].end() if frames else 0 :].split())
    places = [f" ({Path(each[1]).name}, line {each[2]})" for each in frames if _is_users(each[1])]
    return message + "".join(places[-1:])


def _is_users(file: str) -> bool:
    path = Path(file)
    if file.startswith("<") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(map(path.is_relative_to, _LIBRARIES))
