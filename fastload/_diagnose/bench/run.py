"""Runs the benchmark: prepares the data, times the loaders and gathers the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from fastload._diagnose.bench.comparison import (
    PIPELINE,
    Comparison,
    compare_on_dataset,
    compare_on_folder,
    compare_on_loader,
    compare_on_pack,
    training_transform,
)
from fastload._diagnose.bench.factory import load_loader, load_transform, without_folder
from fastload._diagnose.bench.failure import describe_error
from fastload._diagnose.bench.noise import judge_noise
from fastload._diagnose.bench.own_loader import batch_size_of, first_batch
from fastload._diagnose.bench.race import Result, Settings, Spread, race
from fastload._diagnose.bench.sweep import Sweep, assign_workers, fit_for_cold, sweep_workers
from fastload._diagnose.bench.training import Trainer, check_model, training_contenders
from fastload._diagnose.bench.verdict import Verdict, candidates, make_verdict
from fastload._diagnose.bench.workload import DataFacts, pack_size_for, prepare_workload
from fastload._diagnose.measure.batches import copy_rate, tensors_in
from fastload._diagnose.measure.doubts import Doubt, gpu_doubts, load_doubts
from fastload._diagnose.measure.gpu_load import GpuLoad, gpu_load
from fastload._diagnose.measure.load import Load, LoadMeter
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.sample import MOST_BYTES, check_folder, draw_sample, is_pack
from fastload._diagnose.measure.scratch import scratch_folder
from fastload._diagnose.measure.synthetic import write_synthetic_folder
from fastload._packer.pack import DEFAULT_SIZE
from fastload._platform.cores import usable_cores
from fastload._platform.disks import CAN_EVICT
from fastload._torch_private import StockLoader

Announce = Callable[[str], None]

_SYNTHETIC_IMAGES = 250


@dataclass(frozen=True)
class Diagnosis:
    """Options of a full run, with every engine and a verdict. The best worker count is used."""

    dataset: str | None = None
    worker_counts: Sequence[int] = ()
    cold: bool = False
    model: str | None = None
    timeline: bool = False
    loader: str | None = None
    transform: str | None = None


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
    # What else went on, during the "sweep", the "loading" and the "training".
    load: dict[str, Load] = field(default_factory=dict)
    gpu_load: GpuLoad | None = None
    doubts: list[Doubt] = field(default_factory=list)

    def name_of(self, contender: str) -> str:
        return self.results[contender].label.partition(",")[0]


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
    """Time the loaders on up to `max_images` images from `path`, or else on synthetic ones.

    A folder's datasets list their images over and over until they have `min_entries` entries.
    """
    asked = diagnosis or Diagnosis()
    _check(path, asked)
    gpu = gpu_load(settings.device)  # Now, before any of the GPU's work is ours.
    transform = load_transform(asked.transform) if asked.transform else training_transform()
    with scratch_folder(outside=path) as scratch:
        if asked.loader is not None:
            loader = load_loader(asked.loader)
            settings = replace(settings, batch_size=batch_size_of(loader))
            comparison = compare_on_loader(loader)
            if comparison.facts.total is None:
                # Whether a stream can be split among other numbers of workers is not known.
                asked = replace(asked, worker_counts=[loader.num_workers])
        elif asked.dataset is not None:
            comparison = compare_on_dataset(asked.dataset, max_images, cold=asked.cold)
        elif path is not None and is_pack(path):
            comparison = compare_on_pack(path, transform, max_images, cold=asked.cold)
        else:
            folder = path or scratch / "synthetic"
            if path is None:
                announce("Making synthetic images")
                count = max_images if asked.cold else min(max_images, _SYNTHETIC_IMAGES)
                write_synthetic_folder(folder, count)
            sample = draw_sample(folder, max_images, MOST_BYTES * (10 if asked.cold else 1))
            size = pack_size_for(sample, transform) if asked.transform else DEFAULT_SIZE
            announce(f"Packing {len(sample.files):,} images into a temporary folder")
            workload = prepare_workload(sample, scratch, transform, min_entries, size)
            comparison = compare_on_folder(workload)
        if diagnosis is None:
            report = _time_loading(comparison, settings, announce)
        else:
            report = _diagnose(comparison, path, settings, asked, announce)
    if gpu is not None and (after := gpu_load(settings.device, idle=False)) is not None:
        gpu = replace(gpu, throttled=after.throttled)
    return _with_doubts(
        replace(
            report,
            synthetic=path is None and comparison.kind != "dataset",
            pipeline=without_folder(asked.transform) if asked.transform else report.pipeline,
            gpu_load=gpu,
        )
    )


def _with_doubts(report: Report) -> Report:
    # The sweep tries more workers than a quota allows for, so it is bound to be throttled.
    loads = [
        replace(load, throttled=0.0) if stage == "sweep" else load
        for stage, load in report.load.items()
    ]
    doubts = load_doubts(*loads) + gpu_doubts(report.gpu_load)
    if (verdict := report.verdict) is not None:
        noise, caveat = judge_noise(report.training or report.results, verdict)
        doubts += noise
        caveat = " ".join(filter(None, [verdict.caveat, caveat])) or None
        verdict = replace(verdict, supported=not doubts, caveat=caveat)
    return replace(report, doubts=doubts, verdict=verdict)


def _check(path: Path | None, asked: Diagnosis) -> None:
    if path is not None and not is_pack(path):
        check_folder(path)
    if asked.model is not None:
        check_model(asked.model)
    if asked.cold and not CAN_EVICT:
        raise ValueError("--cold works only on Linux, which lets a program empty the page cache.")
    options = {"--dataset": asked.dataset, "--loader": asked.loader, "--transform": asked.transform}
    given = [option for option, name in options.items() if name is not None]
    if len(given) > 1:
        raise ValueError(
            f"Give only one of {' and '.join(given)}: a loader brings its own dataset, and a "
            "dataset its own transform."
        )
    if path is not None and given and asked.transform is None and not asked.cold:
        raise ValueError(f"Give PATH or {given[0]}. Both go together only with --cold.")


def _time_loading(
    comparison: Comparison, settings: Settings, announce: Announce, traced: Sequence[str] = ()
) -> Report:
    meter = LoadMeter()
    results = race(comparison.contenders, settings, announce, traced=traced, meter=meter)
    return Report(
        synthetic=False,
        kind=comparison.kind,
        cold=comparison.contenders[comparison.stock].evict is not None,
        data=comparison.facts,
        pipeline=None if comparison.kind == "dataset" else PIPELINE,
        settings=settings,
        results=results,
        ratios={name: results[a].times(results[b]) for name, (a, b) in comparison.ratios.items()},
        left_out=comparison.left_out,
        machine=describe_machine(settings.device),
        versions=describe_versions(),
        load={"loading": meter.load()},
    )


def _diagnose(
    comparison: Comparison,
    path: Path | None,
    settings: Settings,
    asked: Diagnosis,
    announce: Announce,
) -> Report:
    device = torch.device(settings.device)
    counts = sorted(asked.worker_counts or [settings.workers])
    # First, so that a dataset that cannot be loaded is not taken for a decoder's fault.
    batch = _one_batch(comparison, settings.batch_size)
    comparison.add_engines(has_workers=counts[0] > 0)
    if asked.cold:
        counts = fit_for_cold(comparison, counts, settings.batch_size)
        comparison.make_cold(path)
    # Built first, so that a model that cannot train fails before the long part.
    trainer = None if asked.model is None else Trainer(asked.model, device, batch)

    sweep, load = None, {}
    if len(counts) > 1:
        sweep = sweep_workers(comparison, counts, settings, announce, meter := LoadMeter())
        load["sweep"] = meter.load()
        assign_workers(comparison, sweep)
    else:
        settings = replace(settings, workers=counts[0])
    traced = candidates(comparison) if asked.timeline else []
    report = _time_loading(comparison, settings, announce, () if trainer else traced)
    load |= report.load

    as_run, training = comparison.contenders, None
    if trainer is not None:
        announce(f"Training {asked.model}")
        as_run = training_contenders(comparison, candidates(comparison), trainer)
        meter = LoadMeter()
        training = race(as_run, settings, announce, consumer=trainer, traced=traced, meter=meter)
        load["training"] = meter.load()
    copying = _copies_a_second(batch, device)
    copying = copying and copying * settings.batch_size
    return replace(
        report,
        sweep=sweep,
        load=load,
        model=trainer.description if trainer else None,
        training=training,
        verdict=make_verdict(comparison, as_run, report.results, training, copying, settings),
    )


def _one_batch(comparison: Comparison, batch_size: int) -> Any:
    stock = comparison.contenders[comparison.stock]
    if stock.follows is not None:
        return first_batch(stock.follows)
    indices = [index % len(stock.dataset) for index in range(batch_size)]
    # In a worker only if the dataset may depend on being set up there.
    workers = int("worker_init_fn" in stock.keywords)
    loader = StockLoader(
        stock.dataset, batch_size, sampler=indices, num_workers=workers, **stock.keywords
    )
    try:
        return next(iter(loader))
    except Exception as error:
        raise ValueError(
            f"The stock DataLoader cannot make a batch of this dataset: {describe_error(error)}"
        ) from error


def _copies_a_second(batch: Any, device: torch.device) -> float | None:
    size = sum(tensor.nbytes for tensor in tensors_in(batch))
    return copy_rate(size, device, pinned=True) / size if device.type == "cuda" and size else None
