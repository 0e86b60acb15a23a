"""Read Hugging Face's parquet files, whose rows hold the images' bytes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastload._pack.report import Finding
from fastload._pack.values import ImageFile
from fastload._packer.inputs.cells import FALSE, TRUE
from fastload._packer.inputs.extras import import_extra
from fastload._packer.inputs.headings import (
    FLAG_HEADS,
    LABEL_HEADS,
    SPLIT_HEADS,
    UNSURE_SPLIT_HEADS,
    heading,
)
from fastload._packer.inputs.listing import check_split_name
from fastload._packer.inputs.masks import mask_from_file
from fastload._packer.inputs.options import NONE, ReadOptions
from fastload._packer.inputs.scan import read_file
from fastload._packer.inputs.split_names import SPLIT_WORDS, is_for_evaluation, shard_splits, words
from fastload._packer.inputs.stream import Sample, Stream

_ROWS_AT_ONCE = 32
_SCALAR = re.compile("u?int|bool|(large_)?string|dictionary")
_IMAGE_HEADS = ("image", "img", "pixelvalues", "jpg", "photo")


def read_parquet(root: str, paths: list[str], options: ReadOptions) -> Stream:
    """The files' rows, in order. `root` begins every path."""
    columns = ("name_column", "label_column", "split_column")
    options.allow_only("parquet files", "splits", "unlabelled", "fields", "masks", *columns)
    library = import_extra("pyarrow.parquet", "parquet", f"Reading {paths[0]}")
    shards = [path.removeprefix(root) for path in paths]
    is_unsplit = options.splits is False or options.split_column not in (None, NONE)
    names = [""] * len(shards) if is_unsplit else shard_splits(shards)
    tables = [_Table(library, path, options) for path in paths]
    classes = next((table.classes for table in tables if table.classes), None)
    folders: dict[str, str] = {}
    for table, name in zip(tables, names, strict=True):
        if table.classes not in (None, classes):
            raise ValueError(f"{table.path} has other classes than {paths[0]}. Pack each alone.")
        if folders.setdefault(name, folder := str(Path(table.path).parent)) != folder and name:
            raise ValueError(
                f"{folders[name]} and {folder} each hold a split {name!r}, as two configurations "
                "of a dataset do. Pack one of them, or pass --no-splits to merge everything."
            )
    samples = (
        sample
        for table, shard, name in zip(tables, shards, names, strict=True)
        for sample in table.samples(shard, name)
    )
    notes = list({note.reason: note for table in tables for note in table.notes}.values())
    return Stream(samples, root, tables[0].reading, classes, sum(t.rows for t in tables), notes)


