"""Match the rows of label files to a source's images, and merge what several say of one image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fastload._pack.report import Finding
from fastload._pack.values import encode, parse
from fastload._packer.inputs.finder import Finder
from fastload._packer.inputs.label_file import read_label_file
from fastload._packer.inputs.listing import check_split_name
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import (
    EVAL_WORDS,
    SPLIT_WORDS,
    is_for_evaluation,
    split_word,
)
from fastload._packer.inputs.table import LabelFile, Row

# What --labels-from takes besides a regular expression.
_PATTERNS = {
    "name": r"(?:^|/)([^/]*?[^/\d._ (-])[._ (-]*\d+\)?\.\w+$",  # cat.0.jpg, Maine_Coon_12.jpg
    "folder": r"([^/]+)/[^/]+$",
    "path": r"(.+)/[^/]+$",
}


@dataclass
class Listed:
    """The row of each image that is listed, by split and file, and what else the lists say."""

    rows: dict[str, dict[str, Row]] = field(default_factory=lambda: defaultdict(dict))
    reading: list[str] = field(default_factory=list)
    classes: list[str] | None = None
    tags: set[str] = field(default_factory=set)
    is_annotation: bool = False
    unmasked: dict[str, set[str]] = field(default_factory=dict)  # Listed, but left out.


def read_labels(
    tree: Tree,
    lists: list[tuple[str, str | None]],
    roots: dict[str, str],
    files: dict[str, list[str]],
    options: ReadOptions,
    findings: list[Finding],
) -> Listed:
    """Read each list, which is a path and the split that it lies in, if it was found there."""
    for finding in sorted({finding for finding in findings if finding.kind == "ignored"}):
        for split, root in roots.items():  # A list may name what ImageFolder would ignore.
            if finding.path.startswith(root):
                files[split].append(finding.path.removeprefix(root))
    listed, ids = Listed(), dict[str, str]()
    everywhere = Finder(files) if any(home is None for _, home in lists) else None
    # Given train.txt and test.txt, each image's list says which split it is in.
    named = [_list_split(path, home) for path, home in lists]
    by_list = len(set(named) - {""}) > 1 and options.split_column is None
    prefixes = _Prefixes()
    for (path, home), word in zip(lists, named, strict=True):
        finder = everywhere if home is None else Finder({home: files[home]})
        assert finder
        finder.ids = (
            ids if "images" in Path(lists[0][0]).stem and not split_word(Path(path).stem) else {}
        )
        try:
            found = read_label_file(tree, path, finder.find, options)
        except ValueError as error:
            raise ValueError(f"{error}{finder.advice()}") from None
        _take_in(listed, path, found, findings)
        seen: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row, split, file in _match(path, found.rows, finder, findings):
            row.split = row.split or (word if by_list else "")
            seen[split, file].append(row)
            if not row.split:
                prefixes.add(path, finder.ids.get(row.name, row.name), split, file)
        is_unsplit = any(not (split or rows[0].split) for (split, _), rows in seen.items())
        if word in EVAL_WORDS and "" in named and is_unsplit and options.split_column is None:
            reason = (
                "its images are packed with the other lists'; to part them, put a split in each "
                "list's name, as in train.csv"
            )
            findings.append(Finding("note", path, reason))
        if any(row.fields != rows[0].fields for rows in seen.values() for row in rows[1:]):
            _gather_fields(list(seen.values()))
            findings.append(
                Finding("note", path, "an image has several rows, so each field is a list")
            )
        for (split, file), rows in seen.items():
            for row in rows:
                _merge(path, listed.rows[split].setdefault(file, row), row, options)
        ids = ids or found.ids
    if options.split_column is None and options.splits is not False:
        findings += prefixes.notes()
    return listed


class _Prefixes:
    """The splits' folders, such as test/, that names begin with though their files lie in none."""

    def __init__(self) -> None:
        self._said: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        self._named: dict[tuple[str, str], tuple[str, str]] = {}
        self._word = cache(_folder_split)

    def add(self, path: str, name: str, split: str, file: str) -> None:
        """Take in a name from the list at `path`, and the file that it found."""
        folders = name.replace("\\", "/").split("/")[: -1 - file.count("/")]
        word = next(filter(None, map(self._word, reversed(folders))), "")
        self._said[split].setdefault(word, (path, name))
        if word and (first := self._named.setdefault((split, file), (word, name)))[0] != word:
            raise ValueError(
                f"{path}: {first[1]} and {name} are of different splits, but only {file} fits "
                "both. Pack the folder that holds the splits' folders, or list one split alone."
            )

    def notes(self) -> Iterator[Finding]:
        """One for each evaluation split that is packed with another."""
        for split, said in self._said.items():
            is_mixed = len(said) > 1 or bool(split and not is_for_evaluation(split, ""))
            for word in EVAL_WORDS & said.keys() - {split_word(split)} if is_mixed else ():
                path, name = said[word]
                reason = (
                    f"images named like {name} are packed with the others; to part them, add a "
                    "column 'split', or give each split a list, as in train.csv and test.csv"
                )
                yield Finding("note", path, reason)


def _folder_split(folder: str) -> str:
    word = split_word(folder)  # test_tube/ is a class's folder.
    return "" if word in EVAL_WORDS and not is_for_evaluation("", folder) else word


