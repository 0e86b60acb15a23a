"""`fastload unpack`: its arguments and its summary."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize

from fastload._cli.output import JsonFlag, print_json, reporting_errors, say
from fastload._cli.progress import showing_progress


def unpack(
    pack: Annotated[
        str, typer.Argument(metavar="PACK", help="A pack's path or URL, or a split's.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a pack's images as files, and its labels and fields as JSON Lines.

    `fastload pack` reads the folder back, with the same samples, labels and fields.

    \b
    Example:
      fastload unpack out.lmdb files/
    """
    from fastload._pack.unpack import METADATA, unpack_pack

    with reporting_errors(as_json), showing_progress("Opening", "Unpacking") as progress:
        result = unpack_pack(pack, folder.expanduser(), progress)
    if as_json:
        print_json(asdict(result))
        return
    say(f"Unpacked {result.samples:,} images into {result.path}: {filesize.decimal(result.bytes)}.")
    say(f"{METADATA} lists each with its label and fields.")
    if result.renamed:
        say(f"Files renamed, since their stored names were unsafe or taken: {result.renamed:,}.")
