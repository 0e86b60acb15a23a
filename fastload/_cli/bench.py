"""`fastload bench`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fastload._cli.output import JsonFlag, print_json, reporting_errors, say

if TYPE_CHECKING:
    from fastload._diagnose.bench import Report

_CONTENDERS = {
    "stock_folder": "DataLoader, original files",
    "fastload_folder": "FastLoader, original files",
    "stock_resized": "DataLoader, the pack's JPEGs as files",
    "fastload_pack": "FastLoader, the pack",
}
_RATIOS = {
    "folder": "Swapping the loader, on the original files",
    "pack": "Swapping the loader, on the pack's JPEGs",
    "resizing": "Resizing alone, under DataLoader",
    "overall": "Packing and swapping together",
}
_WIDTH = max(map(len, [*_CONTENDERS.values(), *_RATIOS.values()]))


def bench(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="An ImageFolder, or a folder of splits. Without it, synthetic images are used.",
            show_default=False,
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="num_workers of both loaders.  [default: one a core, up to 16]"),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in a batch.")] = 64,
    images: Annotated[int, typer.Option(min=1, help="The most images to draw from PATH.")] = 2000,
    turns: Annotated[int, typer.Option(min=1, help="How often each loader is timed.")] = 3,
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="Roughly how long each timing lasts.")
    ] = 2.0,
    as_json: JsonFlag = False,
) -> None:
    """Race the stock DataLoader against FastLoader.

    Both run the usual ImageNet training transform, on a sample of PATH and on a temporary pack of
    that sample. With a GPU, batches are pinned and copied to it. Nothing is written inside PATH.

    \b
    Example:
      fastload bench imagenet/ --workers 8
    """
    with reporting_errors(as_json):
        from fastload._diagnose.bench import default_device, default_workers, run_bench
        from fastload._diagnose.race import Settings

        settings = Settings(
            workers or default_workers(), batch_size, turns, seconds, default_device()
        )
        report = run_bench(
            path and path.expanduser(), settings, max_images=images, announce=announce
        )
    if as_json:
        print_json(asdict(report))
    else:
        print_report(report)


def announce(step: str) -> None:
    say(f"{step}...", file=sys.stderr)


def print_report(report: "Report") -> None:
    for section in (_conditions, _speeds, _ratios):
        say()
        for line in section(report):
            say(line)


def _conditions(report: "Report") -> list[str]:
    data, settings, machine = report.data, report.settings, report.machine
    if report.synthetic:
        origin = "synthetic images (give a PATH to measure your own)"
    else:
        origin = f"of {data.total:,} images, in {data.classes:,} classes"
        origin += f", from the {data.split} split" if data.split else ""
    origin += f"; {data.unreadable:,} unreadable left out" if data.unreadable else ""
    copied = f", pinned and copied to {machine['gpu']}" if machine["gpu"] else ""
    versions = (f"{name} {number}" for name, number in report.versions.items() if number)
    return [
        f"Data       {data.images:,} {origin}",
        f"           {data.original_kb:.0f} KB each, {data.packed_kb:.0f} KB packed; "
        "read repeatedly from the page cache, so the disk is not measured",
        f"Transform  {report.pipeline}",
        f"Loaders    num_workers={settings.workers}, batch_size={settings.batch_size}{copied}",
        f"Machine    {machine['cpu']}, {machine['cores']} cores",
        f"Versions   {', '.join(versions)}",
    ]


def _speeds(report: "Report") -> list[str]:
    heading = f"Median (range) of the turns, n={report.settings.turns}"
    lines = [f"{heading:<{_WIDTH}} {'img/s':>7} {'':<17} CPU ms/img"]
    for name, label in _CONTENDERS.items():
        result = report.results[name]
        speed, cpu = result.images_per_second, result.cpu_ms_per_image
        spread = f"({speed.min:,.0f}-{speed.max:,.0f})"
        lines.append(f"{label:<{_WIDTH}} {speed.median:>7,.0f} {spread:<17} {cpu.median:>10.2f}")
        if result.engine not in (None, "native"):
            lines.append(f"  on the {result.engine} engine: {result.reason}")
    return lines


def _ratios(report: "Report") -> list[str]:
    return [
        f"{_RATIOS[name]:<{_WIDTH}} {ratio.median:>6.2f}x ({ratio.min:.2f}-{ratio.max:.2f})"
        for name, ratio in report.ratios.items()
    ]
