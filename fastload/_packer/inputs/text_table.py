"""Cut a list or CSV into cells, in whatever form it was saved.

The separator and the header are found by trial: the right reading names the most files that exist.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from fastload._packer.inputs.headings import FILE_HEADS, LABEL_HEADS, NAME_HEADS, heading
from fastload._packer.inputs.split_names import SPLIT_WORDS
from fastload._packer.inputs.table import (
    FILE_NAME,
    TRIAL_ROWS,
    WITH_BOXES,
    Find,
    Line,
    Table,
    text_of,
)

# Two stand for ways to cut at spaces: once, into a name and a label, or at every gap.
_IN_TWO, _AT_GAPS, _UNCUT = " ", "  ", ""
_BARE_TABS = "\t\t"  # Captions between tabs are seldom quoted, so any quote is part of the text.
_SEPARATORS = (",", ";", "\t", _BARE_TABS, "|", _IN_TWO, _AT_GAPS, _UNCUT)
_NUMBER = re.compile(r"[-+]?[\d.]+")


def read_text_table(text: str, find: Find, has_columns: bool) -> Table:
    """The rows, less any title, comments and blank lines. `has_columns` if flags name some."""
    separator, column = _find_separator(text, find)
    if separator == _IN_TWO and _is_in_columns(text, find, has_columns):
        separator, column = _find_separator(text, find, (_AT_GAPS,))
    if separator == "\t" and not _is_well_quoted(text, separator):
        separator, column = _find_separator(text, find, (_BARE_TABS, "\t"))
    lines = list(_cells(text, separator, find))

    def names_a_file(cells: list[str]) -> bool:
        return len(cells) > max(column, separator != _UNCUT) and bool(find(text_of(cells[column])))

    for number, cells in lines if '"' in text else ():
        inner = (line for cell in cells if "\n" in cell for line in cell.split("\n")[1:])
        if any(names_a_file(line.split(separator)) for line in inner):
            raise ValueError(
                f"the quoted text that ends on line {number} holds a line break, and then another "
                "image's row. Close the quote, and double any quote within text."
            )
    first = next(number for number, (_, cells) in enumerate(lines) if names_a_file(cells))
    below = [cells for _, cells in lines[first : first + TRIAL_ROWS] if names_a_file(cells)]
    known = {
        (at, cell) for cells in below for at, cell in enumerate(cells) if at != column and cell
    }

    def is_sample(cells: list[str]) -> bool:
        """A file that is missing must be reported, even from the first line."""
        name = "".join(cells[column : column + 1])
        if (
            cells[0].startswith("#")
            or heading(name) in NAME_HEADS
            or len(cells) < min(map(len, below))
        ):
            return False
        is_like_others = any(c.isdecimal() or (at, c) in known for at, c in enumerate(cells))
        return bool(FILE_NAME.search(name)) or is_like_others

    texts = [cells for _, cells in lines[:first] if not is_sample(cells)]
    kept = [
        (number, cells)
        for number, cells in lines
        if (cells not in texts[-8:] and not cells[0].startswith("#")) or names_a_file(cells)
    ]
    start = lines[first][0]
    kept = [(number, cells) for number, cells in kept if number >= start or is_sample(cells)]
    is_numbered = all(len(c) > 1 and c[0].isdecimal() and find(text_of(c[1])) for c in below)
    return Table(_header(texts, below, column, separator, is_numbered), kept)


def _header(
    texts: list[list[str]], below: list[list[str]], column: int, separator: str, is_numbered: bool
) -> list[str]:
    """The last line of text above the samples that fits them. `is_numbered` if rows may be."""
    width, is_spaced = min(map(len, below)), separator in (_IN_TWO, _AT_GAPS)
    # A row of units may lie between the headings and the samples.
    headed = [cells for cells in texts if not FILE_HEADS.isdisjoint(map(heading, cells))]
    for cells in reversed(texts + headed):
        header = [cells[0].lstrip("# "), *cells[1:]]
        heads = list(map(heading, header))
        if cells[0].startswith("#") and (FILE_HEADS.isdisjoint(heads) or len(header) != width):
            continue
        # R and CelebA leave out the heading of the first column.
        if len(header) == width - 1 > 1 and (
            heads[column - 1] in NAME_HEADS if column else is_numbered or heads[0] not in NAME_HEADS
        ):
            return ["", *header]
        is_known = not (NAME_HEADS | LABEL_HEADS).isdisjoint(heads) and len(header) > 1
        if len(header) == width or (not is_spaced and (is_known or len(header) > width)):
            return header
    return []


def _find_separator(text: str, find: Find, choices: Iterable[str] = _SEPARATORS) -> tuple[str, int]:
    """The separator and the column that name the most files."""
    for limit in (TRIAL_ROWS, None):
        votes: Counter[tuple[str, int]] = Counter()
        for separator in choices:
            with suppress(csv.Error):
                found = {
                    (column, cell)
                    for _, cells in islice(_cells(text, separator, find), limit)
                    if len(cells) > 1 or separator == _UNCUT
                    for column, cell in enumerate(cells)
                    if find(text_of(cell))
                }
                votes.update((separator, column) for column, _ in sorted(found))
        if votes:
            return votes.most_common(1)[0][0]
    raise ValueError(
        "no line names an image in the source. Expected lines such as 'cat/1.jpg 0' or "
        f"'1.jpg,cat', but it begins {text.strip()[:60]!r}."
    )


def _is_in_columns(text: str, find: Find, has_columns: bool) -> bool:
    """Whether spaces part three columns or more, and are not within names or labels."""
    lines = [cells for _, cells in islice(_cells(text, _AT_GAPS, find), TRIAL_ROWS)]
    named = [cells for cells in lines if len(cells) > 1 and any(map(find, cells))]
    halves = (cells for _, cells in islice(_cells(text, _IN_TWO, find), TRIAL_ROWS))
    if len(named) < sum(len(cells) > 1 and any(map(find, cells)) for cells in halves):
        return False
    if len(set(map(len, named))) != 1 or len(named[0]) < 3:
        return False
    if WITH_BOXES.fullmatch(" ".join(named[0][1:])):
        return False
    has_header = any(
        len(c) == len(named[0]) and LABEL_HEADS & {*map(heading, c)} for c in lines[:8]
    )
    ends_in_splits = {cells[-1].lower() for cells in named} <= SPLIT_WORDS
    has_row_numbers = all(c[0].isdecimal() and any(map(FILE_NAME.search, c[1:])) for c in named)
    has_words = any(not (_NUMBER.fullmatch(c) or find(c)) for cells in named for c in cells)
    return has_columns or has_header or ends_in_splits or has_row_numbers or not has_words


def _is_well_quoted(text: str, separator: str) -> bool:
    try:
        deque(csv.reader(io.StringIO(text, newline=None), delimiter=separator, strict=True), 0)
    except csv.Error:
        return False
    return True


def _cells(text: str, separator: str, find: Find) -> Iterator[Line]:
    lines = io.StringIO(text, newline=None)
    rows: Iterator[Line]
    if separator in (_IN_TWO, _AT_GAPS, _UNCUT):
        rows = (
            (number, _split(line.strip(), separator, find)) for number, line in enumerate(lines, 1)
        )
    else:
        quote = None if separator == _BARE_TABS else '"'
        reader = csv.reader(lines, delimiter=separator[0], quotechar=quote, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return (row for row in rows if any(row[1]))


def _split(line: str, separator: str, find: Find) -> list[str]:
    """Cut a line at its spaces. Cut in two, both the name and the label may hold spaces."""
    if separator != _IN_TWO:
        return list(map(_unquoted, line.split() if separator else [line]))
    gaps = [gap.span() for gap in islice(re.finditer(r"\s+", line), 64)]
    halves = [[_unquoted(line[:start]), _unquoted(line[end:])] for start, end in reversed(gaps)]
    for name, label in halves if len(halves) > 1 else ():
        if find(name):
            return [name, label]
    return halves[0] if halves else [line]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
