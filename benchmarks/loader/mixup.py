"""A pack with MixUp or CutMix in its collate_fn and a worker_init_fn that seeds.

python -m benchmarks.loader.mixup imagenet/ --json results.json
"""

import random
import resource
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch.utils.data import DataLoader, RandomSampler, default_collate
from torchvision.transforms import v2

from benchmarks.common.reporting import ResultsFile, print_and_save
from benchmarks.loader.loop_setup import workload
from fastload import FastLoader
from fastload._platform.cores import core_share

MIXERS = {"MixUp": v2.MixUp(num_classes=1000), "CutMix": v2.CutMix(num_classes=1000)}


def seed_worker(_: int) -> None:
    random.seed(seed := torch.initial_seed() % 2**32)
    np.random.seed(seed)


def mix(mixer: Any, batch: list[Any]) -> Any:
    return mixer(*default_collate(batch))


def cpu_seconds() -> float:
    """Of this process and of its workers, which count once they have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_epoch(kind: type, dataset: Any, mixer: Any, size: int, count: int) -> dict[str, float]:
    """One epoch of `count` batches, with the workers' start and end."""
    loader = kind(
        dataset,
        size,
        sampler=RandomSampler(dataset, replacement=True, num_samples=size * count),
        num_workers=core_share(),
        collate_fn=partial(mix, mixer),
        worker_init_fn=seed_worker,
    )
    if kind is FastLoader and (plan := loader.explain()).engine != "native":
        raise RuntimeError(f"The pipeline should compile, but:\n{plan}")
    began, cpu, thread = time.perf_counter(), cpu_seconds(), time.thread_time()
    samples = sum(len(images) for images, _ in loader)
    seconds = time.perf_counter() - began
    return {
        "images_per_second": samples / seconds,
        "cpu_us_per_image": (cpu_seconds() - cpu) / samples * 1e6,
        "training_thread_busy": (time.thread_time() - thread) / seconds,
    }


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder.")],
    batch_size: int = 256,
    batches: Annotated[
        int, typer.Option(help="In FastLoader's epoch. DataLoader's has a quarter.")
    ] = 64,
    turns: int = 3,
    results: ResultsFile = None,
) -> None:
    """Time FastLoader on a default pack of PATH's images, and DataLoader on the same JPEGs."""
    report: dict[str, Any] = {"workers": core_share(), "batch_size": batch_size}
    with workload(path) as data:
        for name, mixer in MIXERS.items():
            pairs = [
                {
                    "DataLoader": time_epoch(
                        DataLoader, data.resized, mixer, batch_size, batches // 4
                    ),
                    "FastLoader": time_epoch(FastLoader, data.packed, mixer, batch_size, batches),
                }
                for _ in range(turns)
            ]
            rates = ([each["images_per_second"] for each in pair.values()] for pair in pairs)
            report[name] = {"times": median(ours / stock for stock, ours in rates), "turns": pairs}
    print_and_save(report, results)


if __name__ == "__main__":
    typer.run(main)
