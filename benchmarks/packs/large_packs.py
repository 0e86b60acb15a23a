"""How packing and opening grow with the number of samples (Linux).

    python -m benchmarks.packs.large_packs --json results.json

Packing is timed on links to one tiny JPEG, so that the packer's own cost shows. The pack that is
opened has a whole index and list of paths, but its shards are hard links to one real shard. Each
measurement runs in a new process.
"""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image

import fastload
from benchmarks.common.reporting import ResultsFile, print_and_save
from fastload import _core
from fastload._pack import format as fmt

SHARD_RECORDS = 16_384


def memory(field: str) -> int:
    """Bytes resident now (VmRSS) or at the peak (VmHWM)."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def grow_folder(root: Path, have: int, wanted: int) -> None:
    for number in range(have, wanted):
        folder = root / "images" / f"n{number % 1000:08d}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{folder.name}_{number}.JPEG").symlink_to(root / "tiny.jpg")


def time_packing(src: Path, dst: Path) -> dict[str, float]:
    summary = fastload.pack(src, dst)
    return {
        "files": summary.samples,
        "seconds": round(summary.seconds, 2),
        "peak_megabytes": round(memory("VmHWM") / 1e6),
    }


def multiply(pack: Path, copies: int) -> None:
    """Repeat the one shard of a pack."""
    manifest = fmt.read_manifest(pack)
    (split,) = manifest.splits
    (shard,) = split.shards
    shards = [replace(shard, name=f"shard-{number:05d}-00") for number in range(copies)]
    for copy in shards[1:]:
        (pack / copy.name).mkdir()
        (pack / copy.name / fmt.SHARD_FILE).hardlink_to(pack / shard.name / fmt.SHARD_FILE)
    rows = np.repeat(np.fromfile(pack / fmt.INDEX, fmt.INDEX_ROW), copies)
    rows["shard"] = np.tile(np.arange(copies), split.samples)
    paths = (pack / fmt.PATHS).read_bytes() * copies
    checks = []
    for name, data in ((fmt.INDEX, rows.view(np.uint8).data), (fmt.PATHS, paths)):
        (pack / name).write_bytes(data)
        checks.append(fmt.FileCheck(len(data), _core.crc32c(data)))
    split = replace(split, samples=len(rows), shards=shards, index=checks[0], paths=checks[1])
    (pack / fmt.MANIFEST).write_bytes(fmt.encode_manifest(replace(manifest, splits=[split])))


def time_opening(pack: Path) -> dict[str, float]:
    from torchvision.transforms import PILToTensor

    from fastload import BlockShuffleSampler, FastLoader, PackedDataset

    before, started = memory("VmRSS"), time.perf_counter()
    dataset = PackedDataset(pack, PILToTensor())
    opened, resident = time.perf_counter(), memory("VmRSS")
    batches = iter(FastLoader(dataset, 256, sampler=BlockShuffleSampler(dataset), engine="native"))
    next(batches)
    return {
        "samples": len(dataset),
        "open_seconds": round(opened - started, 2),
        "open_bytes_a_sample": round((resident - before) / len(dataset), 1),
        "block_shuffle_first_batch_seconds": round(time.perf_counter() - opened, 2),
        "block_shuffle_bytes_a_sample": round((memory("VmRSS") - before) / len(dataset), 1),
    }


def main(
    doublings: Annotated[int, typer.Option(min=0, help="Of 16,384 files to pack.")] = 3,
    records: Annotated[int, typer.Option(min=1, help="In the pack to open.")] = 13_000_000,
    results: ResultsFile = None,
) -> None:
    """Pack ever larger folders, then open a very large pack."""
    from fastload._diagnose.measure.machine import describe_machine, describe_versions

    report: dict[str, Any] = {"machine": describe_machine("cpu"), "versions": describe_versions()}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        Image.radial_gradient("L").resize((8, 8)).save(root / "tiny.jpg")
        report["packing"], have = [], 0
        for step in range(doublings + 1):
            grow_folder(root, have, have := SHARD_RECORDS << step)
            report["packing"].append(
                in_new_process(time_packing, root / "images", root / str(step))
            )
        multiply(root / "0", -(-records // SHARD_RECORDS))
        report["opening"] = in_new_process(time_opening, root / "0")
    print_and_save(report, results)


if __name__ == "__main__":
    typer.run(main)
