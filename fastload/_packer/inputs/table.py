"""A label file as rows of cells, and as the rows that it gives for images."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastload._packer.inputs.headings import heading
from fastload._packer.inputs.listing import Value

TRIAL_ROWS = 200
MAX_COLUMNS = 32_768
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")  # 1.000 may be a thousand.
# ImageNet's annotations follow the class with a box, and repeat both for each object.
WITH_BOXES = re.compile(r"(n\d{8})(\s+\d+){4}(\s+\1(\s+\d+){4})*")
FILE_NAME = re.compile(r"\.(?:[a-z]{3,4}|jp2)$|\.\w+#\d+$", re.IGNORECASE)
ABSENT = object()  # The cell of a JSON row that lacks a key.

Find = Callable[[str], list[tuple[str, str]]]  # The (split, file) pairs that a name may mean.
Line = tuple[int, list[Any]]  # A line's number, and its cells.


@dataclass
class Table:
    """`header` is empty if there is none. Cells are strings, unless the file `is_typed`."""

    header: list[str]
    lines: list[Line]
    is_typed: bool = False

    def name_of(self, column: int) -> str:
        """A column as a flag would take it."""
        return (self.header[column] if column < len(self.header) else "") or str(column + 1)

    def texts(self, column: int) -> list[str]:
        """A column's cells."""
        return [text_of(cells[column]) if column < len(cells) else "" for _, cells in self.lines]

    @property
    def width(self) -> int:
        """The most cells in a line."""
        return max((len(cells) for _, cells in self.lines), default=0)

    def head(self, column: int) -> str | None:
        """A column's heading, as `heading` spells it."""
        return heading(self.header[column]) if column < len(self.header) else None

    def column(self, flag: str, given: str) -> int:
        """The column that a flag names, by its heading or its number from 1."""
        if given in self.header:
            return self.header.index(given)
        alike = [at for at, head in enumerate(self.header) if heading(head) == heading(given) != ""]
        if len(alike) == 1:
            return alike[0]
        if given.isdecimal() and 1 <= int(given) <= self.width:
            return int(given) - 1
        raise self.doubt(
            f"it has no column {given!r}", f"{flag} takes a heading, or a number from 1"
        )

    def doubt(self, question: str, answer: str) -> ValueError:
        """The error that asks how to read it, and shows its first rows."""
        rows = [self.header] * bool(self.header) + [cells for _, cells in self.lines[:3]]
        shown = (", ".join(repr(text_of(cell)[:40])[1:-1] for cell in row[:12]) for row in rows)
        return ValueError(f"{question}. It begins: {' / '.join(shown)}. {answer}.")


@dataclass(slots=True)
class Row:
    """What a label file says of one image. `label` is None if the file has no labels at all."""

    line: int
    name: str
    label: str | None = None
    tags: tuple[str, ...] | None = None  # In place of `label`, if an image may have several.
    split: str = ""
    fields: dict[str, Value] | None = None


@dataclass
class LabelFile:
    """A file's rows, and a phrase that tells how they were read."""

    rows: list[Row]
    reading: str
    notes: list[str] = field(default_factory=list)
    classes: list[str] | None = None  # If the file itself lists them, in their order.
    tags: list[str] = field(default_factory=list)  # Those that it offers, used or not.
    ids: dict[str, str] = field(default_factory=dict)  # The name in each of its numbered rows.
    is_annotation: bool = False  # Then the images' folders are not their classes.


def text_of(cell: Any) -> str:
    """A cell as a name or a label. Spreadsheets and pandas turn 1 into 1.0."""
    text = "" if cell is None or cell is ABSENT else str(cell).strip()
    return found[1] if text[-1:] == "0" and (found := _WHOLE_NUMBER.fullmatch(text)) else text
