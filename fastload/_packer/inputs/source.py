"""Tell what kind of source `pack` was given, and call its reader."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._packer.inputs.archive_tree import Archive, ArchiveTree, stray_archive
from fastload._packer.inputs.archives import ArchiveReader, archive_stem, is_archive
from fastload._packer.inputs.caffe import database_file, read_database
from fastload._packer.inputs.label_file import METADATA_FILES
from fastload._packer.inputs.listing import SourceListing
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.parquet import read_parquet
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.scratch import Scratch
from fastload._packer.inputs.split_names import SPLIT_WORDS, is_for_evaluation, split_word, words
from fastload._packer.inputs.splits import FolderReader
from fastload._packer.inputs.stream import Stream, read_dataset
from fastload._packer.inputs.unpacked import is_unpacked, read_unpacked
from fastload._packer.inputs.unpacked_archives import note_unpacked
from fastload._packer.inputs.webdataset import is_webdataset, read_webdataset
from fastload._platform.paths import long_form, with_slashes
from fastload._storage.urls import is_url

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_SHARDS = 1 << 20
_MOST_PREVIEWS = 16
_LISTS = (".json", ".jsonl", ".csv")


def source_paths(src: Any) -> list[str]:
    """The folder or files that `src` names, or none if it is a dataset."""
    if isinstance(src, list | tuple) and src and all(isinstance(p, str | os.PathLike) for p in src):
        paths = [path for each in src for path in source_paths(each)]
    elif is_url(src):  # Never quoted, since it may hold a key.
        raise ValueError(
            "The source must be on a local disk, not a URL. Download or mount it first. A "
            "bucket's URL may be the destination, which comes second: SRC DST."
        )
    elif isinstance(src, str | os.PathLike):
        # Not a Path: samples keep the spelling that ImageFolder would give them.
        paths = list(map(with_slashes, _expand(os.path.expanduser(src))))  # noqa: PTH111
    else:
        return []
    for path in paths:
        if not path or not Path(long_form(path)).exists():
            raise FileNotFoundError(f"The source {path} does not exist.")
        if Path(path, fmt.MANIFEST).exists() and Path(path, fmt.REPORT).exists():
            raise ValueError(
                f"{path} is already a pack. The folder of images comes first: SRC DST."
            )
        is_shard = Path(path).is_file() and (is_archive(path) or _is_parquet(path))
        if len(paths) > 1 and not is_shard:
            raise ValueError(
                f"{path} is not a tar, a zip or parquet, as each of several sources must be."
            )
        if not (
            is_shard
            or Tree().is_folder(path)
            or database_file(path)
            or path.lower().endswith(_LISTS)
        ):
            raise NotADirectoryError(
                f"{path} is a file, but not a .tar, .tar.gz, .tar.bz2, .tar.xz, .zip, .parquet or "
                "COCO's .json. Unpack it, or give the folder of images."
            )
    return paths


def open_source(
    src: Any, paths: list[str], options: ReadOptions, scratch: Scratch
) -> SourceListing | Stream:
    """List a source whose samples can be read in any order. Any other is a `Stream`."""
    if not paths:
        options.allow_only("a Python dataset", "splits", "unlabelled", "fields")
        return read_dataset(src)
    first = paths[0]
    root = first if first.endswith("/") else first + "/"
    if file := database_file(first):
        options.allow_only("a Caffe database, which has its labels", "splits", "unlabelled")
        return read_database(root, file)
    if Tree().is_folder(first):
        return _read_folder(root, options, scratch)
    if first.lower().endswith(_LISTS):
        return _read_beside(first, options)
    shared = os.path.commonprefix([path[: path.rfind("/") + 1] for path in paths])  # noqa: RUF071
    return _read_files(shared[: shared.rfind("/") + 1], paths, options, scratch, is_folder=False)


def _expand(pattern: str) -> list[str]:
    """The files of a pattern such as train-*.tar or shard-{000..127}.tar."""
    if os.path.lexists(pattern):
        return [pattern]
    if found := _RANGE.search(pattern):
        numbers = range(int(found[1]), int(found[2]) + 1)
        if not 0 < len(numbers) <= _MOST_SHARDS:
            raise ValueError(f"{found[0]} must count upwards, over at most {_MOST_SHARDS:,} files.")
        start, end = pattern[: found.start()], pattern[found.end() :]
        return [f"{start}{number:0{len(found[1])}d}{end}" for number in numbers]
    return ("*" in pattern and sorted(glob.glob(pattern))) or [pattern]  # noqa: PTH207


def _read_folder(root: str, options: ReadOptions, scratch: Scratch) -> SourceListing | Stream:
    if is_unpacked(root) and not (options.labels or options.labels_from):
        return read_unpacked(root, options)
    tree = Tree()
    if files := _shards_of(tree, root, options):
        return _read_files(root, files, options, scratch, is_folder=True)
    # Among images, only a split that is nothing but archives is opened, as ImageNet's train/ is.
    findings = _strays(tree, root, scratch)
    for folder in (f"{root}{name}/" for name in sorted(tree.entries(root)[0]) if split_word(name)):
        if tree.holds_images(folder):
            findings += _strays(tree, folder, scratch)
        else:
            files += filter(is_archive, _shards_under(folder))
    if files:
        tree = ArchiveTree()
        tree.mount_all([_list(path, scratch, findings) for path in files], findings)
    listing = FolderReader(tree, root, options).read()
    return replace(listing, findings=sorted({*listing.findings, *findings}))


def _shards_of(tree: Tree, root: str, options: ReadOptions) -> list[str]:
    """A folder's archives and parquet files, if they are the dataset and any images are not."""
    count, tops = 0, set()
    for folder, images in tree.walk(root, "", []):
        count += len(images)
        tops |= {folder.partition("/")[0]} if images else set()
        if count > _MOST_PREVIEWS or len(tops) > 1:
            return []
    files = _shards_under(root)
    if not count:
        return files
    # A download may come with a few pictures of itself, loose or in assets/.
    are_previews = tops <= {"", "assets", "figures", "docs"} and not (
        options.labels or options.unlabelled
    )
    return files if are_previews and (len(files) > 1 or any(map(_is_parquet, files))) else []


