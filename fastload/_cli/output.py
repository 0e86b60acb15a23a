"""Printing that all commands share. Results go to stdout; progress and errors go to stderr."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TextIO

import typer

from fastload._errors import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def say(line: object = "", *, file: TextIO | None = None) -> None:
    """Print one line, unwrapped, whatever it holds and whatever the stream can encode."""
    stream = file or sys.stdout
    encoding = stream.encoding or "utf-8"
    text = printable(str(line))
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def print_json(result: Any) -> None:
    """Print the result of a command that was given --json."""
    print(json.dumps(result, indent=2, default=str))


@contextmanager
def reporting_errors(as_json: bool = False) -> Iterator[None]:
    """Turn bad input (OSError, ValueError) into one line on stderr and exit status 1."""
    try:
        yield
    except (OSError, ValueError) as error:
        say(f"Error: {error}", file=sys.stderr)
        if as_json:
            print_json({"error": str(error)})
        raise typer.Exit(1) from None
