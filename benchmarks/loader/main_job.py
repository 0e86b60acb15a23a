"""The main job: FastLoader against the stock DataLoader, on a folder and on its default pack.

    python -m benchmarks.loader.main_job imagenet/ --workers 16 --json results.json

A small folder is listed over and over, to 50,000 entries; a large one is sampled. The loaders take
turns, and with a GPU every batch is pinned and copied to it.
fastload/_diagnose/measure/timing.py explains how a turn is timed.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common.reporting import ResultsFile, save
from fastload._cli.bench import announce
from fastload._cli.bench_report import print_report
from fastload._cli.output import reporting_errors
from fastload._diagnose.bench.race import Settings
from fastload._diagnose.bench.run import default_device, default_workers, run_bench


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder, or a folder of splits.")],
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    batch_size: Annotated[int, typer.Option(min=1)] = 256,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0, help="Rough length of a timing.")] = 1.5,
    images: Annotated[int, typer.Option(min=1, help="The most images to draw.")] = 2000,
    entries: Annotated[int, typer.Option(min=1, help="The datasets' least length.")] = 50_000,
    results: ResultsFile = None,
) -> None:
    """Race the stock DataLoader against FastLoader on PATH and on its default pack."""
    settings = Settings(workers or default_workers(), batch_size, turns, seconds, default_device())
    with reporting_errors():
        report = run_bench(
            path, settings, max_images=images, min_entries=entries, announce=announce
        )
        print_report(report)
        save(asdict(report), results)


if __name__ == "__main__":
    typer.run(main)
