"""Read WebDataset shards: tars in which the files that share a name up to a dot are one sample."""

import io
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastload._pack.report import Finding
from fastload._pack.values import ImageFile
from fastload._packer.inputs.archive_tree import Archive
from fastload._packer.inputs.archives import Place, archive_stem
from fastload._packer.inputs.classes import Label, number_labels
from fastload._packer.inputs.listing import SourceListing, SourceSplit, Value, unique_names
from fastload._packer.inputs.masks import mask_from_file
from fastload._packer.inputs.options import NONE, ReadOptions
from fastload._packer.inputs.scan import EXTENSIONS, LITTER, OTHER_IMAGES
from fastload._packer.inputs.split_names import (
    EVAL_WORDS,
    is_for_evaluation,
    shard_splits,
    split_word,
)

_IMAGES = (*EXTENSIONS, *OTHER_IMAGES)
_CLASS_KEYS = ("cls", "cls2", "class", "label")
_NUMBER_KEYS = (*_CLASS_KEYS, "index", "inx", "id", "count")
_TEXT_KEYS = ("txt", "text", "transcript", "caption")
_DATA_KEYS = (*_NUMBER_KEYS, *_TEXT_KEYS, "json", "npy")
_PICKLES = ("pyd", "pickle", "pkl", "pth", "pt")

Files = dict[str, Place]  # A sample's files, by what follows the first dot of their names.


def is_webdataset(archive: Archive, findings: list[Finding]) -> bool:
    """Whether most of an archive's images have other files of their sample beside them."""
    samples = {key: files for key, files in _samples(archive).items() if any(map(_is_image, files))}
    paired = sum(
        len(files) > 1 and any(_last(end) in _DATA_KEYS or f".{end}" in _IMAGES for end in files)
        for files in samples.values()
    )
    if 2 * paired <= len(samples):
        return False
    in_classes = len({key.rpartition("/")[0] for key in samples}) > 1
    if in_classes and not any(key in files for files in samples.values() for key in _CLASS_KEYS):
        reason = "read as folders; to keep the files beside each image as fields, pass --webdataset"
        findings.append(Finding("note", archive.path, reason))
        return False
    return True


def read_webdataset(
    root: str, archives: list[Archive], options: ReadOptions, findings: list[Finding]
) -> SourceListing:
    """The shards' samples, in the shards' order. `root` begins every archive's path."""
    allowed = ("splits", "unlabelled", "name_column", "label_column", "fields", "masks")
    options.allow_only("WebDataset shards", *allowed, "encoding", "webdataset")
    shards = [archive.path.removeprefix(root) for archive in archives]
    names = [""] * len(shards) if options.splits is False else shard_splits(shards)
    groups: dict[str, _Samples] = defaultdict(lambda: _Samples([], [], []))
    inner = {} if options.splits is False else _splits_within(archives, names)
    for archive, shard, outer in zip(archives, shards, names, strict=True):
        for key, files in _samples(archive).items():
            if any(map(_is_image, files)):
                name = inner.get(key.rpartition("/")[0], outer)
                groups[name].names.append(f"{shard}/{key}")
                groups[name].files.append(files)
                groups[name].holders.append(archive.path)
            else:
                findings.append(
                    Finding("note", f"{archive.path}/{key}", "left out: it has no image")
                )
    if not groups:
        raise ValueError(f"{archives[0].path} holds no images.")
    labels, fields, reading = {}, {}, []
    for name, group in groups.items():
        labels[name], fields[name], how = _choose(root, group, options, findings)
        reading.append(f"{name or 'The source'} is WebDataset shards: {how}.")
    classes, numbers, is_numbered = number_labels(labels, None)
    splits = []
    for name, group in sorted(groups.items()):
        is_labelled = any(label is not None for label in labels[name])
        if not (is_labelled or fields[name] or options.unlabelled or options.label_column == NONE):
            raise ValueError(f"{root}{group.names[0]} has no .cls file. Pass --unlabelled.")
        stems = [archive_stem(path) for path in dict.fromkeys(group.holders)]
        if not is_labelled and options.webdataset is None and _may_be_classes(stems):
            reason = "read as shards with no labels; if each tar is a class, pass --no-webdataset"
            findings.append(Finding("note", group.holders[0], reason))
        paths = [f"{key}.{group.image_of(at)}" for at, key in enumerate(group.names)]
        values = partial(_values, group, fields[name], options)
        for_evaluation = is_for_evaluation(name, root)
        digest = repr((options.masks, options.encoding))
        splits.append(
            SourceSplit(
                *(name, root, paths, numbers[name], is_labelled, for_evaluation),
                *(group, fields[name], values, digest),
            )
        )
    return SourceListing(classes, splits, findings, reading, is_numbered)


def _splits_within(archives: list[Archive], names: list[str]) -> dict[str, str]:
    """The split of each of the images' folders, if a val/ or test/ lies among training data."""
    folders = sorted(
        {
            member.rpartition("/")[0]
            for archive, name in zip(archives, names, strict=True)
            if not is_for_evaluation(name, "")
            for member in archive.members
            if _is_image(member.lower())
        }
    )
    held_out = [folder for folder in folders if EVAL_WORDS & {*folder.lower().split("/")}]
    if not held_out:
        return {}
    if not all(any(map(split_word, folder.split("/"))) for folder in folders):
        raise ValueError(
            f"The shards hold a folder {held_out[0]!r}, but also images in no split's folder. Put "
            "those in one, or pass --no-splits to merge them."
        )
    return dict(zip(folders, shard_splits(folders), strict=True))


