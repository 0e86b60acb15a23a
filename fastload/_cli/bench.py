"""`fastload bench`: its arguments. `bench_report` prints its results."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fastload._cli.bench_report import print_report
from fastload._cli.output import JsonFlag, print_json, reporting_errors, say

_IMAGES = 2000


def bench(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="An ImageFolder, a folder of splits or a pack. Without it, synthetic images.",
            show_default=False,
        ),
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FACTORY", help="A function that returns your dataset or DataLoader."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also train this torchvision model, such as resnet18."),
    ] = None,
    cold: Annotated[
        bool, typer.Option("--cold", help="Read from the disk, not from the page cache.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the speeds and a timeline: .png, .svg or .pdf."),
    ] = None,
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]",
            help="The num_workers to try.  [default: a quarter of the cores to twice the cores]",
        ),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in a batch.")] = 64,
    images: Annotated[
        int | None,
        typer.Option(min=1, help="The most images to draw.  [default: 2000, or what --cold needs]"),
    ] = None,
    turns: Annotated[int, typer.Option(min=1, help="How often each loader is timed.")] = 3,
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="Roughly how long each timing lasts.")
    ] = 1.5,
    as_json: JsonFlag = False,
) -> None:
    """Race the stock DataLoader against FastLoader, and name the bottleneck.

    On PATH they run the usual ImageNet training transform; a folder is sampled, and also packed
    into a temporary folder. With a GPU, batches are pinned and copied to it. Nothing is written
    inside PATH.

    \b
    Example:
      fastload bench imagenet/ --model resnet18 --plot bench.png
    """
    counts = _parse_counts(workers)
    plot = plot and plot.expanduser()
    with reporting_errors(as_json):
        from fastload._diagnose.bench.plot import check_plot, draw
        from fastload._diagnose.bench.race import Settings
        from fastload._diagnose.bench.run import (
            Diagnosis,
            default_device,
            default_workers,
            run_bench,
        )
        from fastload._diagnose.bench.sweep import counts_around
        from fastload._diagnose.measure.timing import FEWEST_BURSTS

        if plot:
            check_plot(plot)
        counts = counts or counts_around(default_workers())
        needed = FEWEST_BURSTS * max(counts) * batch_size if cold else 0
        report = run_bench(
            path and path.expanduser(),
            Settings(default_workers(), batch_size, turns, seconds, default_device()),
            max_images=images or max(_IMAGES, needed),
            diagnosis=Diagnosis(dataset, counts, cold, model, timeline=plot is not None),
            announce=announce,
        )
    if as_json:
        print_json(asdict(report))
    else:
        print_report(report)
    if plot:
        with reporting_errors():
            draw(report, plot)


def announce(step: str) -> None:
    say(f"{step}...", file=sys.stderr)


def _parse_counts(text: str | None) -> list[int]:
    parts = [] if text is None else [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter("give counts of 1 or more, as in 4,8,16", param_hint="--workers")
    return sorted(set(map(int, parts)))
