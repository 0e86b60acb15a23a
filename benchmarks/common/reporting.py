"""Prints a benchmark's results, and writes them to the file that `--json` names."""

import json
from pathlib import Path
from typing import Annotated

import typer

ResultsFile = Annotated[Path | None, typer.Option("--json", help="Write the results here.")]


def save(report: object, file: Path | None) -> None:
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(report, indent=2) + "\n")


def print_and_save(report: object, file: Path | None) -> None:
    print(json.dumps(report, indent=2))
    save(report, file)