def labels_from_paths(
    listed: Listed, files: dict[str, list[str]], given: str, has_lists: bool
) -> None:
    """Label each image by a pattern in its path. A group named `split` gives its split too."""
    try:
        pattern = re.compile(_PATTERNS.get(given, given))
    except re.error as error:
        raise ValueError(f"--labels-from {given} is no regular expression: {error}.") from None
    groups = [n for n in range(1, pattern.groups + 1) if n != pattern.groupindex.get("split")]
    if not groups:
        raise ValueError(
            f"--labels-from takes {', '.join(_PATTERNS)}, or a regular expression with the label "
            f"in brackets, such as '^([a-z]+)_', not {given!r}."
        )
    group, count = pattern.groupindex.get("label", groups[0]), 0
    for split, names in files.items():
        for name in list(listed.rows.get(split, ())) if has_lists else names:
            if (found := pattern.search(name)) and found[group]:
                row = listed.rows[split].setdefault(name, Row(0, name))
                row.label, row.tags, count = found[group], None, count + 1
                row.split = check_split_name(found.groupdict().get("split") or row.split)
    if not count:
        example = next((name for names in files.values() for name in names), "")
        raise ValueError(f"--labels-from {given} finds no label in any path, such as {example!r}.")
    listed.reading.append(f"Labels are from the images' paths, by --labels-from {given}.")


def _list_split(path: str, home: str | None) -> str:
    """The split that a list is named for, as train.csv and train/labels.csv are."""
    folder = Path(path).parent.name.lower()
    return split_word(Path(path).stem) or (folder if home is None and folder in SPLIT_WORDS else "")


def _take_in(listed: Listed, path: str, found: LabelFile, findings: list[Finding]) -> None:
    listed.reading.append(f"{path}: {found.reading}.")
    findings += [Finding("note", path, note) for note in found.notes]
    if found.classes and listed.classes not in (None, found.classes):
        raise ValueError(f"{path} has other categories than the file before it. Pack each alone.")
    listed.classes = found.classes or listed.classes
    listed.tags.update(found.tags)
    listed.is_annotation |= found.is_annotation


def _gather_fields(groups: list[list[Row]]) -> None:
    for rows in groups:
        gathered = {}
        for name in rows[0].fields or ():
            values = [(row.fields or {})[name] for row in rows]
            if not all(isinstance(value, bytes) for value in values):
                raise ValueError(f"{rows[0].name} has several images as its {name!r}. Keep one.")
            gathered[name] = encode([parse(value) for value in values if isinstance(value, bytes)])
        for row in rows:
            row.fields = {**gathered}


def _merge(path: str, earlier: Row, row: Row, options: ReadOptions) -> None:
    """Add a later row about an image to its first."""
    if earlier is row:
        return
    if options.multi_label and earlier.tags is not None and row.tags is not None:
        row.tags = earlier.tags = tuple(dict.fromkeys(earlier.tags + row.tags))
    ours, theirs = (each.label if each.tags is None else each.tags for each in (row, earlier))
    if None not in (ours, theirs) and ours != theirs:
        raise ValueError(
            f"{path}: line {row.line} labels {row.name} {ours!r}, but line {earlier.line} labels "
            f"it {theirs!r}. An image has one label, unless you pass --multi-label."
        )
    if row.split and earlier.split and row.split != earlier.split:
        raise ValueError(
            f"{path}: line {row.line} puts {row.name} in the split {row.split!r}, but it is also "
            f"in {earlier.split!r}. Keep it in one, or pass --split-column none to merge them."
        )
    if theirs is None:
        earlier.label, earlier.tags = row.label, row.tags
    earlier.split = earlier.split or row.split
    for name, value in (row.fields or {}).items():
        earlier.fields = earlier.fields or {}
        if earlier.fields.setdefault(name, value) != value:
            raise ValueError(
                f"{path}: line {row.line} gives {row.name} a second {name!r}. Keep one."
            )


def _match(
    path: str, rows: list[Row], finder: Finder, findings: list[Finding]
) -> Iterator[tuple[Row, str, str]]:
    """Each row with its split and file."""
    matches = [finder.find(row.name) for row in rows]
    if not any(matches):
        example = f", such as {rows[0].name}" if rows else ""
        raise ValueError(f"{path}: none of its images is in the source{example}.")
    matches = [
        [match for match in found if row.split and match[0].lower() == row.split.lower()] or found
        for row, found in zip(rows, matches, strict=True)
    ]
    splits = [{split for split, _ in found} for found in matches if found]
    if any(len(choice) > 1 for choice in splits):  # As train/1.png and test/1.png are.
        possible = set.union(*splits)
        meant = {split for split in possible if split.lower() in Path(path).stem.lower()}
        meant = meant or possible & {Path(path).parent.name}
        if len(meant) != 1:
            raise ValueError(
                f"{path} names images that are in each of the splits {sorted(possible)}. Put the "
                f"split in its own name, as in {max(possible)}.csv, or before each image's."
            )
        matches = [[match for match in found if match[0] in meant] for found in matches]
    for row, found in zip(rows, matches, strict=True):
        if len(found) > 1:
            raise ValueError(
                f"{path}: line {row.line} names {row.name}, which may be {found[0][1]} or "
                f"{found[1][1]}. Give its folder and extension, or pack only the images' folder."
            )
        if found:
            yield row, *found[0]
        else:
            reason = f"no such image, though line {row.line} of {path} lists it"
            findings.append(Finding("skipped", row.name, reason))
