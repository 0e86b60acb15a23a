"""Work out a source folder's splits, classes and samples."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._packer.inputs.caffe import Database, database_file
from fastload._packer.inputs.labels import Labelling, class_list, read_labels
from fastload._packer.inputs.scan import EXTENSIONS, holds_images, list_folder, list_images
from fastload._storage.faults import raise_if_machine_fault

_EVAL_WORDS = {"val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing"}
_SPLIT_WORDS = {"train", "training", "trainval"} | _EVAL_WORDS
# A split word may take only these suffixes: "trainset" is a split, but "trainer" is not.
_JOINED = re.compile(
    f"({'|'.join(sorted(_SPLIT_WORDS))})"
    "((?:data)?sets?|data|images?|imgs?|pics|photos|files|samples|split|dir|folder)?"
)


@dataclass(frozen=True)
class SourceSplit:
    """A split's files in sample order, or the keys of a Caffe `database`."""

    name: str
    root: str
    files: list[str]
    labels: NDArray[np.int32]
    labelled: bool
    for_evaluation: bool
    database: Database | None = None

    def path(self, position: int) -> str:
        """A sample's path."""
        return self.root + self.files[position]

    def file_of(self, position: int) -> str:
        """The file that holds a sample."""
        return self.database.file if self.database else self.path(position)


@dataclass(frozen=True)
class SourceListing:
    """Everything that a pack will hold."""

    classes: list[str]
    splits: list[SourceSplit]
    findings: list[Finding]


def read_source(
    src: str, *, splits: bool | None, unlabelled: bool, labels: Sequence[str] = ()
) -> SourceListing:
    """Scan `src`. `splits` says whether its folders are splits; None decides by their names."""
    root = src if src.endswith("/") else src + "/"
    if file := database_file(src):
        if labels:
            raise ValueError(f"{src} is a Caffe database, which has its labels. Drop --labels.")
        return _read_database(root, file)
    findings: list[Finding] = []
    folders = _visible_folders(root, findings)
    if splits is None:
        names = _guess_splits(root, folders, findings)
        if not names and not labels:
            _note_possible_splits(root, folders, findings)
    else:
        names = [name for name in folders if splits and holds_images(f"{root}{name}/")]
        if splits and not names:
            raise ValueError(f"{src} has no folders with images, so it has no splits.")
    if not names:
        roots, class_folders = {"": root}, {"": folders}
    else:
        for name in sorted({*folders} - {*names}):
            reason = "left out: not a split that holds images in the same class folders"
            findings.append(Finding("note", root + name, reason))
        roots = {name: _split_root(root, name) for name in names}
        class_folders = {name: _visible_folders(roots[name], findings) for name in names}
        _note_loose_images(root, findings)

    listed: dict[str, Labelling] = {}
    if labels:
        files = {name: _all_images(roots[name], class_folders[name], findings) for name in roots}
        listed = read_labels(labels, roots, files, findings)
    labelled = _labelled({name: roots[name] for name in roots if name not in listed}, class_folders)
    from_folders = sorted({folder for folders in labelled.values() for folder in folders})
    classes, numbers = class_list(from_folders, listed, findings)
    if len(classes) == 1 and not listed:
        reason = "the only class; if its own folders are the classes, pack it, not its parent"
        findings.append(Finding("note", roots[next(iter(labelled))] + classes[0], reason))
    _note_unshared_classes(roots, labelled, findings)
    found = []
    for name, path in roots.items():
        if name in listed:
            found.append(_listed_split(name, path, listed[name], numbers))
        elif name in labelled:
            found.append(_labelled_split(name, path, labelled[name], classes, findings))
        else:
            found.append(_unlabelled_split(name, path, class_folders[name], unlabelled, findings))
    return SourceListing(classes, found, sorted(set(findings)))


def _read_database(root: str, file: str) -> SourceListing:
    database = Database(file)
    labels = database.read_labels()
    classes = [str(label) for label in range(labels.max() + 1)]
    split = SourceSplit("", root, database.names, labels, bool(classes), False, database)
    return SourceListing(classes, [split], [])


def _guess_splits(root: str, folders: list[str], findings: list[Finding]) -> list[str]:
    """The folders that are splits, or none if they are classes, such as car, plane and train."""
    candidates = [name for name in folders if _words(name) & _SPLIT_WORDS]
    if not candidates:
        return []
    filled = [name for name in folders if holds_images(f"{root}{name}/")]
    # "train_images" and "test_images" are splits, since only the split word differs.
    rests = {name: _words(name) - _SPLIT_WORDS for name in candidates if name in filled}
    kinds = [(_words(name), rest) for name, rest in rests.items()]
    exact = {
        name
        for name, rest in rests.items()
        if name.lower() in _SPLIT_WORDS
        or any(rest == other and words != _words(name) for words, other in kinds)
    }
    # "train_2017" and "seg_test" are splits only if they hold classes: "test_tube" holds images.
    classes = {name: _class_folders(f"{root}{name}/") for name in candidates}
    named = exact | {name for name in candidates if classes[name]}
    known_classes = {folder for name in named for folder in classes[name]}
    convincing = len(exact) >= 2 or 2 * len(named) > len(filled)
    if len(named) == len(filled) or (known_classes and convincing):
        return [
            name
            for name in filled
            if name in named or known_classes & _class_folders(f"{root}{name}/")
        ]
    for name in named:
        if classes[name]:
            reason = "taken for a class, like its neighbours; if they are splits, pass --splits"
            findings.append(Finding("note", root + name, reason))
    return []


