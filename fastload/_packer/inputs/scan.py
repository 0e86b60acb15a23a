"""List the image files under a folder, in ImageFolder's order."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fastload._pack.report import Finding
from fastload._packer.inputs.listing import MAX_FILE_BYTES, Store
from fastload._platform.files import identity_of, open_descriptor
from fastload._platform.paths import long_form
from fastload._storage.faults import raise_if_machine_fault

# torchvision.datasets.folder.IMG_EXTENSIONS, repeated because importing it loads torch.
EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
OTHER_IMAGES = (
    *(".gif", ".jfif", ".jpe", ".jif", ".pjpeg", ".mpo", ".apng", ".avif", ".heic", ".heif"),
    *(".jp2", ".j2k", ".jxl", ".pbm", ".pnm", ".pfm", ".tga", ".pcx", ".dib", ".qoi", ".exr"),
)
# Folders that archivers add. Their files have images' names, but hold only metadata.
LITTER = frozenset({"__MACOSX", "PaxHeader", "PaxHeaders"})


class Tree:
    """The folders on a disk. Every folder's path ends with a slash."""

    def __init__(self) -> None:
        self.left_out: set[str] = set()  # Folders that hold no samples, such as that of the masks.

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of a folder's subfolders, and of its other entries."""
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(long_form(folder)) as entries:
            for entry in entries:
                (folders if _is_folder(entry) else files).append(entry.name)
        return folders, files

    def is_folder(self, path: str) -> bool:
        return Path(long_form(path)).is_dir()

    def is_file(self, path: str) -> bool:
        return Path(long_form(path)).is_file()

    def read(self, path: str) -> bytes:
        """A file's contents."""
        return read_file(path)

    def store(self, root: str, files: list[str]) -> Store | None:
        """What holds these files, unless they are plain files."""
        return None

    def list_folder(self, folder: str, findings: list[Finding]) -> tuple[list[str], list[str]]:
        """The sorted names of a folder's subfolders, and of its image files."""
        folders, files = self.entries(folder)
        images = []
        for name in sorted(files):
            if name.lower().endswith(EXTENSIONS):
                if name.startswith("._"):
                    findings.append(Finding("note", folder + name, "left out: macOS metadata"))
                else:
                    images.append(name)
            elif name.lower().endswith(OTHER_IMAGES) and not name.startswith("._"):
                reason = "left out: ImageFolder ignores its extension"
                findings.append(Finding("ignored", folder + name, reason))
        for name in LITTER.intersection(folders):
            findings.append(Finding("note", folder + name, "left out: an archiver's metadata"))
        kept = (name for name in folders if f"{folder}{name}/" not in self.left_out)
        return sorted(name for name in kept if name not in LITTER), images

    def list_images(self, root: str, folder: str, findings: list[Finding]) -> list[str]:
        """Every image under `root + folder`, relative to `root`."""
        # ImageFolder sorts folders by their whole path, so "a-b" comes between "a" and "a/b".
        found = sorted(self.walk(root, folder, findings), key=lambda pair: pair[0][:-1])
        return [parent + name for parent, names in found for name in names]

    def holds_images(self, folder: str) -> bool:
        """Whether there is an image anywhere under a folder."""
        return any(names for _, names in self.walk(folder, "", []))

    def walk(self, root: str, top: str, findings: list[Finding]) -> Iterator[tuple[str, list[str]]]:
        """Each folder under `root + top`, relative to `root`, with its images."""
        waiting = [(top, [self._identity(root)] if top else [])]
        while waiting:
            folder, ancestors = waiting.pop()
            path = root + folder
            try:
                identity = self._identity(path)
                if identity in ancestors:
                    findings.append(Finding("note", path, "left out: a link to a folder above it"))
                    continue
                folders, images = self.list_folder(path, findings)
            except OSError as error:
                raise_if_machine_fault(error, path)
                findings.append(Finding("skipped", path, error.strerror or str(error)))
                continue
            yield folder, images
            waiting += [(f"{folder}{name}/", [*ancestors, identity]) for name in folders]

    def _identity(self, folder: str) -> object:
        return identity_of(folder)


def read_file(path: str) -> bytes:
    """The contents of a regular file that is within the limit of size."""
    # Fewer system calls than `open` makes: each one gives up the GIL and waits for it.
    fd = open_descriptor(path)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        check_size(status.st_size)
        data = os.read(fd, status.st_size)
        while len(data) < status.st_size and (more := os.read(fd, status.st_size - len(data))):
            data += more
    finally:
        os.close(fd)
    return data


def check_size(size: int) -> None:
    """Refuse a file that is too large to hold in memory."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:  # A link that loops. ImageFolder takes it for a file.
        raise_if_machine_fault(error, entry.path)
        return False