def _strays(tree: Tree, folder: str, scratch: Scratch) -> list[Finding]:
    """Notes for the archives and parquet beside images, but for those that are unpacked there."""
    folders, names = tree.entries(folder)
    stems = set(folders)
    unpacked = {folder + n for n in names if is_archive(n) and archive_stem(n) in stems}
    others = {folder + n for n in names if _is_parquet(n) or is_archive(n)} - unpacked
    return [*map(stray_archive, sorted(others)), *note_unpacked(sorted(unpacked), scratch)]


def _read_beside(path: str, options: ReadOptions) -> SourceListing:
    """A label file as the source: its images lie in its folder, or above annotations/."""
    folder = path[: path.rfind("/") + 1] or "./"
    if Path(folder).resolve().name.lower() == "annotations":
        folder = with_slashes(os.path.normpath(folder + "..")) + "/"
    options = replace(options, labels=[path, *options.labels])
    return FolderReader(Tree(), folder, options).read(only_listed=True)


def _read_files(
    root: str, paths: list[str], options: ReadOptions, scratch: Scratch, *, is_folder: bool
) -> SourceListing | Stream:
    if tables := list(filter(_is_parquet, paths)):
        if len(tables) < len(paths):
            raise ValueError(
                f"{root} holds both archives and parquet. Choose with a pattern, "
                f"such as '{root}*.parquet'."
            )
        return read_parquet(root, tables, options)
    findings: list[Finding] = []
    archives = [_list(path, scratch, findings) for path in paths]
    is_free = options.webdataset is None and not (options.labels or options.labels_from)
    if options.webdataset or (is_free and is_webdataset(archives[0], findings)):
        return read_webdataset(root, archives, options, findings)
    tree = ArchiveTree()
    if len(paths) == 1 and not is_folder:
        root = paths[0] + "/"
        tree.mount(archives[0], root, findings)
    else:
        tree.shows_disk, root = is_folder, root or "./"
        tree.mount_all(
            [a._replace(path=a.path if "/" in a.path else root + a.path) for a in archives],
            findings,
        )
    top, root = root, _inside_wrappers(tree, root)
    listing = FolderReader(tree, root, options).read()
    # The archive's own name may be the only one that says what it is for.
    is_named = len(paths) == 1 and is_for_evaluation("", archive_stem(paths[0]))
    splits = [
        replace(s, for_evaluation=True) if is_named and not s.name else s for s in listing.splits
    ]
    reading = f"Archives read in place: {len(paths):,}" + (
        f", from {root}." if root != top else "."
    )
    return replace(
        listing,
        splits=splits,
        findings=sorted({*listing.findings, *findings}),
        reading=[reading, *listing.reading],
    )


def _inside_wrappers(tree: Tree, root: str) -> str:
    """An archive often wraps the dataset in one folder, which is then no class."""
    while True:
        folders, images = tree.list_folder(root, [])
        folders = [name for name in folders if not name.startswith(".")]
        has_metadata = any(tree.is_file(root + name) for name in METADATA_FILES)
        if len(folders) != 1 or images or has_metadata or folders[0].lower() in SPLIT_WORDS:
            return root
        inner = f"{root}{folders[0]}/"
        has_classes = any(tree.holds_images(f"{inner}{n}/") for n in tree.list_folder(inner, [])[0])
        is_plain = words(folders[0]) & {"images", "jpg", "data"} or split_word(folders[0])
        if not (has_classes or is_plain or any(tree.is_file(inner + n) for n in METADATA_FILES)):
            return root
        root = inner


def _list(path: str, scratch: Scratch, findings: list[Finding]) -> Archive:
    reader = ArchiveReader(path, scratch, findings)
    return Archive(path, reader.members(reader.place, path), reader)


def _shards_under(root: str) -> list[str]:
    tree = Tree()
    return sorted(
        root + folder + name
        for folder, _ in tree.walk(root, "", [])
        if "/." not in "/" + folder
        for name in tree.entries(root + folder)[1]
        if is_archive(name) or _is_parquet(name)
    )


def _is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet") and not Path(path).name.startswith("._")
