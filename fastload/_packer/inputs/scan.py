"""List the image files under a folder, in ImageFolder's order."""

import os
from collections.abc import Iterator
from pathlib import Path

from fastload._pack.report import Finding
from fastload._storage.faults import raise_if_machine_fault

# torchvision.datasets.folder.IMG_EXTENSIONS, repeated because importing it loads torch.
EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_OTHER_IMAGES = (
    *(".gif", ".jfif", ".jpe", ".jif", ".pjpeg", ".mpo", ".apng", ".avif", ".heic", ".heif"),
    *(".jp2", ".j2k", ".jxl", ".pbm", ".pnm", ".pfm", ".tga", ".pcx", ".dib", ".qoi", ".exr"),
)


def list_folder(folder: str, findings: list[Finding]) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders, and of its image files."""
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_folder(entry):
                folders.append(entry.name)
            elif entry.name.lower().endswith(EXTENSIONS):
                images.append(entry.name)
            elif entry.name.lower().endswith(_OTHER_IMAGES) and not entry.name.startswith("._"):
                reason = "left out: ImageFolder ignores its extension"
                findings.append(Finding("ignored", folder + entry.name, reason))
    images.sort()
    for name in images:
        if name.startswith("._"):
            findings.append(Finding("note", folder + name, "left out: macOS metadata"))
    return sorted(folders), [name for name in images if not name.startswith("._")]


def list_images(root: str, folder: str, findings: list[Finding]) -> list[str]:
    """Every image under `root + folder`, relative to `root`. Both end with a slash."""
    # ImageFolder sorts folders by their whole path, so "a-b" comes between "a" and "a/b".
    found = sorted(_walk(root, folder, findings), key=lambda pair: pair[0][:-1])
    return [parent + name for parent, names in found for name in names]


def holds_images(folder: str) -> bool:
    """Whether there is an image anywhere under a folder, whose path ends with a slash."""
    return any(names for _, names in _walk(folder, "", []))


def _walk(root: str, top: str, findings: list[Finding]) -> Iterator[tuple[str, list[str]]]:
    waiting = [(top, [_identity(root)] if top else [])]
    while waiting:
        folder, ancestors = waiting.pop()
        path = root + folder
        try:
            identity = _identity(path)
            if identity in ancestors:
                findings.append(Finding("note", path, "left out: a link to a folder above it"))
                continue
            folders, images = list_folder(path, findings)
        except OSError as error:
            raise_if_machine_fault(error, path)
            findings.append(Finding("skipped", path, error.strerror or str(error)))
            continue
        yield folder, images
        waiting += [(f"{folder}{name}/", [*ancestors, identity]) for name in folders]


def _identity(folder: str) -> tuple[int, int]:
    status = Path(folder).stat()
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:  # A link that loops. ImageFolder takes it for a file.
        raise_if_machine_fault(error, entry.path)
        return False
