"""Decide which columns of a table hold the names, the labels, the splits and the fields.

A column gets a role only if its cells or its heading prove it. Otherwise the error shows the first
rows, and names the flag that decides.
"""

from collections import Counter
from dataclasses import replace

from fastload._packer.inputs import headings as heads
from fastload._packer.inputs.cells import (
    FALSE,
    TRUE,
    field_values,
    is_other_number,
    label_cells,
    one_hot_tags,
    tag_cells,
)
from fastload._packer.inputs.listing import check_split_name
from fastload._packer.inputs.name_column import find_name_column
from fastload._packer.inputs.options import NONE, ReadOptions
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import SPLIT_WORDS, words
from fastload._packer.inputs.table import (
    FILE_NAME,
    MAX_COLUMNS,
    WITH_BOXES,
    Find,
    LabelFile,
    Row,
    Table,
    text_of,
)

_FEW_ROWS = 4  # Fewer may all differ, or count upwards, by chance.


def read_columns(
    table: Table, find: Find, options: ReadOptions, tree: Tree, folder: str, is_metadata: bool
) -> LabelFile:
    """A table's rows. In Hugging Face's metadata, every column but the label is a field."""
    roles = _Roles(table, find, options, is_metadata)
    names, lines = table.texts(roles.name), [line for line, _ in table.lines]
    rows = [Row(line, name) for line, name in zip(lines, names, strict=True)]
    result = LabelFile(rows, roles.describe(), roles.notes)
    for columns in roles.labels, roles.fields:
        _refuse_same_headings(table, columns)
    if roles.has_boxes:
        for row, (_, cells) in zip(rows, table.lines, strict=True):
            row.label = " ".join(map(text_of, cells[roles.name + 1 :])).strip().partition(" ")[0]
    elif len(roles.labels) > 1:
        result.tags = [table.name_of(column) for column in roles.labels]
        for row, tags in zip(rows, one_hot_tags(table, roles.labels), strict=True):
            row.tags = tags
    elif roles.labels and (
        found := tag_cells(table, roles.labels[0], names, options.multi_label, result.notes)
    ):
        for row, tags in zip(rows, found, strict=True):
            row.tags = tags
    elif roles.labels:
        for row, label in zip(rows, label_cells(table, roles.labels[0]), strict=True):
            row.label = label
    if roles.split is not None:
        for row, split in zip(rows, roles.split_names(), strict=True):
            row.split = split
    for column in roles.fields:
        name, values = field_values(
            table, column, tree, folder if is_metadata else None, result.notes
        )
        for row, value in zip(rows, values, strict=True):
            row.fields = row.fields or {}
            row.fields[name] = value
    if roles.row_numbers is not None:
        result.ids = dict(zip(table.texts(roles.row_numbers), names, strict=True))
    if broken := next((row for row in rows if "\n" in row.name and not find(row.name)), None):
        raise ValueError(f"the quoted text that ends on line {broken.line} holds a line break.")
    result.rows = [row for row in rows if row.name and (row.label != "" or find(row.name))]
    return result


