"""Tells a fault of the machine, such as too many open files, from a damaged file.

A damaged file may be skipped. Skipping a file for a fault of the machine would lose a good one.
"""

import errno

from fastload._platform.files import error_number
from fastload._storage.errors import StorageError

_REMEDIES = {
    errno.EMFILE: "Raise `ulimit -n` or use fewer threads",
    errno.ENFILE: "Close other programs' files",
    errno.ENOMEM: "Free some memory or use fewer threads",
    errno.ENOBUFS: "Free some memory or use fewer threads",
    errno.EAGAIN: "Wait until the machine is less busy",
    **dict.fromkeys(
        (errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH),
        "Check the network file system",
    ),
}
# Pillow's decoders and libjpeg give no errno: their messages start with one of these.
_NO_MEMORY = ("out of memory", "Insufficient memory")


def raise_if_machine_fault(error: Exception, path: str) -> None:
    """Raise an OSError that names `path` and the remedy, unless `error` may be the file's fault."""
    if isinstance(error, StorageError):  # It names its URL and its remedy already.
        raise error
    number, cause = error_number(error), getattr(error, "strerror", None)
    if isinstance(error, MemoryError) or str(error).startswith(_NO_MEMORY):
        number, cause = errno.ENOMEM, "Out of memory"
    if number in _REMEDIES:
        advice = f"{_REMEDIES[number]}, and run the same command again."
        raise OSError(number, f"{cause} while reading {path}. {advice}") from error
