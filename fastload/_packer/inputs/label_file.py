"""Read a list or CSV of file names and labels, in whatever form it was saved.

The separator, the column of names and any header are found by trial: the right reading is the one
that names the most files that exist.
"""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_SEPARATORS = (",", ";", "\t", "|", " ")
_TRIAL_ROWS = 200
_LABEL_HEADS = {"label", "labels", "class", "classes", "category", "target", "predictionstring"}
# ImageNet's annotations follow the class with a box, and repeat both for each object.
_WITH_BOXES = re.compile(r"(n\d{8})(\s+\d+){4}(\s+\1(\s+\d+){4})*")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")  # 1.000 may be a thousand.
_OTHER_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*(e[-+]\d+)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"nan|n/a|null|-?inf|#[A-Z/0]{3,}[!?]?|(?-i:NA)", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.[a-z]{3,4}$", re.IGNORECASE)

Exists = Callable[[str], bool]
Cells = tuple[int, list[str]]  # With the line's number.


class Row(NamedTuple):
    """One file's label."""

    line: int
    name: str
    label: str


def read_rows(path: str, exists: Exists) -> list[Row]:
    """The rows of a label file. `exists` says whether a name means one of the images."""
    if not Path(path).exists():
        raise FileNotFoundError(f"The label file {path} does not exist.")
    data = Path(path).read_bytes()
    try:
        return parse_rows(data.decode(json.detect_encoding(data)), exists)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8. Save it as CSV UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def parse_rows(text: str, exists: Exists) -> list[Row]:
    """The rows of a label file's text, less its title, header, comments and blank lines."""
    separator, column = _find_names(text, exists)
    table = list(_cells(text, separator, exists))
    named = [len(cells) > column and exists(cells[column]) for _, cells in table]
    first = named.index(True)
    samples = [cells for (_, cells), is_named in zip(table, named, strict=True) if is_named]
    above = [cells for _, cells in table[:first]]
    label_column = _find_labels(samples, column, above[-1] if above else [])
    labels = {_label(cells, label_column) for cells in samples}
    rows = []
    for number, (line, cells) in enumerate(table):
        row = Row(line, "".join(cells[column : column + 1]), _label(cells, label_column))
        if "\n" in row.name + row.label and not (named[number] and "\n" not in row.label):
            raise ValueError(f"the quoted text that ends on line {line} holds a line break.")
        # A file that is missing must be reported, even from the first line.
        is_sample = row.label in labels or row.label.isdecimal() or _FILE_NAME.search(row.name)
        is_text = cells[0].startswith("#") or (not is_sample and (number < first or cells in above))
        if named[number] or (row.name and row.label and not is_text):
            rows.append(row)
    return _with_sound_numbers(rows)


def _with_sound_numbers(rows: list[Row]) -> list[Row]:
    """Blank out NaN and the like, and refuse numbers such as 1.5 or -1.

    One such value would make every numeric label count as a name, and so renumber the classes.
    """
    labels = {row.label for row in rows} - {""}
    if any(map(str.isdecimal, labels)) or all(map(_NO_VALUE.fullmatch, labels)):
        rows = [row._replace(label="") if _NO_VALUE.fullmatch(row.label) else row for row in rows]
    for row in rows:
        if not row.label.isdecimal() and _OTHER_NUMBER.fullmatch(row.label):
            raise ValueError(
                f"line {row.line} has the label {row.label!r}. A label is a name, or one whole "
                "number from 0 in plain digits."
            )
    return rows


def _find_names(text: str, exists: Exists) -> tuple[str, int]:
    """The separator and the column that name the most files."""
    for limit in (_TRIAL_ROWS, None):
        votes: Counter[tuple[str, int]] = Counter()
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                columns = _name_columns(islice(_cells(text, separator, exists), limit), exists)
                votes.update((separator, column) for column in columns)
        if votes:
            return votes.most_common(1)[0][0]
    raise ValueError(
        "no line names an image in the source, with a label. Expected lines such as "
        f"'cat/1.jpg 0' or '1.jpg,cat', but it begins {text.strip()[:60]!r}."
    )


def _name_columns(table: Iterator[Cells], exists: Exists) -> list[int]:
    """The number of each column, repeated once for each different file that it names."""
    found: set[tuple[int, str]] = set()
    header: list[str] = []
    for _, cells in table:
        if len(cells) > 1:
            found |= {(i, cell) for i, cell in enumerate(cells) if exists(cell)}
            header = header if found else cells
    # Where files are named 1.png and so on, labels and pandas' row numbers also pass for names.
    others = {i for i, head in enumerate(header) if not head or head.lower() in _LABEL_HEADS}
    return [i for i, _ in sorted(found) if i not in others] or [i for i, _ in sorted(found)]


def _cells(text: str, separator: str, exists: Exists) -> Iterator[Cells]:
    lines = io.StringIO(text, newline=None)
    if separator == " ":
        rows = ((number, _split(line.strip(), exists)) for number, line in enumerate(lines, 1))
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    for line, cells in rows:
        if any(cells):
            # Spreadsheets and pandas turn the ids and labels 1, 2 into 1.0, 2.0.
            yield line, [(_WHOLE_NUMBER.fullmatch(cell) or (cell, cell))[1] for cell in cells]


def _split(line: str, exists: Exists) -> list[str]:
    """Cut a line in two at a space, where both the name and the label may hold spaces."""
    gaps = [gap.span() for gap in re.finditer(r"\s+", line)]
    halves = [[_unquoted(line[:start]), _unquoted(line[end:])] for start, end in reversed(gaps)]
    for name, label in halves if len(halves) > 1 else ():
        if exists(name):
            return [name, label]
    return halves[0] if halves else [line]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def _find_labels(samples: list[list[str]], names: int, header: list[str]) -> slice:
    """The cells of a row that hold its label."""
    filled = {i for cells in samples for i, cell in enumerate(cells) if cell} - {names}
    after = slice(names + 1, None)
    if all(_WITH_BOXES.fullmatch(" ".join(cells[after]).strip()) for cells in samples):
        return after
    headed = {i for i in filled if i < len(header) and header[i]}
    if 0 in filled and header and not header[0]:
        filled.remove(0)  # Row numbers.
    chosen = (
        filled if len(filled) == 1 else {i for i in headed if header[i].lower() in _LABEL_HEADS}
    )
    if not filled:
        raise ValueError(
            "it names images, but gives them no labels. Leave it out, and pass --unlabelled."
        )
    if len(chosen) != 1:
        raise ValueError(
            f"cannot tell which column of {max(samples, key=len)} is the label. Keep only the "
            "names and the labels, or head the labels' column 'label'."
        )
    return slice(min(chosen), min(chosen) + 1)


def _label(cells: list[str], column: slice) -> str:
    text = " ".join(cells[column]).strip()
    found = _WITH_BOXES.fullmatch(text)
    return found[1] if found else unicodedata.normalize("NFC", text)