class _Table:
    """One file, and the roles of its columns."""

    def __init__(self, library: Any, path: str, options: ReadOptions) -> None:
        self.path, self._library, self._options = path, library, options
        self.notes: list[Finding] = []
        try:
            with library.ParquetFile(path) as file:
                schema, self.rows = file.schema_arrow, file.metadata.num_rows
            told = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot read {path}: {error}. Download it again.") from None
        features = told.get("info", {}).get("features", {})
        self._names: list[str] = schema.names
        self._images = [
            column.name
            for column in schema
            if _is_file(column.type)
            and features.get(column.name, {}).get("_type") in (None, "Image")
        ]
        binary = [column.name for column in schema if "binary" in str(column.type).split("<")[0]]
        images = [name for name in self._images or binary if name != options.masks]
        headed = [name for name in images if heading(name) in _IMAGE_HEADS]
        self._image = self._one("--name-column", options.name_column, headed or images)
        if self._image is None:
            raise ValueError(
                f"{path} has no column of images, only {self._names}. If one holds their paths, "
                "name it with --name-column."
            )
        scalars = [column.name for column in schema if _SCALAR.match(str(column.type))]
        named = [n for n in scalars if isinstance(features.get(n), dict) and "names" in features[n]]
        headed = [name for name in scalars if heading(name) in LABEL_HEADS]
        exact = [name for name in scalars if name == "label"]
        self._label = self._one("--label-column", options.label_column, exact or named or headed)
        headed = [name for name in scalars if heading(name) in SPLIT_HEADS]
        may_split = options.splits is not False
        self._split = self._one("--split-column", options.split_column, headed if may_split else [])
        self._split_names = self._name_splits(
            features[self._split]["names"] if self._split in named else None
        )
        if may_split and not (self._split or options.split_column):
            self._note_possible_splits([name for name in scalars if name != self._label])
        self.classes = features[str(self._label)]["names"] if self._label in named else None
        others = [n for n in self._names if n not in (self._image, self._label, self._split)]
        self._fields = options.choose_fields(others, path)
        if options.masks and options.masks not in {*self._images} & {*self._fields}:
            raise ValueError(f"--masks takes a column of images of {path}: {self._images}.")
        self._renamed = {"label": "label_value"} if "label" in self._fields else {}
        if self._renamed:
            self.notes.append(Finding("note", path, "the column 'label' is kept as 'label_value'"))
        label = f"labels from {self._label!r}" if self._label else "no labels (see --label-column)"
        split = f", splits from {self._split!r}" if self._split else ""
        self.reading = (
            f"The source is parquet: images from the column {self._image!r}, {label}{split}."
        )

    def _one(self, flag: str, given: str | None, likely: list[str]) -> str | None:
        if given is not None and given not in (NONE, *self._names):
            raise ValueError(f"{self.path} has no column {given!r}. {flag} takes {self._names}.")
        if given is None and len(likely) > 1:
            raise ValueError(
                f"Cannot choose among the columns {likely} of {self.path}. Pass {flag}."
            )
        return (given if given in self._names else None) if given else next(iter(likely), None)

    def _distinct(self, column: str) -> list[Any]:
        try:
            with self._library.ParquetFile(self.path) as file:
                return list(file.read([column], use_threads=False)[column].unique().to_pylist())
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot read {self.path}: {error}. Download it again.") from None

    def _name_splits(self, known: list[str] | None) -> dict[Any, str]:
        """The split that each value of the split column means. `known` are a ClassLabel's names."""
        if not self._split:
            return {}
        cells = self._distinct(self._split)
        if None in cells or "" in cells:
            raise ValueError(
                f"A row of {self.path} has no {self._split!r}. Fill it in, or pass "
                "--split-column none."
            )
        meaning = FLAG_HEADS.get(heading(self._split))
        if meaning and {str(cell).lower() for cell in cells} <= TRUE | FALSE:
            return {cell: meaning[str(cell).lower() not in TRUE] for cell in cells}
        names = {cell: dict(enumerate(known or ())).get(cell, str(cell)) for cell in cells}
        if not (self._options.split_column or all(words(n) & SPLIT_WORDS for n in names.values())):
            raise ValueError(
                f"The column {self._split!r} of {self.path} may part the images into splits. It "
                f"holds {[*names.values()][:3]}. Pass --split-column {self._split}, or "
                "--split-column none to keep it as a field."
            )
        return {
            cell: check_split_name(name.lower() if name.lower() in SPLIT_WORDS else name)
            for cell, name in names.items()
        }

    def _note_possible_splits(self, columns: list[str]) -> None:
        for name in columns:
            if heading(name) in UNSURE_SPLIT_HEADS or words(name) & {"split", *SPLIT_WORDS}:
                reason = f"if {name!r} parts the images into splits, pass --split-column"
                self.notes.append(Finding("note", self.path, reason))

    def samples(self, shard: str, split: str) -> Iterator[Sample]:
        # The rows of test.parquet are not for training, though its is_valid is all False.
        is_held_out = is_for_evaluation(split, "")
        for number, row in enumerate(self._rows()):
            image, name = row[str(self._image)], f"{shard}/{number}"
            if isinstance(image, dict) and image.get("path"):
                name += "/" + Path(image["path"]).name
            try:
                fields = {self._renamed.get(n, n): self._value(n, row[n]) for n in self._fields}
            except (ValueError, OSError) as error:
                raise ValueError(
                    f"Cannot read a field of row {number} of {self.path}: {error}"
                ) from None
            label = row[self._label] if self._label else None
            own = self._split_names[row[self._split]] if self._split else split
            if is_held_out and not is_for_evaluation(own, ""):
                own = split
            yield Sample(
                own, name, self._file(image), -1 if label is None and self._label else label, fields
            )

    def _rows(self) -> Iterator[dict[str, Any]]:
        wanted = list({self._image, self._label, self._split, *self._fields} - {None})
        try:
            with self._library.ParquetFile(
                self.path, buffer_size=1 << 20, pre_buffer=False
            ) as file:
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False):
                    yield from batch.to_pylist()
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot read {self.path}: {error}. Download it again.") from None

    def _file(self, cell: Any) -> Any:
        if isinstance(cell, dict):
            cell = cell["bytes"] or cell.get("path")
        return Path(self.path).parent / cell if isinstance(cell, str) else cell or b""

    def _value(self, name: str, cell: Any) -> Any:
        if name not in self._images or cell is None:
            return cell.isoformat() if hasattr(cell, "isoformat") else cell
        file = self._file(cell)
        data = read_file(str(file)) if isinstance(file, Path) else file
        return mask_from_file(data) if name == self._options.masks else ImageFile(data)


def _is_file(kind: Any) -> bool:
    return str(kind).startswith("struct<") and {each.name for each in kind} == {"bytes", "path"}
