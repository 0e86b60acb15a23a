"""Notes on readings that are allowed, but often a mistake. Each names the flag that decides."""

import os
import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from fastload._pack.report import Finding
from fastload._packer.inputs.listing import SourceListing, SourceSplit
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import EVAL_WORDS, SPLIT_WORDS, split_word, words

_LISTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".mat")
_NOT_LISTS = re.compile("readme|licen[cs]e|sample_?submission", re.IGNORECASE)
_LIST_FOLDERS = (
    "annotations",
    "meta",
    "labels",
    "devkit",
    "ImageSets/Main",
    "ImageSets/Segmentation",
)
_MASK_WORDS = {
    "mask",
    "masks",
    "segmentation",
    "segmentations",
    "trimaps",
    "gt",
    "annotations",
    "labels",
}
_IMAGE_WORDS = {"images", "image", "img", "imgs", "jpeg", "jpg", "photos"}
_ON_THE_IMAGE = re.compile(
    r"box|bbox|mask|keypoint|landmark|objects|polygon|^[xy]_?(min|max|[12])$", re.IGNORECASE
)
_FEW = 4


def note_class_counts(source: SourceListing) -> list[Finding]:
    """One class for everything, or one for each image."""
    splits = [split for split in source.splits if split.labelled]
    if not splits:
        return []
    labels = np.concatenate([split.labels for split in splits])
    used = np.unique(labels[labels >= 0])
    if len(used) == 1:
        reason = (
            "the only class; if its own folders are the classes, pack it, not its parent, and if "
            "the labels are elsewhere, pass --labels, --label-column or --labels-from"
        )
        return [Finding("note", splits[0].root + source.classes[used[0]], reason)]
    if len(used) == len(labels) >= _FEW:
        reason = (
            "each image is a class of its own; if that is wrong, pass --label-column or --labels"
        )
        return [Finding("note", splits[0].root or "The source", reason)]
    return []


def note_unscaled_field(root: str, name: str) -> list[Finding]:
    """For a plain field of a split whose images may be shrunk."""
    reason = (
        f"the field {name!r} is not scaled with shrunk images; if it is in pixels, pass --size none"
    )
    return [Finding("note", root or "The source", reason)] if _ON_THE_IMAGE.search(name) else []


def note_unshared_classes(
    roots: dict[str, str], labelled: dict[str, list[str]], findings: list[Finding]
) -> None:
    """A split whose class folders no other has."""
    for name, folders in labelled.items():
        others = {folder for other in labelled if other != name for folder in labelled[other]}
        if others and others.isdisjoint(folders):
            reason = "shares no class with another split; labels count the classes of all splits"
            findings.append(Finding("note", roots[name], reason))


def note_folder_doubts(tree: Tree, split: SourceSplit, findings: list[Finding]) -> None:
    """Class folders that may be something else, and lists that would part the images."""
    below: dict[str, set[str]] = defaultdict(set)
    for folder in {file.rpartition("/")[0] for file in split.files}:
        top, _, rest = folder.partition("/")
        below[top].add(rest.partition("/")[0])
    deep = sorted(top for top, inner in below.items() if len(inner) > 1 and "" not in inner)
    is_noted = any(found.path == split.root and "--splits" in found.reason for found in findings)
    # One name within every class, as in Tiny ImageNet's n01443537/images/, is no deeper class.
    inner_names = set().union(*(inner - {top} for top, inner in below.items()))
    are_all_deep = len(inner_names) > 1 and "" not in inner_names
    if len(below) > 1 and (2 * len(deep) >= len(below) or are_all_deep) and not is_noted:
        top = (deep or sorted(below))[0]
        reason = (
            f"taken for one class, though it holds only folders, such as {min(below[top])}; if "
            "those are the classes, pass --labels-from folder, or --labels-from path"
        )
        findings.append(Finding("note", split.root + top, reason))
    masks = sorted(top for top in below if words(top) & _MASK_WORDS)
    if masks and any(words(top) & _IMAGE_WORDS for top in below):
        reason = f"taken for a class; if it holds masks, pass --masks {masks[0]}"
        findings.append(Finding("note", split.root + masks[0], reason))
    elif len(below) > 1 and all(
        words(top) & {*_IMAGE_WORDS, "part", "batch", "shard"} for top in below
    ):
        reason = (
            "taken for a class; if it is only a part of the images, pass --labels or --unlabelled"
        )
        findings.append(Finding("note", split.root + min(below), reason))
    if not split.name and not split.for_evaluation and not split_word(split.root.split("/")[-2]):
        lists = _lists_near(
            tree,
            split.root,
            len(below) > 1 and bool(words(split.root.split("/")[-2]) & _IMAGE_WORDS),
        )
        if parting := [path for path in lists if words(path.rpartition("/")[2]) & EVAL_WORDS]:
            reason = (
                "not read, so any test images are packed with the rest; to part them, "
                "pass the lists with --labels"
            )
            findings.append(Finding("note", parting[0], reason))


def note_merged_splits(split: SourceSplit, options: ReadOptions, findings: list[Finding]) -> None:
    """Images from a folder named val or test, in a split that is not for evaluation."""
    if split.for_evaluation or options.splits is False or options.split_column:
        return
    for folder in sorted({file.rpartition("/")[0] for file in split.files}):
        parts = folder.split("/")
        for depth, part in enumerate(parts):
            if (own := words(part)) & EVAL_WORDS and own - SPLIT_WORDS <= {
                *_IMAGE_WORDS,
                "set",
                "data",
            }:
                pattern = "'^(?P<label>[^/]+)/(?P<split>[^/]+)/'"
                way = (
                    f"pack the folder above it, or pass --labels-from {pattern}"
                    if depth
                    else "pass --splits"
                )
                reason = f"packed with the other images; if it is a split, {way}"
                findings.append(Finding("note", split.root + "/".join(parts[: depth + 1]), reason))
                return


def likely_labels(tree: Tree, source: str, root: str, files: list[str]) -> str:
    """Sentences on where the labels of images with no class folders seem to be."""
    names = {
        found[1]
        for file in files[:: len(files) // 64 + 1]
        if (found := re.match(r"(\D+?)[._ -]*\d+\.\w+$", file))
    }
    hint = f"Their names suggest {sorted(names)[:3]}, which --labels-from name takes. " * (
        len(names) > 1
    )
    lists = list(dict.fromkeys(_lists_near(tree, root, True) + _lists_near(tree, source, False)))
    return hint + f"They may be in {' or '.join(lists[:4])}. " * bool(lists)


def _lists_near(tree: Tree, root: str, with_parent: bool) -> list[str]:
    parent = os.path.dirname(root.rstrip("/"))  # noqa: PTH120 (keeps the user's spelling)
    tops = [root, *[f"{parent or '.'}/"] * with_parent]
    found = []
    for folder in (
        top + inner for top in tops for inner in ("", *(f"{f}/" for f in _LIST_FOLDERS))
    ):
        with suppress(OSError):
            names = sorted(
                name for name in tree.entries(folder)[1] if name.lower().endswith(_LISTS)
            )
            found += [folder + name for name in names if not _NOT_LISTS.search(name)]
    return found
