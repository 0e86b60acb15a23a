"""Work out a source folder's splits, classes and samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._packer.inputs import doubts
from fastload._packer.inputs.caffe import database_file, read_database
from fastload._packer.inputs.classes import class_list
from fastload._packer.inputs.label_file import METADATA_FILES
from fastload._packer.inputs.labels import Listed, labels_from_paths, read_labels
from fastload._packer.inputs.listed import TAGS_FIELD, Group, group_rows, listed_split
from fastload._packer.inputs.listing import SourceListing, SourceSplit
from fastload._packer.inputs.masks import MaskFolder
from fastload._packer.inputs.options import NONE, ReadOptions
from fastload._packer.inputs.scan import EXTENSIONS, Tree
from fastload._packer.inputs.split_folders import guess_splits, note_possible_splits, split_root
from fastload._packer.inputs.split_names import is_for_evaluation
from fastload._packer.inputs.table import Row
from fastload._platform.paths import with_slashes

# Label files that are read unasked: Hugging Face's and Roboflow's.
_KNOWN_LISTS = (*METADATA_FILES, "_annotations.coco.json", "_classes.csv")


def read_source(
    src: str, *, splits: bool | None, unlabelled: bool, labels: Sequence[str] = ()
) -> SourceListing:
    """Scan plain folders, or a Caffe database, and read no label file but those in `labels`."""
    root = with_slashes(src).removesuffix("/") + "/"
    if file := database_file(src):
        return read_database(root, file)
    return FolderReader(Tree(), root, ReadOptions(splits, unlabelled, labels)).read(
        finds_lists=False
    )


class FolderReader:
    """Reads one source. `options.splits` says whether its folders are splits; None goes by name."""

    def __init__(self, tree: Tree, root: str, options: ReadOptions) -> None:
        self._tree, self._root, self._options = tree, root, options
        self._findings: list[Finding] = []
        self._masks = MaskFolder(tree, options.masks, root) if options.masks else None
        self._roots = self._find_splits()
        if self._masks:
            for path in self._roots.values():
                self._masks.hide_in(path)
        self._folders = {name: self._visible_folders(path) for name, path in self._roots.items()}

    def read(self, *, finds_lists: bool = True, only_listed: bool = False) -> SourceListing:
        """With `only_listed`, splits that no list speaks of are left out."""
        options, findings = self._options, self._findings
        lists = [(self._list_path(path), None) for path in options.labels]
        listed, files = self._read_lists([*lists] or (self._found_lists() if finds_lists else []))
        groups, used, class_folders = group_rows(
            listed, self._root, self._roots, files, options, findings
        )
        # The lists have now decided about every file in their splits.
        decided = tuple(self._roots[name] for name in used if options.masks is None)
        findings[:] = [f for f in findings if f.kind != "ignored" or not f.path.startswith(decided)]
        unlisted = {name: path for name, path in self._roots.items() if name not in used}
        if only_listed:
            findings += [
                Finding("note", path, "left out: not listed") for path in unlisted.values()
            ]
            unlisted = {}
        labelled = self._labelled(unlisted)
        from_folders = sorted(class_folders.union(*labelled.values()))
        labels = listed.tags.union(*(group.labels for group in groups))
        if listed.classes and {*listed.classes} >= {*labels, *from_folders}:
            classes, numbers = listed.classes, {name: n for n, name in enumerate(listed.classes)}
        elif listed.classes and listed.is_annotation:
            raise ValueError(
                f"{from_folders[0]} is a class folder, but no category. Pack its split alone."
            )
        else:
            classes, numbers = class_list(from_folders, labels, findings)
        found = [self._listed_split(group, classes, numbers) for group in groups]
        for name, path in unlisted.items():
            found.append(
                self._labelled_split(name, path, classes)
                if name in labelled
                else self._unlabelled_split(name, path)
            )
        found = [
            replace(s, store=self._tree.store(s.root, s.files))
            for s in sorted(found, key=lambda s: s.name)
        ]
        self._require_fields(found)
        doubts.note_unshared_classes(self._roots, labelled, findings)
        for split in found:
            if split.name in labelled and options.splits is None:
                doubts.note_folder_doubts(self._tree, split, findings)
            doubts.note_merged_splits(split, options, findings)
        reading = [*listed.reading, *self._reading(groups, found, labelled)]
        is_numbered = (
            bool(labels)
            and not from_folders
            and not listed.classes
            and classes == list(map(str, range(len(classes))))
        )
        return SourceListing(classes, found, sorted(set(findings)), reading, is_numbered)

    def _find_splits(self) -> dict[str, str]:
        """Each split's folder."""
        tree, root, options, findings = self._tree, self._root, self._options, self._findings
        folders = self._visible_folders(root)
        if options.splits is None:
            names = guess_splits(tree, root, folders, findings)
            if not (names or options.labels or options.labels_from):
                note_possible_splits(tree, root, folders, findings)
        else:
            names = [
                name for name in folders if options.splits and tree.holds_images(f"{root}{name}/")
            ]
            if options.splits and not names:
                raise ValueError(f"{root} has no folders with images, so it has no splits.")
        if not names:
            return {"": root}
        for name in sorted({*folders} - {*names}):
            reason = "left out: not a split that holds images in the same class folders"
            findings.append(Finding("note", root + name, reason))
        self._note_loose_images(root)
        return {name: split_root(tree, root, name) for name in names}

    def _list_path(self, path: str) -> str:
        """A list may lie in the source, and so within an archive."""
        is_inside = not Path(path).exists() and self._tree.is_file(self._root + path)
        return self._root + path if is_inside else path

    def _found_lists(self) -> list[tuple[str, str | None]]:
        """Known label files, beside images that have no class folders."""
        found: list[tuple[str, str | None]] = []
        places: list[tuple[str | None, str]] = [*self._roots.items()]
        for name, root in places + [(None, self._root)] * ("" not in self._roots):
            paths = [root + file for file in _KNOWN_LISTS if self._tree.is_file(root + file)]
            if not paths or self._options.labels_from or self._options.class_name:
                continue
            own = self._roots if name is None else [name]
            is_asked_for = self._options.fields or self._options.label_column
            if not is_asked_for and any(len(self._filled_folders(split)) > 1 for split in own):
                reason = (
                    f"not read, since there are class folders; to read it, pass --labels {paths[0]}"
                )
                self._findings.append(Finding("note", paths[0], reason))
            elif len(paths) > 1:
                raise ValueError(
                    f"Both {paths[0]} and {paths[1]} may hold the labels. Choose one with --labels."
                )
            else:
                found.append((paths[0], name))
        return found

    def _read_lists(
        self, lists: list[tuple[str, str | None]]
    ) -> tuple[Listed, dict[str, list[str]]]:
        options, findings = self._options, self._findings
        if not lists:
            usual = ("splits", "unlabelled", "labels_from", "class_name", "masks", "webdataset")
            options.allow_only("a source with no label file (see --labels)", *usual)
        if options.class_name and (lists or options.labels_from):
            raise ValueError("--class-name gives every image one label. Drop the other labels.")
        if not (lists or options.labels_from or options.class_name or self._masks):
            return Listed(), {}
        files = {name: self._all_images(name) for name in self._roots}
        if not any(files.values()) and not any(found.kind == "ignored" for found in findings):
            raise self._no_images(self._root)
        listed = (
            read_labels(self._tree, lists, self._roots, files, options, findings)
            if lists
            else Listed()
        )
        if options.labels_from:
            labels_from_paths(listed, files, options.labels_from, bool(lists))
        if options.class_name:
            for name, own in files.items():
                listed.rows[name] = {file: Row(0, file, options.class_name) for file in own}
            listed.classes = [options.class_name]
            listed.reading.append("Every image has the label that --class-name gives.")
        if self._masks:
            self._add_masks(self._masks, listed, files)
        return listed, files

    def _add_masks(self, masks: MaskFolder, listed: Listed, files: dict[str, list[str]]) -> None:
        has_lists, count = bool(listed.rows), 0
        for name, root in self._roots.items():
            rows = listed.rows.get(name, {}) if has_lists else {f: Row(0, f) for f in files[name]}
            if paired := masks.pair(name, root, list(rows), files):
                listed.unmasked[name] = rows.keys() - paired.keys()
                listed.rows[name] = {file: rows[file] for file in paired}
                for file, mask in paired.items():
                    rows[file].fields = {**(rows[file].fields or {}), "mask": mask}
                self._findings += [
                    Finding("note", root + file, "left out: it has no mask")
                    for file in listed.unmasked[name]
                ]
            else:  # A test split often has none, and then goes without.
                self._findings.append(Finding("note", root, "none of its images has a mask"))
            count += len(paired)
        if not count:
            raise ValueError(
                f"No file in {self._options.masks} is named like an image, "
                "as 1.png or 1_mask.png is for 1.jpg."
            )
        listed.reading.append(f"Masks are from {self._options.masks}.")

    def _require_fields(self, splits: list[SourceSplit]) -> None:
        """A table refuses a wrong name itself, but each COCO file has only some of the fields."""
        known = sorted({name for split in splits for name in split.fields})
        asked = self._options.fields or ()
        if len(known) < len({*asked} - {"all", NONE}):
            raise ValueError(
                f"--fields names {list(asked)}, but the label files give only {known}."
            )

    def _reading(
        self, groups: list[Group], splits: list[SourceSplit], labelled: dict[str, list[str]]
    ) -> list[str]:
        by_folder = [*labelled, *(group.name for group in groups if group.folders)]
        has_tags = any(row.tags is not None for group in groups for row in group.rows.values())
        lines = [
            f"An image may have several labels, so they are the field {TAGS_FIELD!r}: "
            "a 0 or 1 for each class."
        ] * has_tags
        if by_folder:
            which = f" in {', '.join(sorted(by_folder))}" if by_folder != [""] else ""
            lines.append(f"Labels{which} are the class folders, as in ImageFolder.")
        for split in splits:
            if not (split.labelled or split.fields):
                lines.append(f"The images in {split.root} have no labels.")
        if names := [split.name for split in splits if split.name]:
            origin = "folders" if {*names} <= self._roots.keys() else "as listed"
            lines.append(f"The splits are {origin}: {', '.join(names)}.")
        return lines

    def _filled_folders(self, name: str) -> list[str]:
        root = self._roots[name]
        return [
            folder for folder in self._folders[name] if self._tree.holds_images(f"{root}{folder}/")
        ]

    def _labelled(self, roots: dict[str, str]) -> dict[str, list[str]]:
        """The class folders of each split that has them."""
        folders = self._folders
        known = {folder for name in roots if len(folders[name]) > 1 for folder in folders[name]}
        return {
            name: folders[name]
            for name, root in roots.items()
            if any(self._tree.holds_images(f"{root}{folder}/") for folder in folders[name])
            # A lone folder that is no class elsewhere, as in val/images/, would shift every label.
            and not (known and known.isdisjoint(folders[name]))
            and not (self._masks and len(folders[name]) == 1)
        }

    def _labelled_split(self, name: str, root: str, classes: list[str]) -> SourceSplit:
        self._note_loose_images(root)
        present = set(self._folders[name])
        files: list[str] = []
        counts = []
        for folder in classes:
            images = (
                self._tree.list_images(root, folder + "/", self._findings)
                if folder in present
                else []
            )
            if not images:
                self._findings.append(
                    Finding("note", root + folder, "no images; the class keeps its label")
                )
            files += images
            counts.append(len(images))
        labels = np.repeat(np.arange(len(classes), dtype=np.int32), counts)
        return SourceSplit(name, root, files, labels, True, is_for_evaluation(name, root))

    def _listed_split(
        self, group: Group, classes: list[str], numbers: dict[str, int]
    ) -> SourceSplit:
        split = listed_split(group, classes, numbers)
        may_lack_labels = self._options.unlabelled or self._options.label_column == NONE
        if not (split.labelled or split.fields or may_lack_labels):
            raise ValueError(
                f"{' and '.join(self._options.labels) or 'The list'} gives images such as "
                f"{split.path(0)} no label, and they have no class folders. Pass --label-column "
                "if a column holds the labels, --labels-from if the names do, or --unlabelled."
            )
        return split

    def _unlabelled_split(self, name: str, root: str) -> SourceSplit:
        files = self._all_images(name)
        if not files:
            raise self._no_images(root)
        self._require_consent(name, root, files)
        labels = np.full(len(files), fmt.NO_LABEL, np.int32)
        return SourceSplit(name, root, files, labels, False, is_for_evaluation(name, root))

    def _no_images(self, root: str) -> ValueError:
        ignored = next((found.path for found in self._findings if found.kind == "ignored"), None)
        return ValueError(
            f"{root} holds no images. Expected {' '.join(EXTENSIONS)} files, tars, zips or parquet."
            + (f" ImageFolder ignores such files as {ignored}: rename them." if ignored else "")
        )

    def _require_consent(self, name: str, root: str, files: list[str]) -> None:
        if self._options.unlabelled or self._options.label_column == NONE:
            return
        other_way = f" Or pack the other splits alone; if {name!r} is a class, pass --no-splits."
        raise ValueError(
            f"{root} holds images but no class folders, so they have no labels. "
            f"{doubts.likely_labels(self._tree, self._root, root, files)}Pass --labels FILE with "
            "their labels, --labels-from name or a pattern if their names hold them, --class-name "
            "NAME if they are one class, or --unlabelled to give them the label -1."
            + (other_way if name else "")
        )

    def _all_images(self, name: str) -> list[str]:
        root = self._roots[name]
        _, files = self._tree.list_folder(root, self._findings)
        for folder in self._folders[name]:
            files += self._tree.list_images(root, folder + "/", self._findings)
        return files

    def _visible_folders(self, root: str) -> list[str]:
        folders, _ = self._tree.list_folder(root, self._findings)
        for name in folders:
            if name.startswith("."):
                self._findings.append(Finding("note", root + name, "left out: a hidden folder"))
        return [name for name in folders if not name.startswith(".")]

    def _note_loose_images(self, root: str) -> None:
        for name in self._tree.list_folder(root, [])[1]:
            self._findings.append(Finding("note", root + name, "left out: not in a class folder"))
