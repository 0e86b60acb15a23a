"""Exceptions and error wording that several layers share."""


class Unsupported(Exception):
    """Why a dataset or a transform must stay in Python. `explain()` shows the message."""


class StillDue(Exception):
    """`next()` has used up no batch, and may be called again. The user gets the error in `args`."""


class TimedOut(StillDue):
    """The loader's `timeout` has passed."""


class EpochFailed(Exception):
    """The engine can give no more batches in this epoch. The user gets the error in `args`."""


def naming(path: str, error: Exception) -> Exception:
    """Return an error of the same type whose message names `path`."""
    if path in str(error) or repr(path) in str(error):
        return error
    message = f"{path!r}: {error}"
    try:
        named = type(error)(message)
    except Exception:
        named = RuntimeError(f"{message} ({type(error).__name__})")
    named.__cause__ = error
    return named
