"""Memory from epoch to epoch with a hand-written Dataset, beside DataLoader. Linux only.

    python -m benchmarks.loader.epoch_memory imagenet/train --json results.json

A reading is the proportional set size of the training process and its persistent workers, at the
end of an epoch. Each loader runs in a fresh process.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import psutil
import typer
from torch.utils.data import DataLoader

from benchmarks.common.reporting import ResultsFile, save
from benchmarks.loader.census import link_images
from benchmarks.loader.census_pipelines import hand_written
from fastload import FastLoader


def megabytes_by_epoch(kind: type, root: Path, workers: int, epochs: int) -> list[int]:
    dataset, options = hand_written(root, None)
    if workers:
        options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    loader, this, readings = kind(dataset, num_workers=workers, **options), psutil.Process(), []
    for _ in range(epochs):
        for _ in loader:
            pass
        readings.append(sum(each.memory_full_info().pss for each in [this, *this.children()]))
    return [round(each / 1e6) for each in readings]


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    images: Annotated[int, typer.Option(min=1, help="The images in an epoch.")] = 512,
    epochs: Annotated[int, typer.Option(min=1)] = 20,
    results: ResultsFile = None,
) -> None:
    """Print each loader's megabytes after each epoch, with no workers and with two."""
    report = []
    with tempfile.TemporaryDirectory() as scratch:
        root = link_images(path, images, Path(scratch))
        for workers in 0, 2:
            for kind in DataLoader, FastLoader:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    sizes = pool.submit(megabytes_by_epoch, kind, root, workers, epochs).result()
                typer.echo(f"{kind.__name__}, {workers} workers: {sizes}")
                report.append({"loader": kind.__name__, "workers": workers, "megabytes": sizes})
    save(report, results)


if __name__ == "__main__":
    typer.run(main)
