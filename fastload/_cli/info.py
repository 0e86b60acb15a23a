"""`fastload info`: its arguments and its description of a pack."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import filesize

from fastload._cli.findings import describe_shrinking, findings_as_json, print_findings
from fastload._cli.output import JsonFlag, print_json, reporting_errors, say

if TYPE_CHECKING:
    from fastload._pack.info import PackInfo, SplitInfo

_SHOWN_CLASSES = 10


def info(
    pack: Annotated[
        str, typer.Argument(metavar="PACK", help="A pack's path or URL, or a split's.")
    ],
    preview: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write a contact sheet with labels, boxes and masks here."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe a pack: its splits, classes, fields, sizes, settings and skipped files.

    \b
    Example:
      fastload info out.lmdb --preview sheet.png
    """
    from fastload._pack.info import describe_pack
    from fastload._pack.preview import write_preview

    with reporting_errors(as_json):
        found = describe_pack(pack)
        if preview:
            write_preview(pack, preview.expanduser())
    if as_json:
        print_json(asdict(found) | findings_as_json(found.skipped, found.notes))
        return
    _print_info(found)
    if preview:
        say()
        say(f"Wrote {preview}.")


def _print_info(found: "PackInfo") -> None:
    from fastload._pack.format import REPORT
    from fastload._pack.locations import shown

    say(
        f"{found.path}: {found.samples:,} images of {len(found.classes):,} classes, "
        f"{filesize.decimal(found.bytes)}, format version {found.version}"
    )
    say("Settings: " + ", ".join(f"{name}={value}" for name, value in found.settings.items()))
    if found.classes:
        named = [f"{label} {name}" for label, name in enumerate(found.classes[:_SHOWN_CLASSES])]
        more = len(found.classes) - len(named)
        say(f"Classes: {', '.join(named)}" + (f" and {more:,} more (see --json)" if more else ""))
    for split in found.splits:
        say()
        _print_split(split, describe_shrinking(found.settings))
    print_findings(found.skipped, found.notes, found.warnings, shown(found.path, REPORT))


def _print_split(split: "SplitInfo", shrinking: str) -> None:
    say(
        f"{split.name or 'Images'}: {split.samples:,}"
        + f", from {split.source}" * bool(split.source)
    )
    say(f"  on disk     {filesize.decimal(split.bytes)}, shards: {split.shards:,}")
    if not split.samples:
        return
    kinds = ", ".join(f"{count:,} {name}" for name, count in split.codecs.items() if count)
    say(f"  stored as   {'original bytes' if split.originals else shrinking} ({kinds})")
    for title, (least, median, most) in (("width", split.width), ("height", split.height)):
        say(f"  {title:<12}{least:,} to {most:,}, median {median:,}")
    if split.appends:
        say(f"  appends     {split.appends:,}")
    for field in split.fields:
        say(f"  field       {field.name}: {field.kind}, {filesize.decimal(field.bytes)}")
    if split.labelled and (counts := split.class_counts):
        empty = f"; classes with none: {counts.count(0):,}" if 0 in counts else ""
        say(f"  per class   {min(counts):,} to {max(counts):,} images{empty}")
    else:
        say("  labels      none: each is -1")
