"""Match the rows of label files to a source's images, and make classes of their labels."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._packer.inputs.label_file import Row, read_rows

Labelling = dict[str, str]  # A split's labels as written, by file, in sample order.


def read_labels(
    lists: Sequence[str],
    roots: dict[str, str],
    files: dict[str, list[str]],
    findings: list[Finding],
) -> dict[str, Labelling]:
    """The labelling of each split that the lists label. `roots` and `files` are by split."""
    for finding in sorted({finding for finding in findings if finding.kind == "ignored"}):
        for split, root in roots.items():  # A list may name what ImageFolder would ignore.
            if finding.path.startswith(root):
                files[split].append(finding.path.removeprefix(root))
    finder = _Finder(files)
    given: dict[str, dict[str, Row]] = defaultdict(dict)
    for path in lists:
        rows = read_rows(path, lambda name: bool(finder.find(name)))
        for row, split, file in _match(path, rows, finder, findings):
            earlier = given[split].setdefault(file, row)
            if earlier.label != row.label:
                raise ValueError(
                    f"{path}: line {row.line} labels {row.name} {row.label!r}, but line "
                    f"{earlier.line} labels it {earlier.label!r}. An image has one label."
                )
    listed = {}
    for split, named in given.items():
        if not any(row.label for row in named.values()):
            continue  # Named but not labelled, as a test split often is: as if it were not listed.
        listed[split] = {f: named[f].label for f in files[split] if f in named and named[f].label}
        for file in {*files[split]} - listed[split].keys():
            findings.append(Finding("note", roots[split] + file, "left out: no label is listed"))
    # The lists have now decided about every file in their splits.
    decided = tuple(roots[split] for split in listed)
    findings[:] = [f for f in findings if f.kind != "ignored" or not f.path.startswith(decided)]
    return listed


def class_list(
    folders: list[str], listed: dict[str, Labelling], findings: list[Finding]
) -> tuple[list[str], dict[str, int]]:
    """The classes, and each listed label's number. `folders` are the other splits' classes."""
    labels = {label for labelling in listed.values() for label in labelling.values()}
    are_numbers = all(label.isdecimal() and len(label) < 10 for label in labels)
    if labels <= {*folders} or not are_numbers or max(map(int, labels)) >= fmt.MAX_CLASSES:
        return _named_classes(folders, labels, findings)
    numbers = {label: int(label) for label in labels}
    largest = max(numbers.values())
    if not folders:
        if 0 not in numbers.values():
            findings.append(Finding("note", "0", "no images; the class keeps its label"))
        return [str(number) for number in range(largest + 1)], numbers
    by_value = {int(name): place for place, name in enumerate(folders) if name.isdecimal()}
    if len(by_value) == len(folders) and by_value.keys() >= {*numbers.values()}:  # 7 is "007".
        return folders, {label: by_value[number] for label, number in numbers.items()}
    if largest >= len(folders):
        raise ValueError(
            f"The label {largest} is listed, but numbers count the {len(folders)} sorted class "
            "folders from 0. List the folders' names instead."
        )
    reason = "listed label 0; numbers are taken to count the sorted class folders"
    findings.append(Finding("note", folders[0], reason))
    return folders, numbers


def _named_classes(
    folders: list[str], labels: set[str], findings: list[Finding]
) -> tuple[list[str], dict[str, int]]:
    spellings = {unicodedata.normalize("NFC", folder): folder for folder in folders}
    new = sorted(labels - spellings.keys())
    classes = sorted({*folders, *new})
    has_numbers = any(label.isdecimal() for label in new)
    alike: dict[str, str] = {}
    for label in new:
        bare = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", label).casefold()))
        if folders:
            findings.append(Finding("note", label, "a listed label that is no class folder"))
        elif alike.setdefault(bare, label) != label:
            reason = f"a class of its own, though it resembles {alike[bare]!r}"
            findings.append(Finding("note", label, reason))
        elif has_numbers and (not label.isdecimal() or label == new[-1]):
            reason = "no class number, so every listed label is taken for a name, and sorted"
            findings.append(Finding("note", label, reason))
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, {label: numbers[spellings.get(label, label)] for label in labels}


def _match(
    path: str, rows: list[Row], finder: "_Finder", findings: list[Finding]
) -> Iterator[tuple[Row, str, str]]:
    """Each row with its split and file."""
    matches = [finder.find(row.name) for row in rows]
    splits = [{split for split, _ in found} for found in matches if found]
    if any(len(choice) > 1 for choice in splits):  # As train/1.png and test/1.png are.
        possible = set.union(*splits)
        meant = {split for split in possible if split.lower() in Path(path).stem.lower()}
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
                f"{found[1][1]}. Give its folder and extension."
            )
        if found:
            yield row, *found[0]
        else:
            reason = f"no such image, though line {row.line} of {path} lists it"
            findings.append(Finding("skipped", row.name, reason))


class _Finder:
    """Finds the (split, file) pairs that a name may mean, however much of the path it gives."""

    def __init__(self, files: dict[str, list[str]]) -> None:
        self._splits = {*files}
        self._by_stem: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_path: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for split, names in files.items():
            for name in names:
                match, path = (split, name), _plain(name)
                self._by_stem[_stem(path.rpartition("/")[2]).lower()].append(match)
                for key in {path, _stem(path)} if "/" in path else ():
                    self._by_path[key].append(match)

    def find(self, name: str) -> list[tuple[str, str]]:
        parts = [part for part in _plain(name).split("/") if part not in ("", ".")]
        if not parts:
            return []
        # Whole paths are looked up first: every class may have its own 1.jpg.
        tails = ("/".join(parts[start:]) for start in range(len(parts) - 1))
        candidates = next((self._by_path[tail] for tail in tails if tail in self._by_path), None)
        last = parts[-1].lower()
        if candidates is None:
            candidates = [m for key in {last, _stem(last)} for m in self._by_stem.get(key, [])]
        if named := self._splits.intersection(parts[:-1]):
            candidates = [match for match in candidates if match[0] in named]
        scores = [_fit(parts, split, file) for split, file in candidates]
        best = max(scores, default=None)
        return [
            m for m, score in zip(candidates, scores, strict=True) if score == best and any(score)
        ]


def _fit(parts: list[str], split: str, file: str) -> tuple[int, int]:
    """How many of a name's folders agree with a file's, and how exactly its last part does."""
    *folders, own = _plain(f"{split}/{file}" if split else file).split("/")
    spellings = [own, _stem(own), own.lower(), _stem(own).lower()]
    asked = [parts[-1], parts[-1], parts[-1].lower(), parts[-1].lower()]
    exactness = max((4 - i for i in range(4) if spellings[i] == asked[i]), default=0)
    pairs = list(zip(reversed(parts[:-1]), reversed(folders), strict=False))
    # Any folder that differs means another file, except in the position of the split's folder.
    inside = pairs[: len(folders) - bool(split)]
    if not exactness or any(ours != theirs for ours, theirs in inside):
        return 0, 0
    return sum(ours == theirs for ours, theirs in pairs), exactness


def _plain(name: str) -> str:
    """Windows writes backslashes, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]  # noqa: PTH122 (a Path costs more than the call)
