"""Turn a table's column into labels, tags or the values of a field."""

import re
import unicodedata
from collections import Counter
from functools import partial
from typing import Any

from fastload._pack.values import ImageFile, encode
from fastload._packer.inputs.headings import TEXT_HEADS
from fastload._packer.inputs.listing import Value
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.table import ABSENT, WITH_BOXES, Table, text_of

TRUE, FALSE = {"1", "true", "yes"}, {"0", "-1", "false", "no"}
_OTHER_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*(e[-+]\d+)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"nan|n/a|null|-?inf|#[A-Z/0]{3,}[!?]?|(?-i:NA)", re.IGNORECASE)
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")  # 007 is a code, and stays text.
_FLOAT = re.compile(
    r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?(nan|inf)", re.IGNORECASE
)
_COMMA_NUMBER = re.compile(r"[-+]?[0-9.]+,[0-9]+")
_TAG_SEPARATORS = ("|", ";", ",", " ")


def label_cells(table: Table, column: int) -> list[str]:
    """Labels, with NaN and the like blanked out. Refuses numbers such as 1.5 or -1.

    One such value would make every numeric label count as a name, and so renumber the classes.
    """
    labels = table.texts(column)
    distinct = set(labels) - {""}
    has_gaps = any(map(str.isdecimal, distinct)) or all(map(_NO_VALUE.fullmatch, distinct))
    plain = {"": ""}
    for (line, cells), label in zip(table.lines, labels, strict=True):
        if label in plain:
            continue
        if "\n" in label:
            raise ValueError(f"the quoted text that ends on line {line} holds a line break.")
        if is_other_number(label) or not isinstance(cells[column], str | int | float):
            raise ValueError(
                f"line {line} has the label {label[:60]!r}. A label is a name, or one whole number "
                f"from 0 in plain digits. Pass --fields {table.name_of(column)} to keep other "
                "values, or --multi-label if a cell holds several labels."
            )
        found = WITH_BOXES.fullmatch(label)
        is_gap = has_gaps and _NO_VALUE.fullmatch(label)
        plain[label] = found[1] if found else "" if is_gap else unicodedata.normalize("NFC", label)
    return [plain[label] for label in labels]


def one_hot_tags(table: Table, columns: list[int]) -> list[tuple[str, ...]]:
    """For each row, the headings of the columns in which it has a 1."""
    tags: list[list[str]] = [[] for _ in table.lines]
    seen: set[str] = set()
    for column in columns:
        name = table.name_of(column)
        cells = table.texts(column)
        seen.update(cells)
        if seen >= {"0", "-1"}:
            raise table.doubt(
                "its label columns hold both 0 and -1, so one of them may mean 'uncertain'",
                "Write only one for 'no', or keep the columns with --fields all",
            )
        # Where no cell says 0, a blank does. Beside a 0 it may mean "unknown".
        false = FALSE if FALSE.intersection(map(str.lower, cells)) else {""}
        for own, (line, _), cell in zip(tags, table.lines, cells, strict=True):
            if cell.lower() in TRUE:
                own.append(name)
            elif cell.lower() not in false:
                raise ValueError(
                    f"line {line} has {cell!r} under {name!r}, where several label columns must "
                    "each hold 0 or 1. Name one with --label-column, or keep them with --fields."
                )
    return list(map(tuple, tags))


def tag_cells(
    table: Table, column: int, names: list[str], multi_label: bool | None, notes: list[str]
) -> list[tuple[str, ...]] | None:
    """Each row's labels, if its cell holds several. Raises if that is in doubt."""
    cells = [cells[column] if column < len(cells) else None for _, cells in table.lines]
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
        if not multi_label and _are_vectors(lists):
            name = table.name_of(column)
            raise table.doubt(
                f"column {name!r} may hold vectors of 0 and 1, or lists of class numbers",
                f"Pass --fields {name} to keep the vectors, or --multi-label for lists",
            )
        return [tuple(filter(None, map(text_of, each))) for each in lists]
    if multi_label is False:
        return None
    texts = table.texts(column)
    distinct = set(texts) - {""}
    marks = [mark for mark in _TAG_SEPARATORS if any(mark in text for text in distinct)]
    separator = marks[0] if marks else " "
    # A table with a row for each of an image's labels has no need to part "black bear".
    has_row_each = len(set(zip(names, texts, strict=True))) > len(set(names))
    if (
        multi_label
        and has_row_each
        and separator in ", "
        and not any(t[0] == "[" for t in distinct)
    ):
        if marks:
            notes.append("an image has several rows, so each cell is taken for one label")
        separator = "|"
    tags = {text: _tags(text, separator) for text in distinct}
    if multi_label:
        return [tags.get(text, ()) for text in texts]
    uses = Counter(tag for own in tags.values() for tag in set(own))
    combined = [
        text for text, own in tags.items() if len(own) > 1 and all(uses[t] > 1 for t in own)
    ]
    several = sorted(text for text, own in tags.items() if len(own) > 1)
    if not several or all(map(_OTHER_NUMBER.fullmatch, several)):
        return None  # `label_cells` refuses such numbers.
    # Classes such as "black bear" and "black cat" share words too, so spaces need more proof.
    is_headed = (table.head(column) or "").endswith(("tags", "genres"))
    is_reordered = len({frozenset(own) for own in tags.values()}) < len(tags)
    stand_alone = any(distinct.issuperset(tags[text]) for text in combined)
    if (combined and (is_headed or is_reordered or stand_alone or separator != " ")) or several[0][
        0
    ] == "[":
        raise table.doubt(
            f"{min(combined or several)!r} may be one label or several",
            "Pass --multi-label to part them, or --no-multi-label to make a class of each cell",
        )
    is_plural = is_headed or (table.head(column) == "labels" and combined)
    if 2 * len(combined) > len(several) or is_plural or separator in "|;":
        notes.append(f"{several[0]!r} is taken for one class; if it is several, pass --multi-label")
    return None


