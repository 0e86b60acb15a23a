"""Shows archives as the folders that unpacking them would give."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastload._pack.report import Finding
from fastload._packer.inputs.archives import (
    ArchiveReader,
    Members,
    Place,
    archive_stem,
    is_archive,
)
from fastload._packer.inputs.listing import Store
from fastload._packer.inputs.scan import EXTENSIONS, LITTER, Tree, read_file
from fastload._packer.inputs.split_names import SPLIT_WORDS, split_word, words

_NUMBER = re.compile(r"[-_. ]*\d+([-_]of[-_]\d+)?$")
_PART_WORDS = {"part", "shard", "chunk", "batch", "vol", "data", "dataset", "images", "archive"}


class Archive(NamedTuple):
    """An archive whose members are listed. `path` runs through any archives around it."""

    path: str
    members: Members
    reader: ArchiveReader
    depth: int = 1


class ArchiveTree(Tree):
    """The disk, with archives' members laid over it."""

    def __init__(self) -> None:
        super().__init__()
        self.shows_disk = True  # Whether a folder also holds what is on disk beside the archives.
        self._folders: dict[str, set[str]] = {}
        self._files: dict[str, dict[str, Place]] = defaultdict(dict)
        self._holders: dict[str, str] = {}  # The archive on disk that holds each folder's files.
        # The archives that have files in each folder, with where each of them is laid out.
        self._mounted: dict[str, dict[str, tuple[Archive, str]]] = defaultdict(dict)
        self._unread: dict[str, list[tuple[str, Place | str, str, Place]]] = {}

    def mount_all(self, archives: list[Archive], findings: list[Finding]) -> None:
        """Put each where it lies: as a folder of its name, or merged with the other parts."""
        beside: dict[tuple[str, str], list[Archive]] = defaultdict(list)
        for archive in archives:
            series = _NUMBER.sub("", archive_stem(archive.path))
            beside[archive.path[: archive.path.rfind("/") + 1], series].append(archive)
        kinds = defaultdict(set)
        for folder, series in beside:
            kinds[folder].add(series)
        for (folder, series), alike in beside.items():
            are_parts = _are_parts(series, alike)
            for archive in alike:
                name = archive_stem(archive.path)
                if are_parts:
                    name = series if len(kinds[folder]) > 1 else ""
                tops = {member.partition("/")[0] for member in archive.members} - LITTER - {"."}
                is_doubled = tops == {name} and name not in archive.members
                target = folder if is_doubled or not name else f"{folder}{name}/"
                self.mount(archive, target, findings, keeps_earlier=are_parts)

    def mount(
        self, archive: Archive, folder: str, findings: list[Finding], keeps_earlier: bool = False
    ) -> None:
        """Lay an archive's members out under a folder."""
        self._make_folder(folder)
        inner = []
        is_on_disk = cache(lambda parent: self.shows_disk and Path(parent).is_dir())
        for name, place in archive.members.items():
            parent, slash, own = name.rpartition("/")
            parent = folder if parent == "." else folder + parent + slash
            self._make_folder(parent)
            if place is None:
                continue
            if keeps_earlier and own in self._files[parent] and own.lower().endswith(EXTENSIONS):
                raise ValueError(
                    f"{archive.path} is taken for one part of a dataset, but another part also "
                    f"holds {name}. Unpack them into folders of their own, and pack those."
                )
            if own in self._files[parent] or (is_on_disk(parent) and Path(parent + own).is_file()):
                findings += self._meet(parent, own, archive.path, name, place)
            self._files[parent][own] = place
            self._mounted[parent][archive.path] = archive, folder
            self._holders[parent] = archive.reader.path
            if is_archive(own) and LITTER.isdisjoint(name.split("/")):
                inner.append((parent + own, place))
        findings += archive.reader.repeats
        archive.reader.repeats.clear()
        # As on disk, an archive among images is a stray, and not more of the dataset.
        if inner and not any(map(is_image, archive.members)):
            reader, depth = archive.reader, archive.depth + 1
            listed = [Archive(p, reader.members(at, p, depth), reader, depth) for p, at in inner]
            self.mount_all(listed, findings)
        else:
            findings += [stray_archive(path) for path, _ in inner]

    def _meet(self, parent: str, own: str, holder: str, name: str, place: Place) -> list[Finding]:
        """Two files want one path. Only a copy may replace another."""
        path = old = parent + own
        new = f"{holder}/{name}"
        for archive, folder in self._mounted[parent].values():
            if archive.path != holder and path.removeprefix(folder) in archive.members:
                old = f"{archive.path}/{path.removeprefix(folder)}"
        earlier = self._place(path) or path
        if is_image(path):
            require_same(old, earlier, new, place)
            return [Finding("note", new, "packed once, though it is there twice")]
        if not is_archive(own):  # Two READMEs may differ, but not two label files that are read.
            self._unread.setdefault(path, []).append((old, earlier, new, place))
        return []

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._folders:
            return super().entries(folder)
        folders, files = (
            super().entries(folder) if self.shows_disk and super().is_folder(folder) else ([], [])
        )
        subfolders = {*folders, *self._folders[folder]}
        return list(subfolders), list({*files, *self._files.get(folder, ())} - subfolders)

    def is_folder(self, path: str) -> bool:
        return path.rstrip("/") + "/" in self._folders or super().is_folder(path)

    def is_file(self, path: str) -> bool:
        return self._place(path) is not None or super().is_file(path)

    def read(self, path: str) -> bytes:
        for pair in self._unread.get(path, ()):
            require_same(*pair)
        place = self._place(path)
        return place.read() if place else super().read(path)

    def store(self, root: str, files: list[str]) -> Store | None:
        return _TreeStore(self, root, files)

    def file_of(self, path: str) -> str:
        """The file on disk that holds a path."""
        return self._holders[path[: path.rfind("/") + 1]] if self._place(path) else path

    def _place(self, path: str) -> Place | None:
        cut = path.rfind("/") + 1
        return self._files.get(path[:cut], {}).get(path[cut:])

    def _make_folder(self, folder: str) -> None:
        child = None
        while True:
            is_new = folder not in self._folders
            self._folders.setdefault(folder, set()).update([child] if child else [])
            parent, slash, child = folder[:-1].rpartition("/")
            if not (is_new and slash):
                return
            folder = parent + slash

    def _identity(self, folder: str) -> object:
        return folder if folder in self._folders else super()._identity(folder)


