"""`fastload pack`: its arguments, progress bar and summary."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import filesize
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fastload._cli.output import JsonFlag, console, print_json, reporting_errors, say

if TYPE_CHECKING:
    from fastload._store.packer import PackSummary

_SHOWN_FINDINGS = 10
_BAR_SECONDS = 0.1
_LOG_SECONDS = 10.0


def pack(
    src: Annotated[
        str, typer.Argument(metavar="SRC", help="An ImageFolder, or a folder of such splits.")
    ],
    dst: Annotated[str, typer.Argument(metavar="DST", help="The pack's directory, to be made.")],
    size: Annotated[
        str,
        typer.Option(metavar="PIXELS|none", help="Shrink the short side to this, or keep files."),
    ] = "256",
    quality: Annotated[int, typer.Option(help="JPEG quality of shrunk images, 1 to 100.")] = 90,
    subsampling: Annotated[
        str, typer.Option(metavar="444|422|420", help="Chroma subsampling of shrunk images.")
    ] = "444",
    raw: Annotated[
        bool, typer.Option("--raw", help="Store pixels, not JPEG: larger, with no decoding.")
    ] = False,
    keep_eval: Annotated[
        bool, typer.Option(help="Keep the original bytes in validation and test splits.")
    ] = True,
    shard_size: Annotated[
        str, typer.Option(metavar="BYTES", help="The largest shard, such as 500MB or 2GiB.")
    ] = "1GiB",
    shuffle: Annotated[
        bool, typer.Option(help="Mix the classes on disk. Sample numbers do not change.")
    ] = True,
    splits: Annotated[
        bool | None,
        typer.Option(help="Take SRC's folders for splits, or for classes. [default: by name]"),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Label images with no class folders as -1.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Stop at an unreadable file rather than skip it.")
    ] = False,
    threads: Annotated[
        int | None, typer.Option(help="Files to convert at once. [default: every core]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Pack a folder of images for PackedDataset.

    If it is stopped, the same command goes on from the finished shards.

    \b
    Examples:
      fastload pack imagenet/ out.lmdb
      fastload pack photos/ photos.lmdb --size 384 --quality 95
    """
    from fastload._store import packer

    with reporting_errors(as_json):
        short_side = _parse_size(size)
        subsampling = subsampling.replace(":", "")
        try:
            with _progress() as progress:
                summary = packer.pack(
                    src,
                    dst,
                    size=short_side,
                    quality=quality,
                    subsampling=subsampling,
                    raw=raw,
                    keep_eval=keep_eval,
                    shard_size=_parse_bytes(shard_size),
                    shuffle=shuffle,
                    splits=splits,
                    unlabelled=unlabelled,
                    strict=strict,
                    threads=threads,
                    progress=progress,
                )
        except KeyboardInterrupt:
            say("Stopped. Run the same command to go on from the finished shards.", file=sys.stderr)
            raise typer.Exit(130) from None
    if as_json:
        findings = {
            name: [{"path": path, "reason": reason} for path, reason in pairs]
            for name, pairs in (("skipped", summary.skipped), ("notes", summary.notes))
        }
        print_json(asdict(summary) | findings)
        return
    codec = "raw pixels" if raw else f"JPEG quality {quality}, {':'.join(subsampling)}"
    scale = f"short side at most {short_side}" if short_side else "full size"
    _print_summary(summary, f"{scale}, {codec}", keep_eval and (raw or short_side is not None))


def _parse_size(text: str) -> int | None:
    if text.lower() == "none":
        return None
    if not text.isdecimal():
        raise ValueError(f"--size takes a number of pixels or 'none', not {text!r}.")
    return int(text)


def _parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"--shard-size takes a size such as 500MB or 2GiB, not {text!r}.")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    screen = console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[rate]}"),
        TimeRemainingColumn(),
        console=screen,
        transient=True,
        disable=not screen.is_terminal,
    )
    task = bar.add_task("Listing files", total=None, rate="")
    interval = _BAR_SECONDS if screen.is_terminal else _LOG_SECONDS
    started: float | None = None
    shown, first = 0.0, 0

    def update(done: int, total: int) -> None:
        nonlocal started, shown, first
        now = time.monotonic()
        if started is None:
            started, shown, first = now, now, done
            bar.reset(task, total=total, completed=done, description="Packing", rate="")
        elif now - shown >= interval:
            shown = now
            rate = (done - first) / (now - started)
            bar.update(task, completed=done, rate=f"{rate:,.0f} img/s")
            if not screen.is_terminal:
                left = _duration((total - done) / rate)
                say(f"Packing {done:,}/{total:,}, {rate:,.0f} img/s, {left} left", file=sys.stderr)

    with bar:
        yield update


def _print_summary(summary: "PackSummary", treatment: str, eval_is_special: bool) -> None:
    from fastload._store.format import REPORT

    rate = max(summary.samples - summary.resumed, 0) / summary.seconds
    say(
        f"Packed {summary.samples:,} images of {summary.classes:,} classes into {summary.path}: "
        f"{filesize.decimal(summary.bytes)} in {_duration(summary.seconds)} ({rate:,.0f} img/s)."
    )
    if summary.resumed:
        say(f"An earlier run had done {summary.resumed:,} of the files.")
    for split in summary.splits:
        name = f"{split.name}: " if split.name else ""
        how = "original bytes kept" if split.originals else treatment
        if split.originals and eval_is_special:
            how += ", so that a model's score does not move (--no-keep-eval changes that)"
        say(f"  {name}{split.samples:,} images, {filesize.decimal(split.bytes)}, {how}")

    report = Path(summary.path, REPORT)
    _print_findings(f"Skipped as unreadable ({len(summary.skipped):,}):", summary.skipped, report)
    _print_findings(f"Notes ({len(summary.notes):,}):", summary.notes, report)

    names = [split.name for split in summary.splits]
    training = next((name for name in names if name and "train" in name.lower()), names[0])
    choice = f", split={training!r}" if training else ""
    say()
    say("Load it with your own transform:")
    say()
    say("from fastload import FastLoader, PackedDataset")
    say(f"dataset = PackedDataset({summary.path!r}, transform{choice})")
    say("loader = FastLoader(dataset, batch_size=256, shuffle=True, pin_memory=True)")


def _print_findings(title: str, findings: list[tuple[str, str]], report: Path) -> None:
    if not findings:
        return
    say()
    say(title)
    # The first of each reason comes first, so that a thousand alike cannot hide one that differs.
    ranks: dict[str, count[int]] = defaultdict(count)
    varied = sorted(findings, key=lambda finding: next(ranks[finding[1]]))
    for path, reason in sorted(varied[:_SHOWN_FINDINGS]):
        say(f"  {path}: {reason}")
    if len(findings) > _SHOWN_FINDINGS:
        say(f"  and {len(findings) - _SHOWN_FINDINGS:,} more, all in {report}")


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
