"""The benchmark: the stock loader against FastLoader, and what holds each of them back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from fastload._diagnose.bench import lineup as lineups
from fastload._diagnose.bench.lineup import Lineup
from fastload._diagnose.bench.race import Result, Settings, Spread, race
from fastload._diagnose.bench.sweep import Sweep, assign_workers, fit_for_cold, sweep_workers
from fastload._diagnose.bench.training import Trainer, check_model, training_contenders
from fastload._diagnose.bench.verdict import Verdict, candidates, reach_verdict
from fastload._diagnose.bench.workload import DataFacts, prepare_workload
from fastload._diagnose.measure.batches import copy_rate, tensors_in
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.page_cache import CAN_EVICT
from fastload._diagnose.measure.sample import MOST_BYTES, check_folder, draw_sample, is_pack
from fastload._diagnose.measure.scratch import scratch_folder
from fastload._diagnose.measure.synthetic import write_synthetic_folder
from fastload._platform.cores import usable_cores

Announce = Callable[[str], None]

_SYNTHETIC_IMAGES = 250


@dataclass(frozen=True)
class Diagnosis:
    """Asks for every engine and a verdict. Several `worker_counts` replace `Settings.workers`."""

    dataset: str | None = None
    worker_counts: Sequence[int] = ()
    cold: bool = False
    model: str | None = None
    timeline: bool = False


@dataclass(frozen=True)
class Report:
    """All that a run found. It holds no paths or host names, so it can be shared as it is."""

    synthetic: bool
    kind: str
    cold: bool
    data: DataFacts
    pipeline: str | None
    settings: Settings
    results: dict[str, Result]
    ratios: dict[str, Spread]
    left_out: dict[str, str]
    machine: dict[str, Any]
    versions: dict[str, str | None]
    sweep: Sweep | None = None
    model: str | None = None
    training: dict[str, Result] | None = None
    verdict: Verdict | None = None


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
    diagnosis: Diagnosis | None = None,
    announce: Announce = lambda _step: None,
) -> Report:
    """Race on up to `max_images` images from `path`, or on synthetic ones if that is None.

    A folder's datasets list their images over and over until they have `min_entries` entries.
    """
    asked = diagnosis or Diagnosis()
    _check(path, asked)
    with scratch_folder(outside=path) as scratch:
        if asked.dataset is not None:
            lineup = lineups.dataset_lineup(asked.dataset, max_images, cold=asked.cold)
        elif path is not None and is_pack(path):
            lineup = lineups.pack_lineup(path, max_images, cold=asked.cold)
        else:
            folder = path or _synthetic_folder(scratch, max_images, asked.cold, announce)
            sample = draw_sample(folder, max_images, MOST_BYTES * (10 if asked.cold else 1))
            announce(f"Packing {len(sample.files):,} images into a temporary folder")
            workload = prepare_workload(sample, scratch, lineups.training_transform(), min_entries)
            lineup = lineups.folder_lineup(workload)
        if diagnosis is None:
            report = _race_loaders(lineup, settings, announce)
        else:
            report = _diagnose(lineup, path, settings, diagnosis, announce)
    return replace(report, synthetic=path is None and asked.dataset is None)


def _check(path: Path | None, asked: Diagnosis) -> None:
    if path is not None and not is_pack(path):
        check_folder(path)
    if asked.model is not None:
        check_model(asked.model)
    if asked.cold and not CAN_EVICT:
        raise ValueError("--cold needs posix_fadvise, which this system lacks.")
    if path is not None and asked.dataset is not None and not asked.cold:
        raise ValueError("Give PATH or --dataset. Both go together only with --cold.")


def _synthetic_folder(scratch: Path, count: int, cold: bool, announce: Announce) -> Path:
    announce("Making synthetic images")
    write_synthetic_folder(scratch / "synthetic", count if cold else min(count, _SYNTHETIC_IMAGES))
    return scratch / "synthetic"


def _race_loaders(
    lineup: Lineup, settings: Settings, announce: Announce, traced: Sequence[str] = ()
) -> Report:
    results = race(lineup.contenders, settings, announce, traced=traced)
    return Report(
        synthetic=False,
        kind=lineup.kind,
        cold=lineup.contenders[lineup.stock].evict is not None,
        data=lineup.facts,
        pipeline=None if lineup.kind == "dataset" else lineups.PIPELINE,
        settings=settings,
        results=results,
        ratios={name: results[a].times(results[b]) for name, (a, b) in lineup.ratios.items()},
        left_out=lineup.left_out,
        machine=describe_machine(settings.device),
        versions=describe_versions(),
    )


def _diagnose(
    lineup: Lineup, path: Path | None, settings: Settings, asked: Diagnosis, announce: Announce
) -> Report:
    device = torch.device(settings.device)
    lineup.add_engines()
    counts = sorted(asked.worker_counts or [settings.workers])
    if asked.cold:
        counts = fit_for_cold(lineup, counts, settings.batch_size)
        lineup.make_cold(path)
    batch = _one_batch(lineup, settings.batch_size)
    # Built first, so that a model that cannot train fails before the long part.
    trainer = None if asked.model is None else Trainer(asked.model, device, batch)

    sweep = None
    if len(counts) > 1:
        sweep = sweep_workers(lineup, counts, settings, announce)
        assign_workers(lineup, sweep)
    else:
        settings = replace(settings, workers=counts[0])
    traced = candidates(lineup) if asked.timeline else []
    report = _race_loaders(lineup, settings, announce, () if trainer else traced)

    raced, training = lineup.contenders, None
    if trainer is not None:
        announce(f"Training {asked.model}")
        raced = training_contenders(lineup, candidates(lineup), trainer)
        training = race(raced, settings, announce, consumer=trainer, traced=traced)
    copying = _copies_a_second(batch, device)
    copying = copying and copying * settings.batch_size
    return replace(
        report,
        sweep=sweep,
        model=trainer.description if trainer else None,
        training=training,
        verdict=reach_verdict(lineup, raced, report.results, training, copying, settings),
    )


def _one_batch(lineup: Lineup, batch_size: int) -> Any:
    stock = lineup.contenders[lineup.stock]
    indices = [index % len(stock.dataset) for index in range(batch_size)]
    # In a worker only if the dataset may depend on being set up there.
    workers = int("worker_init_fn" in stock.keywords)
    loader = DataLoader(
        stock.dataset, batch_size, sampler=indices, num_workers=workers, **stock.keywords
    )
    try:
        return next(iter(loader))
    except Exception as error:
        raise ValueError(
            f"The stock DataLoader cannot make a batch of this dataset: {error!r}"
        ) from error


def _copies_a_second(batch: Any, device: torch.device) -> float | None:
    size = sum(tensor.nbytes for tensor in tensors_in(batch))
    return copy_rate(size, device, pinned=True) / size if device.type == "cuda" and size else None
