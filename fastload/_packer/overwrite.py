"""Replace a pack: the new one is built beside it, and takes its place only when whole."""

import os
import shutil
from pathlib import Path

from fastload._pack import format as fmt
from fastload._platform.files import rename_folder, sync_directory

_SPLIT_FILES = {fmt.INDEX, fmt.PATHS}
_TOP_FILES = {fmt.MANIFEST, fmt.REPORT, *_SPLIT_FILES}
_SHARD_FILES = {fmt.SHARD_FILE, "lock.mdb"}  # LMDB's tools leave the second.
CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def replacement_path(pack: Path) -> Path:
    """Where a pack's replacement is built."""
    return pack.with_name(f".{pack.name}.fastload-new")


def needs_replacing(dst: Path) -> bool:
    """Whether `dst` is a whole pack. Raises if it is one that must not be replaced."""
    pack = Path(os.path.realpath(dst))
    if pack.name and _backup_path(pack).is_dir() and not pack.exists():
        rename_folder(_backup_path(pack), pack)  # Killed between the two steps of `swap_in`.
    if not (pack / fmt.MANIFEST).exists():
        return False
    try:
        fmt.read_manifest(pack)
    except (OSError, ValueError) as error:
        # People repack damaged packs, so a report and shards are proof enough that this is one.
        if not (pack / fmt.REPORT).exists() or not any(pack.glob(f"**/shard-*/{fmt.SHARD_FILE}")):
            raise FileExistsError(f"{dst} is not a pack, so it is not overwritten.") from error
    require_only_a_pack(pack)
    if os.path.ismount(pack):
        raise ValueError(f"{dst} is a mount point, so it cannot be replaced. Pack into a folder.")
    return True


def require_only_a_pack(root: Path) -> None:
    """Refuse to discard a directory that holds anything that packing did not put there."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != fmt.UNFINISHED]
        own = _SHARD_FILES if fmt.SHARD_NAME.fullmatch(Path(folder).name) else _SPLIT_FILES
        if Path(folder) == root:  # A manifest anywhere else is another pack's.
            own = _TOP_FILES
        links = {name for name in subfolders if Path(folder, name).is_symlink()}
        later = {n for n in files if fmt.COLUMN_FILE.fullmatch(n) or fmt.LATER_REPORT.fullmatch(n)}
        if foreign := {*files} - own - later - CLUTTER | links:
            raise FileExistsError(
                f"{Path(folder, min(foreign))} is not part of the pack, so {root} is not "
                "overwritten. Move it out first."
            )


def swap_in(new: Path, pack: Path) -> None:
    """Put a whole pack in the place of an old one, and only then delete that."""
    require_only_a_pack(pack)  # Packing may have taken hours.
    old = _backup_path(pack)
    shutil.rmtree(old, ignore_errors=True)
    rename_folder(pack, old)
    try:
        rename_folder(new, pack)
    finally:
        if not pack.exists():
            rename_folder(old, pack)
    sync_directory(pack.parent)
    shutil.rmtree(old, ignore_errors=True)


def _backup_path(pack: Path) -> Path:
    return pack.with_name(f".{pack.name}.fastload-old")
