"""Tell whether an archive beside a folder of its name holds anything that the folder lacks."""

from pathlib import Path

from fastload._pack.report import Finding
from fastload._packer.inputs.archive_tree import is_image, require_same, stray_archive
from fastload._packer.inputs.archives import ArchiveReader, archive_stem, is_archive
from fastload._packer.inputs.scratch import Scratch

# A whole download often lies beside its files, and comparing them would double the packer's work.
MAX_COMPARED_BYTES = 256 << 20


def note_unpacked(paths: list[str], scratch: Scratch) -> list[Finding]:
    """A note for each archive that is not proved to be a copy. Refuses images that differ."""
    if sum(Path(path).stat().st_size for path in paths) > MAX_COMPARED_BYTES:
        reason = (
            "left out: taken for a copy of the folder of its name; if it holds other images, "
            "unpack it into a new folder within that one"
        )
        return [Finding("note", path, reason) for path in paths]
    return [stray_archive(path) for path in paths if not _is_copy(path, scratch)]


def _is_copy(path: str, scratch: Scratch) -> bool:
    reader = ArchiveReader(path, scratch, [])
    try:
        members = reader.members(reader.place, path)
    except (ValueError, PermissionError):
        return False
    stem = archive_stem(path)
    folder = f"{path[: path.rfind('/') + 1]}{stem}/"
    images = {name: place for name, place in members.items() if place and is_image(name)}
    is_doubled = all(name.startswith(stem + "/") for name in images)
    is_whole = not any(map(is_archive, members))
    for name, place in images.items():
        file = folder + (name.removeprefix(stem + "/") if is_doubled else name)
        if is_doubled and not Path(file).is_file():  # Unpacked into a folder of its name anyway.
            file = folder + name
        if Path(file).is_file():
            require_same(file, file, f"{path}/{name}", place)
        else:
            is_whole = False
    return is_whole
