"""Reads and writes a pack's report: the files that were skipped, left out or degraded."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from fastload._pack import format as fmt
from fastload._pack.direct_reader import fetch_checked
from fastload._pack.files import read_checked
from fastload._pack.locations import Location
from fastload._storage.store import Store

_WARNINGS = {
    "clipped": "16-bit or float images that clip to white or black, as in ImageFolder",
    "rotated": "Images with an EXIF rotation, left unapplied as in ImageFolder",
    "ignored": "Image files left out because ImageFolder ignores their extension",
}
_REMEDIES = {
    "clipped": "Scale them to 8 bits first.",
    "rotated": "--apply-exif turns them upright.",
    "ignored": "To include them, add .jpg or .png to their names.",
}


class Finding(NamedTuple):
    """A line of the report. `kind` is "skipped" (unreadable), "note" or a kind of warning."""

    kind: str
    path: str
    reason: str


def encode_report(findings: Iterable[Finding]) -> bytes:
    """The contents of report.jsonl."""
    return "".join(json.dumps(finding._asdict()) + "\n" for finding in findings).encode()


def read_report(pack: Location, manifest: fmt.Manifest, first: int = 0) -> list[Finding]:
    """The findings of a pack, from its `first` append on."""
    findings = []
    for number, check in list(enumerate([manifest.report, *manifest.appends]))[first:]:
        name = fmt.report_name(number)
        if isinstance(pack, Store):
            lines = fetch_checked(pack, name, check).tobytes().splitlines()
        else:
            lines = read_checked(pack, "", name, check).tobytes().splitlines()
        try:
            for found in map(json.loads, lines):
                findings.append(Finding(*(str(found[key]) for key in Finding._fields)))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise fmt.DamagedPackError(f"{pack / name} is damaged: {error!r}") from None
    return findings


def of_kind(kind: str, findings: list[Finding]) -> list[tuple[str, str]]:
    """The path and reason of each finding of a kind."""
    return [(finding.path, finding.reason) for finding in findings if finding.kind == kind]


def summarise_warnings(findings: list[Finding], exif_applied: bool) -> list[str]:
    """A line for each kind of warning: how many files, one of them, and what to do."""
    lines = []
    for kind, title in _WARNINGS.items():
        found = of_kind(kind, findings)
        if found and not (kind == "rotated" and exif_applied):
            lines.append(f"{title}: {len(found):,}, such as {found[0][0]}. {_REMEDIES[kind]}")
    return lines
