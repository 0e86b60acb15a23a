"""Checks the host: cores, memory, system limits, SIMD support and Pillow."""

import os

import PIL
import torch
from PIL import features

from fastload import _core
from fastload._diagnose.doctor.result import CheckResult, amount
from fastload._diagnose.measure.machine import has_pillow_simd
from fastload._loader import fast_paths
from fastload._platform.cores import core_share, memory_limit, usable_cores
from fastload._platform.memory import has_infiniband, lockable_bytes, shared_folder_bytes

_CORES_A_GPU = 4
_CACHEABLE = 0.8  # The share of memory that can cache data. Training needs the rest.
_BATCH_BYTES = 256 * 3 * 224 * 224 * 4


def cores() -> CheckResult:
    usable, visible, gpus = usable_cores(), os.cpu_count() or 1, torch.cuda.device_count()
    found = f"{usable} usable of {visible} visible"
    found += f", {core_share()} for this rank" if core_share() < usable else ""
    fixes = []
    if usable < visible:
        fixes.append(
            "A quota, an affinity mask or Slurm withholds the rest. "
            f'Pass num_workers="auto" or {usable}, not os.cpu_count().'
        )
    if usable < _CORES_A_GPU * gpus:
        fixes.append(
            f"That is under {_CORES_A_GPU} for each GPU. Ask for more (docker --cpus, Slurm's "
            "--cpus-per-task), or decode on the GPU."
        )
    return CheckResult("Cores", found, fix=" ".join(fixes) or None)


def memory(data_size: int | None) -> CheckResult:
    limit = memory_limit()
    if data_size is None:
        return CheckResult("Memory", amount(limit))
    found = f"{amount(limit)}, for about {amount(data_size)} of training data"
    if data_size <= _CACHEABLE * limit:
        return CheckResult("Memory", found, "It fits, so only the first epoch reads the disk.")
    fix = (
        "It does not fit, so every epoch reads the disk. Shrink it with `fastload pack`. If the "
        "pack is too large as well, read it with fastload.BlockShuffleSampler."
    )
    return CheckResult("Memory", found, fix=fix)


def shared_memory() -> CheckResult:
    if (sizes := shared_folder_bytes()) is None:
        return CheckResult("/dev/shm", "none on this system")
    found = f"{amount(sizes[0])} free of {amount(sizes[1])}"
    workers = min(usable_cores(), 16)
    if sizes[0] >= (needed := 2 * workers * _BATCH_BYTES):
        return CheckResult("/dev/shm", found)
    fix = (
        f"DataLoader needs {amount(needed)} for {workers} workers and batches of 256 images. Use "
        f"FastLoader, whose batches go elsewhere, or docker run --shm-size={needed // 2**30 + 1}g."
    )
    return CheckResult("/dev/shm", found, fix=fix)


def lock_limit() -> CheckResult:
    if (limit := lockable_bytes()) is None:
        return CheckResult("Lock limit", "unlimited")
    if limit < 2**30 and (torch.version.hip or has_infiniband()):
        fix = (
            "ROCm and InfiniBand may fail to lock memory. Run `ulimit -l unlimited`, or docker run "
            "--ulimit memlock=-1."
        )
        return CheckResult("Lock limit", amount(limit), fix=fix)
    return CheckResult(
        "Lock limit", amount(limit), "CUDA's pinned memory does not count against it."
    )


def simd() -> CheckResult:
    found = f"fastload uses {_core.simd_level()}, torch {torch.backends.cpu.get_cpu_capability()}"
    if off := sorted(name for name in os.environ if name.startswith("JSIMD_FORCE")):
        fix = f"Unset {' and '.join(off)}, which can slow JPEG decoding down."
        return CheckResult("SIMD", found, fix=fix)
    return CheckResult("SIMD", found)


def paths_off() -> CheckResult:
    """A note and not a problem: the batches are the same, and few of the causes can be mended."""
    off = [
        *fast_paths.in_workers(pins=True),
        *fast_paths.in_mixing(),
        *fast_paths.in_order_of_batches(),
        *fast_paths.in_inline_engine(),
        *fast_paths.in_kernels(),
        *fast_paths.in_formats(),
        *fast_paths.in_deferral(),
        *fast_paths.in_slots(),
    ]
    if not off:
        return CheckResult("Fast paths", "all on")
    note = " ".join(f"{why[0].upper()}{why[1:]}." for why in off)
    return CheckResult("Fast paths", f"{len(off)} off", note)


def pillow() -> CheckResult:
    found = f"{'Pillow-SIMD' if has_pillow_simd() else 'Pillow'} {PIL.__version__}"
    if not features.check_feature("libjpeg_turbo"):
        fix = "Install Pillow's own wheel, or build it against libjpeg-turbo."
        return CheckResult("Pillow", f"{found}, without libjpeg-turbo", fix=fix)
    note = "Pillow-SIMD would resize faster, but only where transforms run in Python."
    return CheckResult(
        "Pillow", f"{found}, with libjpeg-turbo", None if has_pillow_simd() else note
    )
