"""Very large items through worker processes: FastLoader beside the stock DataLoader.

    python -m benchmarks.loader.big_items --json results.json

With a GPU the items are 512x25x50x500 float32 (1.28 GB), pinned, and each is copied to the GPU.
Without one they are 80 MB, and the loop reads one value from each page. Every item is a new tensor
over memory that the dataset filled beforehand, so only the loader is timed. Each loader runs in a
fresh process, which then pays for locking its own memory. The loaders take turns, and each one's
best steady rate counts.
"""

import json
import math
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from multiprocessing import get_context
from typing import Annotated

import numpy as np
import torch
import typer
from torch.utils.data import DataLoader, Dataset

from benchmarks.common.reporting import ResultsFile, save
from fastload import FastLoader
from fastload._diagnose.measure.machine import describe_machine, describe_versions

LOADERS = {"DataLoader": DataLoader, "FastLoader": FastLoader}
VALUES_A_PAGE = 1024


class Items(Dataset[torch.Tensor]):
    def __init__(self, count: int, rows: int) -> None:
        self.count, self.shape = count, (rows, 25, 50, 500)
        self.length = math.prod(self.shape)
        # Item i starts i pages in, with the value i.
        self.values = np.ones(self.length + count * VALUES_A_PAGE, np.float32)
        self.values[::VALUES_A_PAGE][:count] = np.arange(count)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        values = self.values[index * VALUES_A_PAGE :][: self.length]
        return torch.from_numpy(values.reshape(self.shape))


@dataclass(frozen=True)
class Result:
    loader: str
    workers: int
    items: int
    item_bytes: int
    # From the end of the first fifth of the items, and from before `iter()`.
    steady_gb_per_s: float
    with_start_up_gb_per_s: float


def measure(name: str, workers: int, count: int) -> Result:
    on_gpu = torch.cuda.is_available()
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    items, warm_up, marks = Items(count, 512 if on_gpu else 32), max(1, count // 5), []
    loader = LOADERS[name](items, batch_size=None, num_workers=workers, pin_memory=on_gpu)
    if on_gpu:
        torch.ones(1, device="cuda").clone()
    wait()
    began = steady_from = ended = time.perf_counter()
    for number, item in enumerate(loader, 1):
        if on_gpu:
            item = item.to("cuda", non_blocking=True)
        else:
            item.view(-1)[::VALUES_A_PAGE].numpy().sum()
        marks.append(item[0, 0, 0, 0].clone())
        if number in (warm_up, count):
            wait()
            steady_from, ended = ended, time.perf_counter()
    if torch.stack(marks).tolist() != list(range(count)):
        raise RuntimeError(f"{name} gave the wrong items")
    size = items.length * items.values.itemsize
    steady = (count - warm_up) * size / (ended - steady_from) / 1e9
    return Result(name, workers, count, size, steady, count * size / (ended - began) / 1e9)


def measure_in_new_process(name: str, workers: int, count: int) -> Result:
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        result = process.submit(measure, name, workers, count).result()
    print(json.dumps(asdict(result)), flush=True)
    return result


def main(
    items: Annotated[int, typer.Option(min=2)] = 50,
    stock_items: Annotated[
        int | None, typer.Option(min=2, help="Fewer for the stock loader's slow workers.")
    ] = None,
    workers: Annotated[list[int] | None, typer.Option(min=1, help="Default: 1 and 4.")] = None,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    results: ResultsFile = None,
) -> None:
    """Time each loader on the same items."""
    runs = [("DataLoader", 0, items)] if torch.cuda.device_count() else []
    for count in workers or [1, 4]:
        runs += [("FastLoader", count, items), ("DataLoader", count, stock_items or items)]
    rounds = [[measure_in_new_process(*run) for run in runs] for _ in range(turns)]
    best = [
        max(each, key=lambda result: result.steady_gb_per_s) for each in zip(*rounds, strict=True)
    ]
    machine = describe_machine("cuda" if torch.cuda.is_available() else "cpu")
    report = {"machine": machine, "versions": describe_versions(), "turns": turns}
    save(report | {"results": [asdict(result) for result in best]}, results)


if __name__ == "__main__":
    typer.run(main)
