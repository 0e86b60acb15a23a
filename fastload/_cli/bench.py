"""`fastload bench`: its arguments. `bench_report` prints its results."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fastload._cli.bench_report import print_report
from fastload._cli.output import JsonFlag, print_json, reporting_errors, say

_IMAGES = 2000
_BATCH_SIZE = 64


def bench(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="An ImageFolder, a folder of splits or a pack. Without it, synthetic images.",
            show_default=False,
        ),
    ] = None,
    transform: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            help="Your transform, or a function that returns it, to run on PATH.  [default: the "
            "usual ImageNet training transform]",
        ),
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            help="Your dataset, or a function that returns it, in place of PATH. Of a DataLoader, "
            "only the dataset, collate_fn and worker_init_fn are taken.",
        ),
    ] = None,
    loader: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            help="Your DataLoader or FastLoader, or a function that returns it, in place of PATH. "
            "It is timed with its own settings, and the others take its order and batch size.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Also train this torchvision classifier, such as resnet18, behind each loader. It "
            "about doubles the run on a GPU, and takes minutes on a CPU.  [default: no model]",
        ),
    ] = None,
    cold: Annotated[
        bool,
        typer.Option(
            "--cold",
            help="Read from the disk, by taking the files out of the page cache before each pass. "
            "Linux only.  [default: off]",
        ),
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw the speeds and a timeline: .png, .svg or .pdf. It needs the `plot` extra, "
            "and adds a pass of each loader.",
        ),
    ] = None,
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]",
            help="The num_workers to try. Each adds a pass of two loaders.  [default: a quarter of "
            "the cores to twice the cores, counting 16 cores at most]",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Images in a batch. A pass takes at least three for each worker.  [default: 64]",
        ),
    ] = None,
    images: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The most images to draw. Those of a folder are packed first, which takes time "
            "and room in TMPDIR.  [default: 2000, or what --cold needs]",
        ),
    ] = None,
    turns: Annotated[
        int,
        typer.Option(min=1, help="How often each loader is timed. One turn cannot show noise."),
    ] = 3,
    seconds: Annotated[
        float,
        typer.Option(min=0, max=3600, help="Roughly how long each turn lasts. Longer is steadier."),
    ] = 1.5,
    as_json: JsonFlag = False,
) -> None:
    """Race the stock DataLoader against FastLoader, and say what to use.

    It names the bottleneck, and ends with the line of code that builds the best loader. If the
    machine is busy or throttled, or the turns disagree, it says so instead. It takes about a
    minute. With an NVIDIA GPU, batches are copied to it, and decode="cuda" is tried too.

    A folder is sampled, and also packed into a temporary folder. Nothing is written inside PATH.

    \b
    Examples:
      fastload bench imagenet/ --model resnet18 --plot bench.png
      fastload bench imagenet/ --transform my_data:train_transform
      fastload bench --loader src/my_data.py:make_loader
    """
    if loader is not None and batch_size is not None:
        raise typer.BadParameter("--loader brings its own: leave it out", param_hint="--batch-size")
    batch_size = batch_size or _BATCH_SIZE
    counts = _parse_counts(workers)
    plot = plot and plot.expanduser()
    # What the user's code prints must not get into the report, which may be JSON.
    with reporting_errors(as_json), redirect_stdout(sys.stderr):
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
            diagnosis=Diagnosis(dataset, counts, cold, model, plot is not None, loader, transform),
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
