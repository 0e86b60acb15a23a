"""Pipelines in the shapes of public training code: CPU time and bytes, beside DataLoader.

    python -m benchmarks.loader.census imagenet/train --json results.json

It needs `pip install albumentations datasets opencv-python-headless pandas pycocotools timm
webdataset`. The loaders take turns with persistent workers, after an epoch to warm up. A timing is
the CPU time of the training process and its workers over an epoch, and each loader's best counts.
Off the native engine, one whole epoch of each is compared too, from the same seed.
"""

import hashlib
import random
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch.utils.data import DataLoader

from benchmarks.common.reporting import ResultsFile, save
from benchmarks.loader.census_pipelines import PIPELINES, hand_written
from fastload import FastLoader
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.sample import draw_sample
from fastload._diagnose.measure.usage import tree_cpu_seconds

ALL = {**PIPELINES, "hand_written": hand_written}
# The kernel counts CPU time in hundredths of a second, so a timing takes epochs until it has this.
LEAST_SECONDS = 1.0


def link_images(source: Path, count: int, folder: Path) -> Path:
    """An ImageFolder of `count` links, in 10 classes. A small source is repeated."""
    files = [file.resolve() for file, _ in draw_sample(source, count).files]
    for number in range(count):
        link = folder / f"class{number % 10}" / f"{number:06}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(files[number % len(files)])
    return folder


def parts_of(batch: Any) -> Iterator[Any]:
    """Everything that tells two batches apart: structure, types, shapes, strides and bytes."""
    yield type(batch).__qualname__
    if isinstance(batch, torch.Tensor):
        yield batch.dtype, batch.shape, batch.stride()
        yield hashlib.sha256(batch.contiguous().numpy()).hexdigest()
    elif isinstance(batch, Mapping | list | tuple):
        for item in batch.items() if isinstance(batch, Mapping) else batch:
            yield from parts_of(item)
    else:
        yield batch


def first_epoch(loader: DataLoader[Any]) -> list[Any]:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    return [part for batch in loader for part in parts_of(batch)]


def seconds_an_epoch(loader: DataLoader[Any]) -> float:
    began, epochs = tree_cpu_seconds(), 0
    while (spent := tree_cpu_seconds() - began) < LEAST_SECONDS:
        for _ in loader:
            pass
        epochs += 1
    return spent / epochs


def measure(make: Callable[[], Any], workers: int, turns: int) -> dict[str, Any]:
    loaders = []
    for kind in DataLoader, FastLoader:
        # A dataset each, since some keep a generator or a buffer of their own.
        dataset, options = make()
        loaders.append(
            kind(dataset, num_workers=workers, persistent_workers=workers > 0, **options)
        )
    engine = loaders[1].explain().engine
    is_same = first_epoch(loaders[0]) == first_epoch(loaders[1])
    timings = [[seconds_an_epoch(loader) for loader in loaders] for _ in range(turns)]
    stock, ours = (min(each) for each in zip(*timings, strict=True))
    return {
        "engine": engine,
        "stock_cpu_s": round(stock, 4),
        "fastload_cpu_s": round(ours, 4),
        "ratio": round(stock / ours, 2),
        # The native engine makes its own random draws.
        "same_bytes": None if engine == "native" else is_same,
    }


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    pipeline: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(ALL)}.")] = None,
    workers: Annotated[int, typer.Option(min=0)] = 2,
    images: Annotated[int, typer.Option(min=64, help="The images in an epoch.")] = 512,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    results: ResultsFile = None,
) -> None:
    """Race the two loaders on each pipeline."""
    names = pipeline or list(ALL)
    if unknown := set(names) - set(ALL):
        raise typer.BadParameter(f"{unknown.pop()!r} is not one of {', '.join(ALL)}")
    measured = {}
    with tempfile.TemporaryDirectory() as scratch:
        root, derived = link_images(path, images, Path(scratch, "images")), Path(scratch, "derived")
        for name in names:
            row = measured[name] = measure(lambda n=name: ALL[n](root, derived), workers, turns)
            bytes_note = {None: "own draws", True: "same bytes", False: "BYTES DIFFER"}
            typer.echo(
                f"{name:28}{row['engine']:9}{row['ratio']:6.2f}  {bytes_note[row['same_bytes']]}"
            )
    settings = {"workers": workers, "images": images, "turns": turns}
    report = {
        "settings": settings,
        "machine": describe_machine("cpu"),
        "versions": describe_versions(),
    }
    save(report | {"pipelines": measured}, results)
    if any(row["same_bytes"] is False for row in measured.values()):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
