"""What looking for edits, the bookkeeping behind stats() and resume, and reading ahead cost.

python -m benchmarks.loader.loop_costs imagenet/
"""

import os
import time
from pathlib import Path
from statistics import median
from typing import Annotated, Any
from unittest import mock

import typer

from benchmarks.loader.loop_setup import TRAIN, time_pass, workload
from fastload import FastLoader, PackedDataset, pack
from fastload._diagnose.bench.workload import Workload
from fastload._diagnose.measure.scratch import scratch_folder
from fastload._engines.base import prefetch
from fastload._engines.base.pipeline import Pipeline
from fastload._engines.python.inline import InlineEngine
from fastload._platform.cores import core_share

BATCH_SIZE = 64


def build(dataset: Any) -> Any:
    return FastLoader(dataset, BATCH_SIZE, True, num_workers=core_share())


def reading_ahead(always: bool) -> Any:
    """Force reading ahead on or off, by moving the read time at which it starts."""
    return mock.patch.object(prefetch, "_CACHED_SECONDS_PER_READ", -1 if always else 1e9)


def watching(data: Workload, checks: int = 2000) -> None:
    """What `num_workers=0` adds to each batch, in looking for edits."""
    snapshot, began = Pipeline.of(data.packed).snapshot, time.thread_time()
    if any(snapshot.is_stale() for _ in range(checks)):
        raise RuntimeError("Nothing was edited, yet the snapshot is stale.")
    print(f"looking for edits: {(time.thread_time() - began) / checks * 1e6:.0f} us a batch")


def bookkeeping(data: Workload) -> None:
    """Too small to show beside loading, so the engine is made to hand over bare indices.

    The sampler's own time is then subtracted.
    """
    loaders = (FastLoader(range(BATCH_SIZE * 5000), BATCH_SIZE, collate_fn=len) for _ in range(3))
    costs = []
    for loader in loaders:
        with mock.patch.object(InlineEngine, "open", lambda _, request, order: order.indices):
            began = time.perf_counter()
            count = sum(1 for _ in loader)
            middle = time.perf_counter()
            sum(1 for _ in loader.batch_sampler)
            costs.append((2 * middle - began - time.perf_counter()) / count)
    batch_seconds = BATCH_SIZE / time_pass(build(data.packed), 0.7)[0]
    cost = median(costs)
    print(f"stats and resume: {cost * 1e6:.1f} us a batch, {cost / batch_seconds:.3%} of its time")


def cached_reads(data: Workload) -> None:
    def rate(always: bool) -> float:
        with reading_ahead(always):
            return time_pass(build(data.packed), 0.5)[0]

    ratio = median(rate(True) / rate(False) for _ in range(5))
    print(f"cached, with the read-ahead forced on: {ratio:.2f} times the speed")


def cold_reads(data: Workload, records: int = 4000) -> None:
    with scratch_folder() as scratch:
        for number, (file, _) in enumerate(data.resized.samples[:records]):
            link = scratch / "links" / "class" / f"{number}.jpg"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        pack(scratch / "links", scratch / "pack", size=None)
        loader = build(PackedDataset(scratch / "pack", TRAIN))

        def rate(always: bool) -> float:
            for shard in scratch.glob("pack/**/data.mdb"):
                with shard.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with reading_ahead(always):
                return time_pass(loader, 0.7)[0]

        ratio = median(rate(True) / rate(False) for _ in range(3))
    print(f"cold, with the read-ahead: {ratio:.2f} times the speed")


def main(path: Annotated[Path, typer.Argument(help="An ImageFolder.")]) -> None:
    """Time each on a default pack of PATH's images."""
    with workload(path) as data:
        for measure in (watching, bookkeeping, cached_reads, cold_reads):
            measure(data)


if __name__ == "__main__":
    typer.run(main)