def _may_be_classes(stems: list[str]) -> bool:
    """Shards are numbered in a series, unlike cat.tar and dog.tar, or ImageNet's n01440764.tar."""
    series = {re.sub(r"(?<![n\d])\d+", "", stem) for stem in stems}
    return len(series) == len(stems) > 1


@dataclass
class _Samples:
    names: list[str]
    files: list[Files]
    holders: list[str]
    image: str = ""  # The ending of each sample's image, if they have several.

    def image_of(self, position: int) -> str:
        return self.image or next(filter(_is_image, self.files[position]))

    def load(self, position: int) -> bytes:
        return self.files[position][self.image_of(position)].read()

    def file_of(self, position: int) -> str:
        return self.holders[position]


def _samples(archive: Archive) -> dict[str, Files]:
    """By key. A key that is used again, as in shards joined with `cat`, gets #2 and so on."""
    members = [(name, place) for name, place in archive.members.items() if place]
    if repeats := archive.reader.replaced:
        members = sorted([*repeats, *members], key=lambda member: member[1].offset)
    keys: list[str] = []
    samples: list[Files] = []
    latest: dict[str, Files] = {}
    for name, place in members:
        folder, slash, own = name.rpartition("/")
        stem, _, ending = own.partition(".")
        if not (stem and ending and LITTER.isdisjoint(folder.split("/"))):
            continue
        key, ending = folder + slash + stem, ending.lower()
        # Where keys repeat, only neighbours can be known to belong together.
        if key not in latest or (repeats and (key != keys[-1] or ending in latest[key])):
            latest[key] = {}
            keys.append(key)
            samples.append(latest[key])
        latest[key][ending] = place
    return dict(zip(unique_names(keys), samples, strict=True))


def _choose(
    root: str, group: _Samples, options: ReadOptions, findings: list[Finding]
) -> tuple[list[Label], list[str], str]:
    """A split's labels and fields, and a phrase that tells of them."""
    endings = list(dict.fromkeys(ending for files in group.files for ending in files))
    images = list(filter(_is_image, endings))
    if options.name_column or any(sum(map(_is_image, files)) > 1 for files in group.files):
        others = [end for end in images if end != options.masks]
        plain = [end for end in others if "." not in end]
        jpegs = [end for end in plain or others if _last(end) in ("jpg", "jpeg")]
        chosen = [options.name_column] if options.name_column else jpegs or plain or others
        if len(chosen) != 1 or chosen[0] not in images:
            raise ValueError(f"Cannot tell which of {images} is the image. Pass --name-column.")
        group.image, images = chosen[0], chosen
    label = options.label_column or next((key for key in _CLASS_KEYS if key in endings), None)
    for ending in endings:
        if _last(ending) in _PICKLES:
            reason = f"left out: the .{ending} files, since a pack holds no pickle"
            findings.append(Finding("note", root, reason))
    offered = [e for e in endings if e not in (*images, label) and _last(e) not in _PICKLES]
    fields = options.choose_fields(sorted(offered), root)
    if "label" in fields:
        raise ValueError("No field may be named 'label'. Name the fields to keep with --fields.")
    if options.masks and options.masks not in fields:
        raise ValueError(f"--masks takes one of the shards' endings, {fields}.")
    needed = [*fields, *filter(None, [group.image]), *({label} & {*endings})]
    labels: list[Label] = []
    for name, files in zip(group.names, group.files, strict=True):
        if missing := [ending for ending in needed if ending not in files]:
            raise ValueError(
                f"The sample {root}{name} has no {missing[0]!r}, which others have. Add it, or "
                "name the fields to keep with --fields."
            )
        try:
            labels.append(None if label in (None, NONE) else _label(files, str(label), options))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(
                f"Cannot read the label {label!r} of {root}{name}: {error!r}. --label-column takes "
                f"one of the endings {endings}, or a key of the .json files."
            ) from None
    told = (
        "no labels (--label-column names them)"
        if label in (None, NONE)
        else f"labels from {label!r}"
    )
    return labels, fields, f"images from {images}, {told}"


def _label(files: Files, key: str, options: ReadOptions) -> Label:
    label = (
        _parse(key, files[key], options) if key in files else json.loads(files["json"].read())[key]
    )
    if isinstance(label, bytes):
        label = label.decode(options.encoding or "utf-8")
    if type(label) not in (int, str):
        raise TypeError("a label is a whole number or a name")
    return label.strip() if isinstance(label, str) else int(label)


def _values(group: _Samples, fields: list[str], options: ReadOptions, position: int) -> list[Value]:
    return [partial(_parse, name, group.files[position][name], options) for name in fields]


def _parse(ending: str, place: Place, options: ReadOptions) -> Any:
    """As the webdataset library's `decode` would."""
    data, last = place.read(), _last(ending)
    if _is_image(ending):
        return mask_from_file(data) if ending == options.masks else ImageFile(data)
    if last in _NUMBER_KEYS or last in _TEXT_KEYS:
        text = data.decode(options.encoding or "utf-8")
        is_number = last in _NUMBER_KEYS and text.strip().removeprefix("-").isdecimal()
        return int(text) if is_number else text
    if last == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    return json.loads(data) if last == "json" else data


def _last(ending: str) -> str:
    return ending.rpartition(".")[2]


def _is_image(ending: str) -> bool:
    return f".{_last(ending)}" in _IMAGES
