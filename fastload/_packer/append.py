"""Fit a source to the pack that it is appended to.

An append writes only new files, in a folder `append-N` of each split, and then replaces the
manifest. So open readers are undisturbed, and a kill leaves the old pack or the new.
"""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.locations import Reader, locate, manifest_at, reader_of
from fastload._pack.report import Finding
from fastload._packer.inputs.classes import bare_name
from fastload._packer.inputs.listed import TAGS_FIELD
from fastload._packer.inputs.listing import SourceListing, SourceSplit, check_split_name
from fastload._packer.inputs.split_names import is_for_evaluation
from fastload._packer.settings import PackSettings
from fastload._storage.store import Store


class OldPack:
    """The pack as it stands. `dst` may name one of its splits, or a new one."""

    def __init__(self, dst: Path | Store, *, may_merge: bool) -> None:
        self._may_merge = may_merge
        try:
            found = locate(dst)
        except FileNotFoundError as error:
            if "no such bucket" in str(error):
                raise
            raise FileNotFoundError(
                f"There is no pack at {dst} to append to. Drop --append to make one."
            ) from None
        self.path, self.manifest, self.named = found.location, found.manifest, found.named
        self.splits = {split.name: split for split in self.manifest.splits}
        self.samples = sum(split.samples for split in self.manifest.splits)

    def reader(self, split: fmt.Split) -> Reader:
        return reader_of(self.path, self.manifest, split)

    def read_again(self) -> fmt.Manifest:
        """The manifest that is there now."""
        return manifest_at(self.path)

    def settings(self, given: dict[str, Any]) -> PackSettings:
        """Its own. `given` holds the arguments that the caller changed from their defaults."""
        own = PackSettings(**self.manifest.settings)
        for name, value in given.items():
            if name not in ("shard_size", "shuffle") and value != asdict(own)[name]:
                raise ValueError(
                    f"{self.path} was packed with {name}={asdict(own)[name]}, not {value}. An "
                    f"append takes the pack's settings: drop --{name.replace('_', '-')}."
                )
        return replace(own, **given)

    def target(self, name: str, for_evaluation: bool) -> tuple[str, bool]:
        """The split that takes a source's, and whether it is treated as one for evaluation."""
        names = list(self.splits)
        if self.named and name not in ("", self.named):
            raise ValueError(f"The source has a split {name!r}. Append it to {self.path} itself.")
        name = check_split_name(name or self.named or "")
        if name and "" in self.splits:
            raise ValueError(
                f"{self.path} has no splits, so {name!r} would be merged with its samples. Append "
                "that split's own folder, if you mean that."
            )
        if not name and len(names) > 1:
            raise ValueError(
                f"{self.path} has the splits {names}. Say which takes the samples, as in "
                f"{self.path / names[0]}."
            )
        if not name:
            name, old = names[0], self.splits[names[0]]
            if for_evaluation and not (self._may_merge or is_for_evaluation(name, old.source)):
                raise ValueError(
                    f"The source is named as data for evaluation, but {self.path} is not. Pack it "
                    "apart, or pass --no-splits to merge it."
                )
        if name in self.splits:
            return name, self.splits[name].originals
        if alike := [old for old in names if old.lower() == name.lower()]:
            raise ValueError(f"The pack spells the split {name!r} as {alike[0]!r}. Use that.")
        return name, for_evaluation

    def fit(self, source: SourceListing) -> SourceListing:
        """The source with the pack's labels and splits. New classes are numbered last."""
        classes, labels = self._classes(source)
        splits = []
        for split in source.splits:
            counts_classes = TAGS_FIELD in split.fields and source.classes and not split.labelled
            if counts_classes and self.manifest.classes not in ([], source.classes):
                raise ValueError(
                    f"The field {TAGS_FIELD!r} counts the source's classes, which are not the "
                    "pack's. Give it the same classes in the same order, or pack both together."
                )
            name, for_evaluation = self.target(split.name, split.for_evaluation)
            split = replace(
                split, name=name, for_evaluation=for_evaluation, labels=labels[split.labels]
            )
            splits.append(
                self._fit_split(split, self.splits[name]) if name in self.splits else split
            )
        # That the source lacks some of the classes is no news in an append.
        findings = [found for found in source.findings if not found.reason.startswith("no images;")]
        if source.is_numbered and not classes[0].isdecimal():
            reason = "label 0; the source's numbers are taken to count the pack's classes"
            findings.append(Finding("note", classes[0], reason))
        if not source.is_numbered:
            findings += self._doubtful_classes(classes[len(self.manifest.classes) :])
        return replace(source, classes=classes, splits=splits, findings=findings)

    def _doubtful_classes(self, new: list[str]) -> list[Finding]:
        """Notes for new classes that may be old ones under another name."""
        old = {bare_name(name): name for name in self.manifest.classes}
        are_numbers = bool(old) and all(map(str.isdecimal, old.values()))
        notes = []
        for name in new:
            if (alike := old.get(bare_name(name))) is not None:
                reason = f"a new class, though it resembles the pack's {alike!r}"
                notes.append(Finding("note", name, reason))
            elif are_numbers and not name.isdecimal():
                reason = "a new class, since the pack's have only numbers for names"
                notes.append(Finding("note", name, reason))
        return notes

    def _classes(self, source: SourceListing) -> tuple[list[str], Any]:
        """All the classes, and the new label of each of the source's, with -1 last."""
        old = self.manifest.classes
        places: dict[str, int] = {name: place for place, name in enumerate(old)}
        if source.is_numbered and old != list(map(str, range(len(old)))):
            by_value = {int(name): place for name, place in places.items() if name.isdecimal()}
            if len(by_value) == len(old) and not source.splits[0].is_converted:
                # As for a list beside class folders, a file's 7 means the class "007".
                labels = np.full(len(source.classes) + 1, fmt.NO_LABEL, np.int32)
                for number in np.unique(np.concatenate([s.labels for s in source.splits])).tolist():
                    if number >= 0:
                        labels[number] = (
                            by_value[number]
                            if number in by_value
                            else places.setdefault(str(number), len(places))
                        )
                return list(places), labels
            if len(source.classes) > len(old) or by_value:
                raise ValueError(
                    f"The labels are numbers up to {source.classes[-1]}, but {self.path} has "
                    f"{len(old)} named classes, such as {old[0]!r}. Give the labels as names."
                )
            return old, np.array([*range(len(source.classes)), fmt.NO_LABEL], np.int32)
        found = [places.setdefault(name, len(places)) for name in source.classes]
        return list(places), np.array([*found, fmt.NO_LABEL], np.int32)

    def _fit_split(self, split: SourceSplit, old: fmt.Split) -> SourceSplit:
        names = [field.name for field in old.fields]
        if {*names} != {*split.fields}:
            raise ValueError(
                f"The samples of {self.path} have the fields {names}, but {split.path(0)} has "
                f"{list(split.fields)}. Give it the same."
            )
        if split.labelled != old.labelled and old.samples:
            lacking = "the pack's samples" if split.labelled else "the new samples"
            raise ValueError(
                f"Only some samples would have labels: {lacking} have none. Pack them apart."
            )
        if not split.root:  # A Python dataset's names say nothing of what it holds.
            return split
        reader = self.reader(old)
        numbers = {os.path.normpath(path): number for number, path in enumerate(reader.paths())}
        columns = [reader.column(name).rows["checksum"] for name in split.fields]
        columns = [reader.rows["label"], reader.rows["checksum"], *columns]
        found = (
            (at, numbers.get(os.path.normpath(split.path(at)))) for at in range(len(split.files))
        )
        packed = {
            at: tuple(int(c[number]) for c in columns) for at, number in found if number is not None
        }
        return replace(split, packed=packed)
