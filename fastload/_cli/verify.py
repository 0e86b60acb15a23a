"""`fastload verify`: its arguments and its list of damage."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich import filesize

from fastload._cli.output import JsonFlag, print_json, reporting_errors, say
from fastload._cli.progress import showing_progress

_SHOWN = 20


def verify(
    pack: Annotated[
        str, typer.Argument(metavar="PACK", help="A pack's path or URL, or a split's.")
    ],
    threads: Annotated[
        int, typer.Option(min=1, help="Shards to read at once. Use 1 on a spinning disk.")
    ] = 4,
    as_json: JsonFlag = False,
) -> None:
    """Check every record of a pack, and exit with 1 if any is damaged.

    \b
    Example:
      fastload verify out.lmdb
    """
    from fastload._pack.locations import shown
    from fastload._pack.verify import verify_pack

    with reporting_errors(as_json), showing_progress("Opening", "Checking") as progress:
        result = verify_pack(pack, threads, progress)
    faults = len(result.damage)
    if as_json:
        print_json({"ok": not faults} | asdict(result))
    elif faults:
        say(f"{shown(pack)} is damaged. Faults: {faults:,}.")
        for fault in result.damage[:_SHOWN]:
            say(f"  {fault}")
        if faults > _SHOWN:
            say(f"  and {faults - _SHOWN:,} more, which --json lists")
        say("Restore those files from a copy, or pack again with --overwrite.")
    else:
        size = filesize.decimal(result.bytes)
        say(
            f"{shown(pack)} is sound: {result.records:,} records, {result.shards:,} shards, {size}."
        )
    if faults:
        raise typer.Exit(1)