@dataclass(frozen=True)
class _TreeStore:
    tree: ArchiveTree
    root: str
    files: list[str]

    def load(self, position: int) -> bytes:
        return self.tree.read(self.root + self.files[position])

    def file_of(self, position: int) -> str:
        return self.tree.file_of(self.root + self.files[position])


def stray_archive(path: str) -> Finding:
    """The note for an archive that is not opened."""
    return Finding("note", path, "left out: an archive among images; unpack it, or pack it alone")


def require_same(old: str, earlier: Place | str, new: str, place: Place) -> None:
    """Refuse two files of one name that differ. `earlier` is a member, or a path on disk."""
    try:
        data = read_file(earlier) if isinstance(earlier, str) else earlier.read()
        is_same = len(data) == place.size and data == place.read()
    except ValueError:
        is_same = False
    if not is_same:
        raise ValueError(
            f"{old} and {new} differ, but would have one name, so one would be lost. Move one "
            "away. To keep both, replace every archive with its files, and rename one of the two."
        )


def is_image(name: str) -> bool:
    """Whether a member is named like an image, and is no archiver's litter."""
    is_litter = posixpath.basename(name).startswith("._") or not LITTER.isdisjoint(name.split("/"))
    return name.lower().endswith(EXTENSIONS) and not is_litter


def _are_parts(series: str, archives: list[Archive]) -> bool:
    """Whether numbered archives, such as images_01.zip, are one dataset cut up, and not classes."""
    stems = [archive_stem(archive.path) for archive in archives]
    if series == stems[0] or (len(stems) == 1 and split_word(series) and stems[0][-4:] > "1900"):
        return False  # Not numbered, or numbered by its year, as train2017 is.
    if not series:  # 00000.tar is a shard, but 7.tar may be a class.
        return all(len(stem) >= 4 for stem in stems) and int(min(stems)[:4]) == 0
    return bool(words(series) & (_PART_WORDS | SPLIT_WORDS))
