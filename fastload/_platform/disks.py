"""What kind of storage holds a path, and the system's cache of it."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from fastload._platform.files import open_descriptor
from fastload._platform.paths import is_inside, with_slashes

NETWORK, SPINNING, MEMORY = "network storage", "a spinning disk", "memory"
CAN_EVICT = sys.platform == "linux"

_UNKNOWN = "a device that the system does not describe"
_BLOCK_DEVICES = Path("/sys/dev/block")
_NETWORK_SYSTEMS = (
    *("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "wekafs", "9p", "gluster"),
    *("sshfs", "s3", "gcsfuse", "rclone"),
)


def storage_kind(path: Path) -> tuple[str, str]:
    """The file system's type, and what it lies on. The path must be resolved."""
    mounts = [m for m in psutil.disk_partitions(all=True) if is_inside(path, m.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    system = (mounts and mounts[-1].fstype) or "a file system"
    if system in ("tmpfs", "ramfs"):
        return system, MEMORY
    if any(name in system for name in _NETWORK_SYSTEMS):
        return system, NETWORK
    if sys.platform == "win32":
        options = mounts[-1].opts.split(",") if mounts else []
        if "remote" in options or with_slashes(str(path)).startswith("//"):
            return system, NETWORK
        return system, MEMORY if "ramdisk" in options else "a local disk"
    number = path.stat().st_dev
    device = (_BLOCK_DEVICES / f"{os.major(number)}:{os.minor(number)}").resolve()
    for disk in (device, device.parent):  # A partition's queue is its disk's.
        with suppress(OSError):
            spins = (disk / "queue/rotational").read_text().strip() == "1"
            if "virtio" in str(disk) or disk.name.startswith(("vd", "xvd", "loop")):
                return system, "a virtual disk"  # These always report that they spin.
            if disk.name.startswith("nvme"):
                return system, "an NVMe SSD"
            return system, SPINNING if spins else "an SSD"
    return system, _UNKNOWN


def evict(files: Iterable[Path], *, flush: bool = False) -> None:
    """Take files out of the page cache, if `CAN_EVICT`. It needs no root, and changes no file.

    Pages that are not on the disk yet stay cached, unless `flush` writes them first.
    """
    if sys.platform != "linux":
        return
    for file in files:
        with suppress(OSError):  # Whoever reads the file will say what is wrong with it.
            descriptor = open_descriptor(file)
            try:
                if flush:
                    with suppress(OSError):  # Read-only file systems refuse.
                        os.fdatasync(descriptor)
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)


def bytes_from_disk(process: psutil.Process) -> int:
    """What a process has read from storage, past the cache. 0 where the system does not say."""
    if sys.platform == "linux":  # Windows counts every read, even a pipe's.
        with suppress(psutil.Error, AttributeError, OSError, RuntimeError, ValueError):
            return process.io_counters().read_bytes
    return 0
