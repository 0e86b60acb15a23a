"""What auto_workers.py and loop_costs.py share: a default pack, and one timed pass over it."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torchvision.transforms import v2

from benchmarks.common.imagenet import MEAN, SIZE, STD
from fastload._diagnose.bench.workload import Workload, prepare_workload
from fastload._diagnose.measure.sample import draw_sample
from fastload._diagnose.measure.scratch import scratch_folder

TRAIN = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
)


class Pass(NamedTuple):
    samples_per_second: float
    cores_busy: float


@contextmanager
def workload(path: Path) -> Iterator[Workload]:
    """250 images from `path`, listed over and over."""
    with scratch_folder() as scratch:
        yield prepare_workload(draw_sample(path, 250), scratch, TRAIN, 200_000)


def time_pass(loader: Iterable[Any], seconds: float, step: float = 0, warm_up: int = 4) -> Pass:
    """Take batches for about `seconds`, sleeping for `step` after each as a GPU's host would."""
    batches, samples = iter(loader), 0
    for _ in itertools.islice(batches, warm_up):
        time.sleep(step)
    began, cpu_began = time.perf_counter(), time.process_time()
    for images, _ in batches:
        samples += len(images)
        if step:
            time.sleep(step)
        if time.perf_counter() - began > seconds:
            break
    elapsed = time.perf_counter() - began
    return Pass(samples / elapsed, (time.process_time() - cpu_began) / elapsed)
