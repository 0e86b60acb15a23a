"""The benchmark: the stock loader against FastLoader, on a folder and on its pack."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import transforms

import fastload
from fastload._cores import usable_cores
from fastload._diagnose.machine import describe_machine, describe_versions
from fastload._diagnose.race import Contender, Result, Settings, Spread, race
from fastload._diagnose.sample import Sample, draw_sample
from fastload._diagnose.scratch import scratch_folder
from fastload._diagnose.synthetic import write_synthetic_folder
from fastload._diagnose.workload import DataFacts, Workload, prepare_workload

PIPELINE = "RandomResizedCrop(224), RandomHorizontalFlip, ToTensor, Normalize"

_SYNTHETIC_IMAGES = 250
# Each ratio is a pair of contenders. Only the first two compare loaders on the same bytes.
_RATIOS = {
    "folder": ("fastload_folder", "stock_folder"),
    "pack": ("fastload_pack", "stock_resized"),
    "resizing": ("stock_resized", "stock_folder"),
    "overall": ("fastload_pack", "stock_folder"),
}


@dataclass(frozen=True)
class Report:
    """All that a run found. It holds no paths or host names, so it can be shared as it is."""

    synthetic: bool
    data: DataFacts
    pipeline: str
    settings: Settings
    results: dict[str, Result]
    ratios: dict[str, Spread]
    machine: dict[str, Any]
    versions: dict[str, str | None]


def default_workers() -> int:
    # More would only lengthen the run: every turn takes three batches from each worker.
    return min(usable_cores(), 16)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_bench(
    path: Path | None,
    settings: Settings,
    *,
    max_images: int,
    min_entries: int = 0,
    announce: Callable[[str], None] = lambda _step: None,
) -> Report:
    """Race on up to `max_images` images from `path`, or on synthetic ones if that is None.

    The datasets list their images over and over until they have `min_entries` entries.
    """
    sample = None if path is None else draw_sample(path, max_images)
    with scratch_folder(outside=path) as scratch:
        if sample is None:
            announce("Making synthetic images")
            sample = _synthetic_sample(scratch / "synthetic", min(max_images, _SYNTHETIC_IMAGES))
        announce(f"Packing {len(sample.files):,} images into a temporary folder")
        workload = prepare_workload(sample, scratch, _training_transform(), min_entries)
        results = race(_contenders(workload), settings, announce)
    return Report(
        synthetic=path is None,
        data=workload.facts,
        pipeline=PIPELINE,
        settings=settings,
        results=results,
        ratios={name: results[a].times(results[b]) for name, (a, b) in _RATIOS.items()},
        machine=describe_machine(settings.device),
        versions=describe_versions(),
    )


def _synthetic_sample(folder: Path, count: int) -> Sample:
    write_synthetic_folder(folder, count)
    return draw_sample(folder, count)


def _training_transform() -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


def _contenders(workload: Workload) -> dict[str, Contender]:
    return {
        "stock_folder": Contender(DataLoader, workload.originals),
        "fastload_folder": Contender(fastload.FastLoader, workload.originals),
        "stock_resized": Contender(DataLoader, workload.resized),
        "fastload_pack": Contender(fastload.FastLoader, workload.packed),
    }
