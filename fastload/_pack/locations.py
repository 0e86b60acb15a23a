"""Finds a pack by its path or URL, for the commands that describe, check or extend one."""

import os
from dataclasses import dataclass
from pathlib import Path

from fastload._pack import format as fmt
from fastload._pack.direct_reader import DirectReader
from fastload._pack.reader import SplitReader, find_pack
from fastload._pack.remote_files import fetch_manifest, find_remote_pack
from fastload._pack.split import choose_splits
from fastload._storage.store import Store
from fastload._storage.urls import Url, is_url, require_no_mangled_url

# A pack's resolved directory, or its folder in object storage.
Location = Path | Store
Reader = SplitReader | DirectReader


@dataclass(frozen=True)
class FoundPack:
    """`named` is the split with which the path ended, if any. The pack may not have it."""

    location: Location
    manifest: fmt.Manifest
    named: str | None

    @property
    def name(self) -> str:
        return self.location.url.name if isinstance(self.location, Store) else self.location.name

    def splits(self) -> list[fmt.Split]:
        """The named split, or else all."""
        return choose_splits(self.location, self.location, self.manifest, self.named, None)

    def reader(self, split: fmt.Split) -> Reader:
        return reader_of(self.location, self.manifest, split)


def locate(root: str | os.PathLike[str] | Store) -> FoundPack:
    """The pack that `root` means, or of which it names a split."""
    if isinstance(root, Store) or is_url(root):
        return FoundPack(*find_remote_pack(root if isinstance(root, Store) else Store(root)))
    require_no_mangled_url(root)
    path, named = find_pack(root)
    return FoundPack(path, fmt.read_manifest(path), named)


def manifest_at(pack: Location) -> fmt.Manifest:
    return fetch_manifest(pack) if isinstance(pack, Store) else fmt.read_manifest(pack)


def reader_of(pack: Location, manifest: fmt.Manifest, split: fmt.Split) -> Reader:
    if isinstance(pack, Store):
        return DirectReader(pack, manifest.classes, split)
    return SplitReader(pack, manifest.classes, split)


def shown(root: str | os.PathLike[str], *names: str) -> str:
    """A path, or a URL without its credentials, with any names joined to it."""
    if is_url(root):
        return str(Url.parse(root) / "/".join(names))
    return str(Path(root, *names)) if names else os.fspath(root)


def require_local(path: Path, what: str) -> None:
    """Refuse a URL, of which `Path` has dropped a slash, where only a local path will do."""
    try:
        require_no_mangled_url(path)
    except ValueError:
        raise ValueError(f"{what} must be a local path, not a URL.") from None