class _Roles:
    """Making one decides the roles, and drops the table's lines that are only text."""

    def __init__(self, table: Table, find: Find, options: ReadOptions, is_metadata: bool) -> None:
        self._table, self._options = table, options
        self._width, self.notes = table.width, list[str]()
        if self._width > MAX_COLUMNS:
            raise ValueError(f"it has {self._width:,} columns, over the limit of {MAX_COLUMNS:,}.")
        self.name, self._copies = find_name_column(table, find, options)
        names = table.texts(self.name)
        is_named = [bool(find(name)) for name in names]
        table.lines = [
            (line, cells)
            for (line, cells), name, named in zip(table.lines, names, is_named, strict=True)
            if named or (name and (self._width == 1 or sum(map(bool, map(text_of, cells))) > 1))
        ]
        # Only the rows of images that exist are evidence: the others may be a footer.
        found = {name for name, named in zip(names, is_named, strict=True) if named}
        own = zip(table.lines, table.texts(self.name), strict=True)
        self._named = replace(table, lines=[line for line, name in own if name in found])
        self._cells = {c: self._named.texts(c) for c in range(self._width) if c != self.name}
        self._left = [c for c in self._cells if any(self._cells[c])]
        after = (
            " ".join(map(text_of, cells[self.name + 1 :])).strip() for _, cells in self._named.lines
        )
        self.has_boxes = not options.label_column and all(map(WITH_BOXES.fullmatch, after))
        self.labels: list[int] = []
        self.fields: list[int] = []
        self.split: int | None = None
        self.row_numbers: int | None = None
        if self.has_boxes:
            self._left = []
            return
        self._refuse_long_rows()
        self.labels = self._given("--label-column", options.label_column)
        if options.fields and options.fields != ("all",):
            self.fields = [c for name in options.fields for c in self._given("--fields", name)]
        self._find_split()
        self.row_numbers = next(filter(self._is_row_numbers, self._left), None)
        is_wanted = options.fields == ("all",) or (is_metadata and options.fields is None)
        if self.row_numbers is not None and not (is_wanted and self._table.head(self.row_numbers)):
            self._left.remove(self.row_numbers)
        if options.label_column is None:
            self.labels = self._find_labels(is_wanted or bool(self.fields), is_wanted)
        # Metadata's columns are asked for by their own names, so only "label" is not also a field.
        if not (is_metadata and is_wanted) or "label" in map(table.name_of, self.labels):
            self._left = sorted({*self._left} - {*self.labels})
        self._note_possible_splits()
        if is_wanted or (not self.labels and options.fields is None and self._are_captions()):
            self.fields, self._left = self._left, []
        if (
            self._width == 2
            and options.label_column is None
            and not any(self._cells.get(1 - self.name, "1"))
        ):
            raise ValueError(
                "it names images, but gives them no labels. Leave it out, and pass --unlabelled."
            )

    def describe(self) -> str:
        """The roles, as a phrase."""

        def named(columns: list[int]) -> str:
            shown = ", ".join(repr(self._table.name_of(column)) for column in columns[:8])
            return f"column{'s' * (len(columns) > 1)} {shown}" + "..." * (len(columns) > 8)

        parts = [f"names in {named([self.name])}", *["labels after them"] * self.has_boxes]
        splits = [] if self.split is None else [self.split]
        for role, columns in ("labels", self.labels), ("splits", splits), ("fields", self.fields):
            parts += [f"{role} in {named(columns)}"] if columns else []
        return ", ".join(parts) + (
            f"; {named(self._left)} unused (see --fields)" if self._left else ""
        )

    def split_names(self) -> list[str]:
        """Each row's split."""
        assert self.split is not None
        names = self._table.texts(self.split)
        if "" in self._cells[self.split]:
            line = self._named.lines[self._cells[self.split].index("")][0]
            raise ValueError(f"line {line} has no split. Fill it in, or pass --split-column none.")
        if meaning := self._flag_meaning(self.split):
            return [meaning[name.lower() not in TRUE] for name in names]
        spellings: dict[str, str] = {}  # "Train" and "train." go with the commoner "train".
        for name, _ in Counter(self._cells[self.split]).most_common():
            if (key := name.lower().rstrip(".")) not in spellings:
                spellings[key] = check_split_name(name)
        return [spellings.get(name.lower().rstrip("."), name) for name in names]

    def _given(self, flag: str, given: str | None) -> list[int]:
        if given is None or (given == NONE and NONE not in self._table.header):
            return []
        names = [given] if given in self._table.header else given.split(",")
        columns = [self._table.column(flag, name.strip()) for name in names]
        if self.name in columns and flag != "--fields":
            raise self._table.doubt(
                f"{flag} {given} holds the images' names", "Choose another column"
            )
        self._left = [column for column in self._left if column not in columns]
        return columns

    def _refuse_long_rows(self) -> None:
        header = self._table.header
        for line, cells in self._named.lines if header else ():
            if any(map(text_of, cells[len(header) :])):
                raise ValueError(
                    f"line {line} has more cells than the header's {len(header)}. Put quotes "
                    "around any text that holds the separator."
                )

    def _flag_meaning(self, column: int) -> tuple[str, str] | None:
        is_flag = {cell.lower() for cell in self._cells[column]} <= TRUE | FALSE
        return heads.FLAG_HEADS.get(self._table.head(column) or "") if is_flag else None

    def _find_split(self) -> None:
        if self._options.split_column is not None:
            self.split = next(iter(self._given("--split-column", self._options.split_column)), None)
            if self.split is None:  # Nor is a column of splits then taken for the labels.
                self._left = [c for c in self._left if self._table.head(c) not in heads.SPLIT_HEADS]
            return
        proved, headed = list[int](), list[int]()
        for column in self._left:
            values, head = set(self._cells[column]) - {""}, self._table.head(column)
            are_splits = len(values) < 16 and all(
                words(value) & SPLIT_WORDS and len(value.split()) == 1 for value in values
            )
            is_plain = {value.lower() for value in values} <= SPLIT_WORDS
            if head in heads.SPLIT_HEADS:
                (proved if are_splits or self._flag_meaning(column) else headed).append(column)
            elif head not in heads.LABEL_HEADS and are_splits and (is_plain or len(values) > 1):
                proved.append(column)
            elif (
                head not in heads.LABEL_HEADS and len({v.lower() for v in values} & SPLIT_WORDS) > 1
            ):
                headed.append(column)
        if len(proved) > 1 or (headed and not proved):
            name = self._table.name_of((proved or headed)[0])
            raise self._table.doubt(
                f"column {name!r} may part the images into splits",
                f"Pass --split-column {name}, or --split-column none to merge them",
            )
        self.split = next(iter(proved), None)
        self._left = [column for column in self._left if column != self.split]

    def _note_possible_splits(self) -> None:
        """Such as a column "set" of 1 and 2, or one of "train" and "holdout"."""
        for column in self._left if self.split is None and not self._options.split_column else ():
            values, name = {*map(str.lower, self._cells[column])}, self._table.name_of(column)
            if 1 < len(values) <= 3 and (
                SPLIT_WORDS & (values | words(name))
                or self._table.head(column) in heads.UNSURE_SPLIT_HEADS
            ):
                self.notes.append(f"if {name!r} parts the images into splits, pass --split-column")

    def _is_row_numbers(self, column: int) -> bool:
        cells, head = self._table.texts(column), self._table.head(column)
        if not all(map(str.isdecimal, cells)) or len(set(cells)) < len(cells):
            return False
        if head is not None:
            return head in heads.ROW_NUMBER_HEADS and bool(head or column == 0)
        # With no heading, as in CUB's images.txt, they come first and count every row.
        return (
            column == 0 and _count_rows(cells) and (len(cells) >= _FEW_ROWS or len(self._left) > 1)
        )

    def _are_captions(self) -> bool:
        """A column headed "description" may yet hold a few short names of classes."""
        return any(
            self._table.head(c) in ("caption", "captions")
            or _is_prose(self._cells[c])
            or _mostly_differ(self._cells[c])
            for c in self._left
            if self._table.head(c) in heads.TEXT_HEADS
        )

    def _find_labels(self, has_fields: bool, has_all: bool) -> list[int]:
        table = self._table
        left = [
            c for c in self._left if c not in self._copies or table.head(c) in heads.LABEL_HEADS
        ]
        if has_all and "label" in table.header:
            return [column for column in left if table.name_of(column) == "label"]
        for known in heads.LABEL_HEADS, heads.LIKELY_LABEL_HEADS:
            headed = [column for column in left if table.head(column) in known]
            if has_all:  # A regression's target is then one of the fields.
                headed = [c for c in headed if not any(map(is_other_number, self._cells[c]))]
            if headed and self._are_alike(headed):
                for other in (c for c in left if table.head(c) in heads.LIKELY_LABEL_HEADS):
                    if not self._are_alike([headed[0], other]):
                        self.notes.append(
                            f"the labels are {table.name_of(headed[0])!r}; if "
                            f"{table.name_of(other)!r} holds them, pass --label-column"
                        )
                return headed[:1]
            if headed:
                raise self._which_label(headed)
        flags = [c for c in left if {cell.lower() for cell in self._cells[c]} <= TRUE | FALSE]
        if len(flags) == len(left) > 1 and all(map(table.head, flags)) and not has_all:
            return flags
        if not left or has_fields or self._are_captions():
            return []
        if len(left) > 1:
            raise self._which_label(left)
        self._check_lone_column(left[0])
        return left

    def _are_alike(self, columns: list[int]) -> bool:
        """Whether they part the images in the same way, as a class's number and its name do."""
        groups = set(zip(*(self._cells[column] for column in columns), strict=True))
        return all(len(set(self._cells[column])) == len(groups) for column in columns)

    def _check_lone_column(self, column: int) -> None:
        """The only column left holds the labels, unless it plainly holds something else."""
        cells, head, name = (
            self._cells[column],
            self._table.head(column),
            self._table.name_of(column),
        )
        is_suspect = head in heads.UNLIKELY_LABEL_HEADS or head in heads.TEXT_HEADS
        is_own = _mostly_differ(cells) and (
            is_suspect or _is_prose(cells) or all(map(FILE_NAME.search, cells))
        )
        if (
            is_own
            or head in heads.NEVER_LABEL_HEADS
            or (head and len(cells) >= _FEW_ROWS and _count_rows(cells))
        ):
            raise self._table.doubt(
                f"column {name!r} does not look like classes",
                f"Pass --fields {name} to keep it as a field, or --label-column {name} if it is",
            )
        if is_suspect:
            self.notes.append(
                f"{name!r} is taken for the labels; if it is not, pass --fields {name}"
            )

    def _which_label(self, columns: list[int]) -> ValueError:
        names = list(map(self._table.name_of, columns))
        flags = [
            c
            for c in columns
            if self._table.head(c) and {*map(str.lower, self._cells[c])} <= {*TRUE, *FALSE, ""}
        ]
        example = ",".join(map(self._table.name_of, flags)) if 1 < len(flags) <= 64 else names[0]
        return self._table.doubt(
            f"cannot tell which column of {names[:12]} is the label",
            f"Say which, as in --label-column {example!r}, or keep them with --fields all",
        )


def _refuse_same_headings(table: Table, columns: list[int]) -> None:
    """One field would replace the other, and two one-hot classes would become one."""
    for name, count in Counter(map(table.name_of, set(columns))).most_common(1):
        if count > 1:
            raise table.doubt(f"{count} columns are headed {name!r}", "Give each its own heading")


def _count_rows(cells: list[str]) -> bool:
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def _mostly_differ(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)


def _is_prose(cells: list[str]) -> bool:
    return sum(len(cell.split()) for cell in cells) >= 4 * len(cells)
