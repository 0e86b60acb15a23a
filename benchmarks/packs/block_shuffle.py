"""Seeks and class mix of BlockShuffleSampler against a full shuffle, with a cold cache (Linux).

    python -m benchmarks.packs.block_shuffle imagenet/ --scratch /data/tmp --json results.json

The images are listed over and over in 1,000 classes and packed under --scratch, where the pack is
kept for the next run. Each sampler then feeds FastLoader for an epoch. A seek is a record that is
not in the page cache when its index is drawn, or a stretch that the sampler itself reads.
"""

import ctypes
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import torch
import typer
from torch.utils.data import RandomSampler, Sampler
from torchvision import transforms

from benchmarks.common.reporting import ResultsFile, print_and_save
from fastload import BlockShuffleSampler, FastLoader, PackedDataset, pack
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._samplers import block_shuffle

CLASSES, BATCH = 1000, 256


class SeekCounter(Sampler[int]):
    """Passes a sampler's indices on, and asks the kernel whether each record is cached."""

    def __init__(self, sampler: Any, dataset: PackedDataset) -> None:
        self.sampler, self.misses, self.libc = sampler, 0, ctypes.CDLL(None)
        files, self.rows = dataset._locate(np.arange(len(dataset)))
        self.maps = [np.memmap(os.fsdecode(file), mode="r") for file in files]

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[int]:
        for index in self.sampler:
            offset, length, _, file, *_ = self.rows[index].item()
            start = offset - offset % mmap.PAGESIZE
            span = offset + length - start
            pages = ctypes.create_string_buffer(-(-span // mmap.PAGESIZE))
            address = ctypes.c_void_p(self.maps[file].ctypes.data + start)
            if self.libc.mincore(address, ctypes.c_size_t(span), pages):
                raise OSError("mincore failed")
            self.misses += 0 in pages.raw
            yield index


def build(images: Path, scratch: Path, entries: int) -> Path:
    """Shrink the images once, and pack links to them."""
    packed = scratch / f"{entries}.lmdb"
    if not packed.exists():
        pack(images, scratch / "once.lmdb", overwrite=True, keep_eval=False)
        once = PackedDataset(scratch / "once.lmdb")
        for entry in range(entries):
            file = scratch / f"{entry % len(once)}.jpg"
            if entry < len(once):
                file.write_bytes(once._reader.read(entry))
            link = scratch / f"links-{entries}" / f"{entry % CLASSES:03d}" / f"{entry}.jpg"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
        pack(scratch / f"links-{entries}", packed)
    return packed


def device_reads(path: Path) -> np.ndarray:
    """Read requests and bytes so far, on the device that holds `path`."""
    device = path.stat().st_dev
    fields = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
    return np.array([int(fields[0]), 512 * int(fields[2])])


def cold_epoch(dataset: PackedDataset, sampler: Any) -> dict[str, float]:
    """One epoch, after the pack has been dropped from the page cache."""
    root = Path(dataset.root)
    for shard in root.glob("shard-*/data.mdb"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    counter = SeekCounter(sampler, dataset)
    before, started = device_reads(root), time.perf_counter()
    with mock.patch.object(block_shuffle, "_ReadAhead", wraps=block_shuffle._ReadAhead) as reads:
        batches = [labels for _, labels in FastLoader(dataset, BATCH, sampler=counter)]
    seconds = time.perf_counter() - started
    requests, read = (device_reads(root) - before).tolist()
    return {
        "seeks": counter.misses + sum(len(call.args[0]) for call in reads.call_args_list),
        "device_requests": requests,
        "device_megabytes": round(read / 1e6),
        "classes_a_batch": round(float(np.mean([len(b.unique()) for b in batches[:-1]])), 1),
        "seconds": round(seconds, 1),
    }


def main(
    images: Annotated[Path, typer.Argument(help="A small ImageFolder.")],
    scratch: Annotated[Path, typer.Option(help="A folder on the disk to be measured.")],
    entries: Annotated[int, typer.Option(min=2 * BATCH)] = 40_000,
    results: ResultsFile = None,
) -> None:
    """Compare the two samplers."""
    crop = transforms.Compose([transforms.CenterCrop(16), transforms.PILToTensor()])
    dataset = PackedDataset(build(images, scratch, entries), crop)
    shuffle = RandomSampler(dataset, generator=torch.Generator().manual_seed(0))
    report = {
        "machine": describe_machine("cpu"),
        "versions": describe_versions(),
        "entries": entries,
        "full_shuffle": cold_epoch(dataset, shuffle),
        "block_shuffle": cold_epoch(dataset, BlockShuffleSampler(dataset)),
    }
    print_and_save(report, results)


if __name__ == "__main__":
    typer.run(main)
