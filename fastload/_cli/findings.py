"""Prints a pack's settings, skipped files and warnings, for `pack` and `info`."""

from collections import defaultdict
from itertools import count
from typing import Any

from fastload._cli.output import say

_SHOWN = 10

Pairs = list[tuple[str, str]]


def describe_shrinking(settings: dict[str, Any]) -> str:
    """What was done to the images of a split that did not keep its originals."""
    size, subsampling = settings.get("size"), ":".join(str(settings.get("subsampling")))
    jpeg = f"JPEG quality {settings.get('quality')}, {subsampling}"
    scale = f"short side at most {size}" if size else "full size"
    return f"{scale}, {'raw pixels' if settings.get('raw') else jpeg}"


def findings_as_json(skipped: Pairs, notes: Pairs) -> dict[str, list[dict[str, str]]]:
    """The report's part of a command's JSON."""
    return {
        name: [{"path": path, "reason": reason} for path, reason in pairs]
        for name, pairs in (("skipped", skipped), ("notes", notes))
    }


def print_findings(skipped: Pairs, notes: Pairs, warnings: list[str], report: str) -> None:
    """The first few skipped files and notes, and every warning."""
    _print_some(f"Skipped as unreadable ({len(skipped):,}):", skipped, report)
    _print_some(f"Notes ({len(notes):,}):", notes, report)
    if warnings:
        say()
        say(f"Warnings (each file is named in {report}):")
        for warning in warnings:
            say(f"  {warning}")


def _print_some(title: str, findings: Pairs, report: str) -> None:
    if not findings:
        return
    say()
    say(title)
    # The first of each reason comes first, so that a thousand alike cannot hide one that differs.
    ranks: dict[str, count[int]] = defaultdict(count)
    varied = sorted(findings, key=lambda finding: next(ranks[finding[1]]))
    for path, reason in sorted(varied[:_SHOWN]):
        say(f"  {path}: {reason}")
    if len(findings) > _SHOWN:
        say(f"  and {len(findings) - _SHOWN:,} more, all in {report}")
