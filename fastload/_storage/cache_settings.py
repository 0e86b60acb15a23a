"""Where the cache lies, and how large it may grow."""

import os
import re
import shutil
from numbers import Real
from pathlib import Path

LEAST_BYTES = 256 << 10
_MOST_DEFAULT_BYTES = 64 << 30
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def cache_folder(given: str | os.PathLike[str] | None) -> Path:
    """The absolute path of `cache_dir`, or of its default."""
    if given is None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        given = os.environ.get("FASTLOAD_CACHE_DIR") or Path(home, "fastload", "packs")
    if "://" in os.fspath(given):
        raise ValueError("cache_dir must be a folder on a local disk, not a URL.")
    return Path(given).expanduser().resolve()


def cache_bytes(given: object) -> int | None:
    """`cache_size` in bytes, or None if neither it nor its variable is set."""
    if given is None and not (given := os.environ.get("FASTLOAD_CACHE_SIZE")):
        return None
    size = given
    if isinstance(given, str) and (found := _SIZE.fullmatch(given)):
        power = " kmgt".index((found[2] or " ").lower())
        size = float(found[1]) * (1024 if found[3] else 1000) ** power
    if not isinstance(size, Real) or not float(size) < 2**60:
        raise ValueError(f"cache_size takes bytes, or a size such as '20GB', not {given!r}.")
    if size < LEAST_BYTES:
        raise ValueError(
            f"cache_size={given!r} is too small. It is in bytes, and must be at least "
            f"{LEAST_BYTES}. Pass a size such as '20GB'."
        )
    return int(float(size))


def default_bytes(folder: Path) -> int:
    """Half of the disk's free space, within limits."""
    return max(LEAST_BYTES, min(shutil.disk_usage(folder).free // 2, _MOST_DEFAULT_BYTES))
