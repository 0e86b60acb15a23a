"""Read a label file of any kind: a list or CSV, JSON Lines, JSON, COCO's JSON or a MATLAB table."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastload._pack.values import from_json
from fastload._packer.inputs.coco import is_coco, read_coco
from fastload._packer.inputs.columns import read_columns
from fastload._packer.inputs.extras import import_extra
from fastload._packer.inputs.headings import HEAD_BY_FILE
from fastload._packer.inputs.listing import MAX_FIELDS
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import split_word
from fastload._packer.inputs.table import ABSENT, Find, LabelFile, Table
from fastload._packer.inputs.text_table import read_text_table

METADATA_FILES = ("metadata.jsonl", "metadata.csv")  # Hugging Face's.
MAX_LABEL_FILE_BYTES = 8 << 30
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')


def read_label_file(tree: Tree, path: str, find: Find, options: ReadOptions) -> LabelFile:
    """What a file says of the images that `find` knows."""
    if tree.is_folder(path) or not (tree.is_file(path) or Path(path).exists()):
        raise FileNotFoundError(f"The label file {path} does not exist, or is a folder.")
    try:
        if not Path(path).exists():
            data = tree.read(path)
        elif Path(path).stat().st_size <= MAX_LABEL_FILE_BYTES:
            data = Path(path).read_bytes()  # It may be a pipe.
        else:
            raise ValueError(f"it is over the limit of {MAX_LABEL_FILE_BYTES:,} bytes.")
        if data.startswith(b"MATLAB"):
            table = _matlab_table(data)
        else:
            text = _decode(data, options.encoding)
            if _JSON_START.match(text):
                document, lines = _parse_json(text)
                if is_coco(document):
                    return read_coco(document, options)
                if isinstance(document, dict):
                    _refuse_repeated_keys(text)
                table = _json_table(document, lines, find)
            else:
                has_columns = any((options.label_column, options.split_column, options.fields))
                table = read_text_table(text, find, has_columns)
        if not table.header and (head := HEAD_BY_FILE.get(Path(path).stem)):
            table = replace(table, header=["image", head])
        # A CSV that --labels names is read like any other, whatever its own name.
        is_metadata = Path(path).name.lower() in METADATA_FILES and "file_name" in table.header
        is_metadata &= table.is_typed or not options.labels or options.fields is not None
        return read_columns(table, find, options, tree, path[: path.rfind("/") + 1], is_metadata)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: its JSON is nested too deeply.") from None


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding or 'UTF-8'}. Save it as CSV UTF-8, or name its "
            "encoding, as in --encoding cp1252."
        ) from None
    if re.match(r"\s*<(\?xml|annotation|html|!DOCTYPE)", text):
        raise ValueError("it is XML, which is not read. Give a CSV, JSON Lines or COCO's JSON.")
    return text


def _parse_json(text: str) -> tuple[Any, list[int] | None]:
    """A document, or the list of the values of JSON Lines with their lines' numbers."""
    try:
        return from_json(text), None
    except json.JSONDecodeError as error:
        if not error.msg.startswith("Extra data"):
            raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None
    except (KeyError, TypeError) as error:
        raise ValueError(f"an object with a $type is wrong: {error!r}.") from None
    values, numbers = [], []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                values.append(from_json(line))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"line {number} is not valid JSON: {error}.") from None
            numbers.append(number)
    return values, numbers


def _refuse_repeated_keys(text: str) -> None:
    """`json` keeps only the last value, which would hide an image's other label."""
    seen: dict[str, Any] = {}
    for key, value in json.loads(text, object_pairs_hook=list):
        if (earlier := seen.setdefault(key, value)) is not value and earlier != value:
            raise ValueError(f"it gives {key[:60]!r} two values. Keep one.")


def _json_table(document: Any, lines: list[int] | None, find: Find) -> Table:
    if isinstance(document, dict):
        document = _rows_of(document, find)
    numbers = lines or range(1, len(document) + 1)
    if not all(isinstance(row, dict) for row in document):
        rows = [row if isinstance(row, list) else [row] for row in document]
        return Table([], list(zip(numbers, rows, strict=True)), True)
    header = list(dict.fromkeys(str(key) for row in document for key in row))
    if len(header) > MAX_FIELDS:
        raise ValueError(f"its rows have {len(header):,} keys, over the limit of {MAX_FIELDS:,}.")
    rows = [[row.get(key, ABSENT) for key in header] for row in document]
    return Table(header, list(zip(numbers, rows, strict=True)), True)


def _rows_of(document: dict[str, Any], find: Find) -> list[Any]:
    """The rows in an object: by name, by class or split, under one key, or the object itself."""
    values = list(document.values())
    if any(map(find, document)):
        return [
            {"file_name": name, **(value if isinstance(value, dict) else {"label": value})}
            for name, value in document.items()
        ]
    tables = [
        each
        for each in values
        if isinstance(each, list) and each and isinstance(each[0], dict | list)
    ]
    if len(tables) == 1:
        return tables[0]
    if values and all(isinstance(each, list) for each in values) and not tables:
        role = "split" if len({*map(split_word, document)} - {""}) > 1 else "label"
        return [{"file_name": name, role: key} for key in document for name in document[key]]
    return [document]


def _matlab_table(data: bytes) -> Table:
    """An array of structures, as Stanford Cars has, or vectors of one length, as Stanford Dogs."""
    library = import_extra("scipy.io", "matlab", "reading it")
    try:
        found = library.loadmat(io.BytesIO(data), simplify_cells=True)
    except Exception as error:  # SciPy raises many types.
        raise ValueError(f"SciPy cannot read it ({error}). Save it as a CSV.") from None
    columns = {name: value for name, value in found.items() if not name.startswith("__")}
    rows = next(
        (v for v in columns.values() if isinstance(v, list) and v and isinstance(v[0], dict)), None
    )
    if rows is None:
        vectors = {name: v.tolist() for name, v in columns.items() if getattr(v, "ndim", 0) == 1}
        if len(set(map(len, vectors.values()))) != 1:
            raise ValueError("it holds no table. Save the names and the labels as a CSV.")
        rows = [dict(zip(vectors, row, strict=True)) for row in zip(*vectors.values(), strict=True)]
    for row in rows:
        if "test" in row:  # Stanford Cars marks its test images so.
            row["is_test"] = row.pop("test")
    return _json_table(rows, None, lambda name: [])
