"""The result of one check: a line of `fastload doctor`'s report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckResult:
    """It is a problem if it has a `fix`. A `note` says what the figures mean."""

    topic: str
    found: str
    note: str | None = None
    fix: str | None = None


def amount(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 2**10:,.0f} KiB"
