"""Make splits of the images that label files, patterns or masks speak of."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._pack.values import Array
from fastload._packer.inputs.labels import Listed
from fastload._packer.inputs.listing import SourceSplit, Value
from fastload._packer.inputs.options import NONE, ReadOptions
from fastload._packer.inputs.split_names import is_for_evaluation
from fastload._packer.inputs.table import Row

TAGS_FIELD = "labels"


@dataclass
class Group:
    """A split's rows, by file in sample order. `folders` holds classes that are folders' names."""

    name: str
    root: str
    rows: dict[str, Row]
    folders: dict[str, str]

    @property
    def labels(self) -> set[str]:
        """Those that its rows give."""
        rows = self.rows.values()
        return {label for row in rows for label in row.tags or (row.label,) if label}

    @property
    def fields(self) -> list[str]:
        """The names of its fields."""
        return list(dict.fromkeys(name for row in self.rows.values() for name in row.fields or ()))


def group_rows(
    listed: Listed,
    source: str,
    roots: dict[str, str],
    files: dict[str, list[str]],
    options: ReadOptions,
    findings: list[Finding],
) -> tuple[list[Group], set[str], set[str]]:
    """The listed splits, the folder splits that they stand for, and any class folders in those."""
    every = [row for rows in listed.rows.values() for row in rows.values()]
    if not options.multi_label and all(row.tags is None or len(row.tags) == 1 for row in every):
        for row in every:  # One-hot, and not multi-label.
            row.label, row.tags = row.tags[0] if row.tags else row.label, None
    is_multi_label = any(row.tags is not None for row in every)
    may_use_folders = not (listed.is_annotation or is_multi_label or options.label_column == NONE)
    groups, class_folders = [], set[str]()
    # A second image is packed as a field, and so needs no row of its own.
    loads = (value for row in every for value in (row.fields or {}).values())
    in_fields = {v.args[-1] for v in loads if isinstance(v, partial) and type(v.args[-1]) is str}
    for name, rows in listed.rows.items():
        # Named but not labelled, as a test split often is: as if it were not listed.
        if all(row.label == "" and not row.fields and not row.split for row in rows.values()):
            continue
        group = Group(name, roots[name], {f: rows[f] for f in files[name] if f in rows}, {})
        if may_use_folders and all(row.label is None for row in rows.values()):
            found = _class_folders(files[name])
            group.folders = {file: found[file] for file in rows if file in found}
            # Images with fields often lie in one folder, beside another of masks or the like.
            if group.fields and len(set(group.folders.values())) < 2:
                group.folders = found = {}
            class_folders.update(found.values())
        for file in {*files[name]} - rows.keys() - listed.unmasked.get(name, set()):
            if roots[name] + file not in in_fields:
                findings.append(Finding("note", roots[name] + file, "left out: no label is listed"))
        groups.append(group)
    used = {group.name for group in groups}
    groups = _by_listed_split(groups, source, roots)
    for group in groups:
        if group.labels or group.folders:
            for file, row in list(group.rows.items()):
                if not (row.label or row.tags is not None or file in group.folders):
                    findings.append(
                        Finding("note", group.root + file, "left out: no label is listed")
                    )
                    del group.rows[file]
    return groups, used, class_folders


def _class_folders(files: list[str]) -> dict[str, str]:
    """Each file's first folder, below any that all share. Empty unless there are two or more."""
    shared = os.path.commonprefix(files).rfind("/") + 1  # noqa: RUF071
    found = {file: file[shared:].partition("/")[0] for file in files if "/" in file[shared:]}
    return found if len(set(found.values())) > 1 else {}


def _by_listed_split(groups: list[Group], source: str, roots: dict[str, str]) -> list[Group]:
    """Part the images as the rows say, unless their folders already do."""
    said = [{row.split for row in group.rows.values()} for group in groups]
    told = [split for own in said for split in own if split]
    if all(len(own) == 1 for own in said) and len(told) == len(set(told)):
        return groups
    parted: dict[str, Group] = defaultdict(lambda: Group("", source, {}, {}))
    for group in groups:
        inside = group.root.removeprefix(source)
        for file, row in group.rows.items():
            if not (name := row.split or group.name):
                raise ValueError(f"{group.root}{file} is in no split, though other images are.")
            parted[name].name, parted[name].rows[inside + file] = name, row
            if file in group.folders:
                parted[name].folders[inside + file] = group.folders[file]
    if taken := parted.keys() & roots.keys() - {group.name for group in groups}:
        raise ValueError(
            f"The split {min(taken)!r} is listed, but is also a folder of other images. Pack the "
            "listed folder alone, or pass --split-column none."
        )
    return list(parted.values())


def listed_split(group: Group, classes: list[str], numbers: dict[str, int]) -> SourceSplit:
    """`numbers` has the class of each listed label."""
    rows, fields = list(group.rows.values()), group.fields
    places = {name: place for place, name in enumerate(classes)}
    labels = np.full(len(rows), fmt.NO_LABEL, np.int32)
    has_tags = any(row.tags is not None for row in rows)
    if has_tags and TAGS_FIELD in fields:
        raise ValueError(f"The field {TAGS_FIELD!r} would hide the images' own labels. Rename it.")
    digest = hashlib.sha256()
    for position, (file, row) in enumerate(group.rows.items()):
        if has_tags:
            tags = [numbers[tag] for tag in row.tags or filter(None, [row.label])]
            row.fields = {TAGS_FIELD: partial(_multi_hot, tags, len(classes)), **(row.fields or {})}
            digest.update(repr(tags).encode())
        elif row.label or file in group.folders:
            labels[position] = numbers[row.label] if row.label else places[group.folders[file]]
        for name in fields:
            if (value := (row.fields or {}).get(name)) is None:
                raise ValueError(
                    f"{group.root}{file} has no field {name!r}, which other images have. Add it, "
                    "or name the fields to keep with --fields."
                )
            digest.update(
                value
                if isinstance(value, bytes)
                else repr(getattr(value, "args", ())[-1:]).encode()
            )
    fields = [TAGS_FIELD] * has_tags + fields

    def values(position: int) -> list[Value]:
        return [(rows[position].fields or {})[name] for name in fields]

    is_labelled = bool((labels != fmt.NO_LABEL).any())
    return SourceSplit(
        *(group.name, group.root, list(group.rows), labels, is_labelled),
        for_evaluation=is_for_evaluation(group.name, group.root),
        fields=fields,
        values=values,
        digest=digest.hexdigest() if fields else "",
    )


def _multi_hot(tags: list[int], count: int) -> Array:
    vector = np.zeros(count, np.float32)  # As BCEWithLogitsLoss takes it.
    vector[tags] = 1
    return Array("tensor", vector)
