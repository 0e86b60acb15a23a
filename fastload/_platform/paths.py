r"""How paths are spelled: separators, length, the bytes of names, and the names that are allowed.

Packs and the packer write every path with `/`, which Windows accepts too. Windows limits a path to
260 characters unless it begins with `\\?\`, and such a path must be absolute and use `\` alone.
"""

import ntpath
import os
import re
import sys
from pathlib import Path
from typing import TypeVar

AnyPath = str | bytes | os.PathLike[str]
_Path = TypeVar("_Path", str, Path)

_IS_WINDOWS = sys.platform == "win32"
_LONG, _LONG_SHARE = "\\\\?\\", "\\\\?\\UNC\\"
_LONGEST_FOLDER = 247  # Windows leaves room in it for a name of 12 characters.
_ROOM_FOR_MEMBERS = 120  # More than any path within a pack.

# What Windows forbids in a name, strips from its end, or takes for a device.
FORBIDDEN_ON_WINDOWS = re.compile(
    r'[\x00-\x1f\\:*?"<>|]|[. ]$'
    r"|(?i:^(?=(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)))"
)


def with_slashes(path: str) -> str:
    """A path of this system, with `/` between its parts."""
    if not _IS_WINDOWS:
        return path
    return path.replace(_LONG_SHARE, "//").removeprefix(_LONG).replace("\\", "/")


def with_own_separator(path: str) -> str:
    """Undo `with_slashes`. A name from another system that holds a backslash is left alone."""
    return path.replace("/", "\\") if _IS_WINDOWS and "\\" not in path else path


def last_parts(path: bytes, count: int) -> list[bytes]:
    """The last names in a path, whichever separators it has."""
    return (path.replace(b"\\", b"/") if _IS_WINDOWS else path).split(b"/")[-count:]


def long_form(path: _Path, room: int = 0) -> _Path:
    """The path, in a form that the system accepts even with `room` more characters."""
    if not _IS_WINDOWS or (text := os.fspath(path)).startswith(_LONG):
        return path
    whole = ntpath.abspath(text)
    if len(whole.encode("utf-16-le", "surrogatepass")) // 2 + room <= _LONGEST_FOLDER:
        return path
    return type(path)(_LONG_SHARE + whole[2:] if whole.startswith("\\\\") else _LONG + whole)


def pack_path(path: Path) -> Path:
    """A pack's folder, in a form to which the name of any of its files can be added."""
    return long_form(path, _ROOM_FOR_MEMBERS)


def is_inside(path: AnyPath, folder: AnyPath) -> bool:
    """Whether a path is the folder or lies under it. Both must be resolved."""
    inner, outer = (Path(with_slashes(os.fsdecode(each))) for each in (path, folder))
    return inner.is_relative_to(outer)


def leads_out(name: str) -> bool:
    """Whether a name that is joined to a folder could name a file outside it."""
    name = with_slashes(name)
    return name.startswith("/") or ".." in name.split("/") or (_IS_WINDOWS and ":" in name)


def is_allowed_name(name: str) -> bool:
    """Whether this system lets a file or folder have this name."""
    return not (_IS_WINDOWS and FORBIDDEN_ON_WINDOWS.search(name))


def decode_name(data: bytes) -> str:
    """A name from a pack or an archive. Unlike `os.fsdecode` on Windows, it takes any bytes."""
    return data.decode("utf-8", "surrogateescape") if _IS_WINDOWS else os.fsdecode(data)


def encode_name(name: str) -> bytes:
    """Undo `decode_name`."""
    try:
        return name.encode("utf-8", "surrogateescape") if _IS_WINDOWS else os.fsencode(name)
    except UnicodeEncodeError:  # Windows allows half of a surrogate pair in a name.
        return os.fsencode(name)