def _note_possible_splits(root: str, folders: list[str], findings: list[Finding]) -> None:
    """Splits may have any name, such as fold1, but classes seldom hold the same folders."""
    shared: set[str] = set()
    for name in folders:
        own = _class_folders(f"{root}{name}/")
        shared = shared & own if shared else own
        if len(shared) < 2:
            return
    if len(folders) > 1:
        reason = (
            f"its folders are taken for classes, though each holds {min(shared)} and "
            f"{max(shared)}; if they are splits, pass --splits"
        )
        findings.append(Finding("note", root, reason))


def _split_root(root: str, name: str) -> str:
    """Unzipping often gives train/train/, whose inner folder is no class."""
    folders, images = list_folder(f"{root}{name}/", [])
    is_doubled = [folder for folder in folders if folder[0] != "."] == [name] and not images
    return root + f"{name}/" * (2 if is_doubled else 1)


def _class_folders(root: str) -> set[str]:
    """A folder's visible subfolders that hold images, unless its loose images outnumber them."""
    try:
        folders, images = list_folder(root, [])
    except OSError as error:
        raise_if_machine_fault(error, root)
        return set()
    found = {name for name in folders if name[0] != "." and holds_images(f"{root}{name}/")}
    return found if len(found) >= len(images) else set()


def _labelled(roots: dict[str, str], folders: dict[str, list[str]]) -> dict[str, list[str]]:
    """The class folders of each split that has them."""
    known = {folder for name in roots if len(folders[name]) > 1 for folder in folders[name]}
    return {
        name: folders[name]
        for name, root in roots.items()
        if any(holds_images(f"{root}{folder}/") for folder in folders[name])
        # A lone folder that is no class elsewhere, as in val/images/, would shift every label.
        and not (known and known.isdisjoint(folders[name]))
    }


def _labelled_split(
    name: str, root: str, folders: list[str], classes: list[str], findings: list[Finding]
) -> SourceSplit:
    _note_loose_images(root, findings)
    present = set(folders)
    files: list[str] = []
    counts = []
    for folder in classes:
        images = list_images(root, folder + "/", findings) if folder in present else []
        if not images:
            findings.append(Finding("note", root + folder, "no images; the class keeps its label"))
        files += images
        counts.append(len(images))
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), counts)
    return SourceSplit(name, root, files, labels, True, _is_for_evaluation(name, root))


def _listed_split(name: str, root: str, listed: Labelling, numbers: dict[str, int]) -> SourceSplit:
    labels = np.array([numbers[label] for label in listed.values()], np.int32)
    return SourceSplit(name, root, list(listed), labels, True, _is_for_evaluation(name, root))


def _all_images(root: str, folders: list[str], findings: list[Finding]) -> list[str]:
    _, files = list_folder(root, findings)
    for folder in folders:
        files += list_images(root, folder + "/", findings)
    return files


def _unlabelled_split(
    name: str, root: str, folders: list[str], allowed: bool, findings: list[Finding]
) -> SourceSplit:
    files = _all_images(root, folders, findings)
    if not files:
        ignored = next((found.path for found in findings if found.kind == "ignored"), None)
        raise ValueError(
            f"{root} holds no images. Expected {' '.join(EXTENSIONS)} files."
            + (f" ImageFolder ignores such files as {ignored}: rename them." if ignored else "")
        )
    if not allowed:
        other_way = f" Or pack the other splits alone; if {name!r} is a class, pass --no-splits."
        raise ValueError(
            f"{root} holds images but no class folders, so they have no labels. Pass --labels "
            "FILE with their labels, move them into one folder a class, or pass --unlabelled to "
            "give them the label -1." + (other_way if name else "")
        )
    labels = np.full(len(files), fmt.NO_LABEL, np.int32)
    return SourceSplit(name, root, files, labels, False, _is_for_evaluation(name, root))


def _visible_folders(root: str, findings: list[Finding]) -> list[str]:
    folders, _ = list_folder(root, findings)
    for name in folders:
        if name.startswith("."):
            findings.append(Finding("note", root + name, "left out: a hidden folder"))
    return [name for name in folders if not name.startswith(".")]


def _note_loose_images(root: str, findings: list[Finding]) -> None:
    for name in list_folder(root, [])[1]:
        findings.append(Finding("note", root + name, "left out: not in a class folder"))


def _note_unshared_classes(
    roots: dict[str, str], labelled: dict[str, list[str]], findings: list[Finding]
) -> None:
    for name, folders in labelled.items():
        others = {folder for other in labelled if other != name for folder in labelled[other]}
        if others and others.isdisjoint(folders):
            reason = "shares no class with another split; labels count the classes of all splits"
            findings.append(Finding("note", roots[name], reason))


def _is_for_evaluation(name: str, root: str) -> bool:
    if not name:  # `fastload pack imagenet/val val.lmdb` packs a validation split too.
        return Path(os.path.normpath(Path(root).absolute())).name.lower() in _EVAL_WORDS
    return bool(_words(name) & _EVAL_WORDS) and "train" not in name.lower()


def _words(name: str) -> set[str]:
    """The words of a name such as train_set, TrainSet or trainset."""
    words: set[str] = set()
    for run in re.findall("[A-Za-z]+", name):
        is_known = _JOINED.fullmatch(run.lower())
        for word in [run] if is_known else re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", run):
            joined = _JOINED.fullmatch(word.lower())
            words.update(filter(None, joined.groups()) if joined else [word.lower()])
    return words
