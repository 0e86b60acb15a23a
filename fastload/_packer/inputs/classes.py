"""Make one list of classes of the labels that a source gives."""

import unicodedata

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._packer.inputs.listing import unique_names

Label = int | str | None


def number_labels(
    labels: dict[str, list[Label]], known: list[str] | None
) -> tuple[list[str], dict[str, NDArray[np.int32]], bool]:
    """The classes, each split's labels as numbers, and whether the classes have no names.

    Unlike a label file's text, these labels have types: the string "7" is a name.
    """
    distinct = {label for own in labels.values() for label in own}
    names = sorted(label for label in distinct if isinstance(label, str))
    numbers = {label for label in distinct if isinstance(label, int)} - {fmt.NO_LABEL}
    if numbers and names:
        raise ValueError(
            f"Some labels are numbers, such as {min(numbers)}, and some are names, such as "
            f"{names[0]!r}. Give one kind."
        )
    if wrong := [number for number in numbers if not 0 <= number < fmt.MAX_CLASSES]:
        raise ValueError(
            f"The label {wrong[0]} is not from -1 to {fmt.MAX_CLASSES:,}. Make it a string, or "
            "keep it as a field of another name."
        )
    count = max(numbers, default=-1) + 1
    is_numbered = count > len(known or ())
    given = [] if is_numbered else unique_names(known or [])
    classes = (
        list(map(str, range(count))) if is_numbered else [*given, *sorted({*names} - {*given})]
    )
    places: dict[Label, int] = {number: number for number in numbers}
    places.update((name, place) for place, name in enumerate(classes))
    arrays = {
        split: np.array([places.get(label, fmt.NO_LABEL) for label in own], np.int32)
        for split, own in labels.items()
    }
    return classes, arrays, is_numbered


def class_list(
    folders: list[str], labels: set[str], findings: list[Finding]
) -> tuple[list[str], dict[str, int]]:
    """The classes, and each listed label's number. `folders` are the other splits' classes."""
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


def bare_name(name: str) -> str:
    """A class's name less its case, punctuation and leading zeros, to tell which look alike."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())).lstrip("0")


def _named_classes(
    folders: list[str], labels: set[str], findings: list[Finding]
) -> tuple[list[str], dict[str, int]]:
    spellings = {unicodedata.normalize("NFC", folder): folder for folder in folders}
    new = sorted(labels - spellings.keys())
    classes = sorted({*folders, *new})
    has_numbers = any(label.isdecimal() for label in new)
    alike: dict[str, str] = {}
    for label in new:
        bare = bare_name(label)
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
