"""Measures the CPU, disk and GPU use of this process and its workers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import torch

from fastload._platform.cores import usable_cores
from fastload._platform.disks import bytes_from_disk

_INTERVAL = 0.2  # The kernel counts CPU time in hundredths of a second.
_GPU_LAG = 0.5  # For this long, the driver's figure may still show earlier work.


@dataclass(frozen=True)
class Usage:
    """Use since the previous reading. `gpu_percent` is None where the driver cannot be asked."""

    seconds: float
    gpu_percent: float | None
    cpu_percent: float
    disk_mb_per_second: float


def tree_cpu_seconds(tree: list[psutil.Process] | None = None) -> float:
    """User and system time of this process and all its descendants, living or reaped."""
    total = 0.0
    for process in tree or _tree():
        with suppress(psutil.NoSuchProcess):
            used = process.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


def tree_disk_bytes(tree: list[psutil.Process] | None = None) -> int:
    """What they have read from storage, past the page cache. 0 where the system does not say."""
    return sum(map(bytes_from_disk, tree or _tree()))


@contextmanager
def monitoring(device: torch.device) -> Iterator[list[Usage]]:
    """Fill a list with readings while the block runs. The workers must exist already."""
    readings: list[Usage] = []
    tree, cores, done = _tree(), usable_cores(), threading.Event()
    if _gpu_percent(device) is not None:
        time.sleep(_GPU_LAG)

    def counters() -> tuple[float, float, float]:
        return time.perf_counter(), tree_cpu_seconds(tree), tree_disk_bytes(tree)

    def watch() -> None:
        first = last = counters()
        while not done.wait(_INTERVAL) or not readings:
            now = counters()
            seconds, cpu, disk = (new - old for new, old in zip(now, last, strict=True))
            cpu_percent = min(100.0, 100 * cpu / seconds / cores)
            gpu_percent = _gpu_percent(device)
            readings.append(
                Usage(now[0] - first[0], gpu_percent, cpu_percent, disk / seconds / 1e6)
            )
            last = now

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def _tree() -> list[psutil.Process]:
    this = psutil.Process()
    return [this, *this.children(recursive=True)]


def _gpu_percent(device: torch.device) -> float | None:
    if device.type == "cuda":
        with suppress(Exception):  # NVML and AMD SMI are optional, and raise their own types.
            return float(torch.cuda.utilization(device))
    return None
