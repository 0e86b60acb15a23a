"""Jobs with little for FastLoader to gain, beside the stock DataLoader.

    python -m benchmarks.loader.never_slower imagenet/train --json results.json

Each timing is a whole epoch, from `iter()` to the last batch. The loaders take turns, and each
one's best turn counts.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.common.reporting import ResultsFile, save
from fastload import FastLoader
from fastload._diagnose.measure.machine import describe_machine, describe_versions

IMAGES = 128
AUGMENT = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
FINISH = [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.22] * 3)]


def pad_tokens(samples: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    tokens = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def jobs(images: Path) -> Iterator[tuple[str, Dataset[Any], dict[str, Any]]]:
    yield "plain numbers, unbatched", range(6000), {"batch_size": None}
    tiny = TensorDataset(torch.rand(12_000, 8), torch.arange(12_000))
    yield "tiny samples", tiny, {"batch_size": 32}
    tokens = [torch.randint(1, 50_000, (length,)) for length in torch.randint(64, 512, (8000,))]
    yield "token batches", tokens, {"batch_size": 32, "collate_fn": pad_tokens}
    folder = ImageFolder(images)
    chosen = range(0, len(folder), max(1, len(folder) // IMAGES))[:IMAGES]
    folder.transform = transforms.Compose([*AUGMENT, lambda image: image.rotate(90), *FINISH])
    yield "a Python step", Subset(folder, chosen), {"batch_size": 8}


def epoch_seconds(loader: DataLoader[Any]) -> float:
    began = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - began


def main(
    images: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    workers: Annotated[list[int] | None, typer.Option(min=0, help="Default: 0 and 2.")] = None,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    results: ResultsFile = None,
) -> None:
    """Race the two loaders on each job."""
    measured = []
    for job, dataset, options in jobs(images):
        for count in workers or [0, 2]:
            pair = [
                kind(dataset, num_workers=count, **options) for kind in (DataLoader, FastLoader)
            ]
            timings = [[epoch_seconds(loader) for loader in pair] for _ in range(turns)]
            stock, ours = (len(dataset) / min(each) for each in zip(*timings, strict=True))
            rates = {"stock_per_s": round(stock), "fastload_per_s": round(ours)}
            measured.append(
                {"job": job, "workers": count, **rates, "ratio": round(ours / stock, 2)}
            )
            print(json.dumps(measured[-1]))
    report = {"machine": describe_machine("cpu"), "versions": describe_versions()}
    save(report | {"results": measured}, results)


if __name__ == "__main__":
    typer.run(main)
