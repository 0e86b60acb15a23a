"""What it costs `stats()` to find where Python's time goes.

    python -m benchmarks.loader.sampling_cost imagenet/train --json results.json

The cost is too small to show between two runs, so it is found in two parts: how much more CPU time
a sampled batch takes than its unsampled neighbours, and what share of the batches the loader
samples when left alone. The loader runs inline, with a hand-written Dataset.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks.common.reporting import ResultsFile, save
from benchmarks.loader.census import link_images
from benchmarks.loader.census_pipelines import hand_written
from fastload import FastLoader
from fastload._diagnose.measure.machine import describe_machine


def endless(loader: FastLoader[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def extra_when_sampled(loader: FastLoader[Any], pairs: int) -> float:
    batches, profiler = endless(loader), loader._meter.profiler

    def seconds(due: float) -> float:
        profiler._due, began = due, time.process_time()
        next(batches)
        return time.process_time() - began

    return statistics.median(seconds(0.0) / seconds(float("inf")) for _ in range(pairs)) - 1


def share_sampled(loader: FastLoader[Any], count: int) -> float:
    for _ in itertools.islice(endless(loader), count):
        pass
    return loader._meter.profile().batches / count


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    batches: Annotated[int, typer.Option(min=10, help="For each of the two parts.")] = 1000,
    results: ResultsFile = None,
) -> None:
    """Measure both parts, and their product."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        dataset, options = hand_written(link_images(path, 4096, Path(scratch)), scratch)
        extra = extra_when_sampled(FastLoader(dataset, **options), batches // 2)
        share = share_sampled(FastLoader(dataset, **options), batches)
    typer.echo(
        f"A sampled batch takes {extra:.1%} more CPU time, and {share:.1%} of the first "
        f"{batches:,} are sampled: {extra * share:.2%} in all."
    )
    measured = {"batches": batches, "extra_when_sampled": extra, "share_sampled": share}
    save(measured | {"machine": describe_machine("cpu")}, results)


if __name__ == "__main__":
    typer.run(main)