def is_other_number(text: str) -> bool:
    """Whether it is a number that cannot be a class's, such as 1.5 or -1."""
    return not text.isdecimal() and bool(_OTHER_NUMBER.fullmatch(text))


def _are_vectors(lists: list[list[Any]]) -> bool:
    is_binary = all(text_of(item) in ("0", "1") for each in lists for item in each)
    return is_binary and len(set(map(len, lists))) == 1 and len(lists[0]) > 1


def _tags(text: str, separator: str) -> tuple[str, ...]:
    if text[0] + text[-1] == "[]":  # As pandas writes a list.
        return tuple(filter(None, (tag.strip(" '\"") for tag in text[1:-1].split(separator))))
    return tuple(
        filter(None, (unicodedata.normalize("NFC", t.strip()) for t in text.split(separator)))
    )


def field_values(
    table: Table, column: int, tree: Tree, folder: str | None, notes: list[str]
) -> tuple[str, list[Value]]:
    """A field's name and values. Given a `folder`, a column X_file_name names images."""
    name = table.name_of(column)
    if name == "label":
        name = "label_value"  # "label" is the class.
    cells = [cells[column] if column < len(cells) else "" for _, cells in table.lines]
    if folder is not None and name.endswith("_file_name"):
        loads: list[Value] = [partial(_image, tree, f"{folder}{text_of(cell)}") for cell in cells]
        return name.removesuffix("_file_name"), loads
    values: list[Value] = []
    is_as_given = table.is_typed or table.head(column) in TEXT_HEADS
    parse = (lambda cell: cell) if is_as_given else _parser(cells)
    if parse is str:
        words = [cell for cell in cells if cell and not _FLOAT.fullmatch(cell)]
        if 0 < 4 * len(words) <= sum(map(bool, cells)):
            notes.append(f"the field {name!r} is text, since {words[0][:40]!r} is no number")
    for (line, _), cell in zip(table.lines, cells, strict=True):
        try:
            if cell is ABSENT:
                raise ValueError("is missing. Add it, or name the fields to keep with --fields")
            values.append(encode(parse(cell)))
        except ValueError as error:
            raise ValueError(f"on line {line}, the field {name!r} {error}.") from None
    return name, values


def _parser(cells: list[str]) -> Any:
    """A column of text becomes numbers only if all of it is."""
    filled = {
        cell for cell in cells if cell and (_FLOAT.fullmatch(cell) or not _NO_VALUE.fullmatch(cell))
    }
    if not filled or not all(_FLOAT.fullmatch(c) or _COMMA_NUMBER.fullmatch(c) for c in filled):
        return str
    kind = int if all(map(_INT.fullmatch, filled)) else float

    def parse(cell: str) -> int | float:
        if cell not in filled:
            raise ValueError("has no number. Fill it in, or write nan")
        if "," in cell:
            raise ValueError(
                f"is {cell!r}, whose comma may mark decimals or thousands. Use a point for "
                "decimals, and nothing for thousands"
            )
        if kind is float and _INT.fullmatch(cell) and float(cell) != int(cell):
            raise ValueError(
                f"is {cell}, which a float would round, among floats. Make every cell a whole "
                "number, or give the table as JSON Lines"
            )
        return kind(cell)

    return parse


def _image(tree: Tree, path: str) -> ImageFile:
    return ImageFile(tree.read(path))
