"""`fastload pack`: its arguments, progress bar and summary."""

import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich import filesize

from fastload._cli.findings import describe_shrinking, findings_as_json, print_findings
from fastload._cli.output import JsonFlag, print_json, reporting_errors, say
from fastload._cli.progress import duration, showing_progress

if TYPE_CHECKING:
    from fastload._packer.pack import PackSummary


def pack(
    context: typer.Context,
    src: Annotated[
        str,
        typer.Argument(metavar="SRC", help="An ImageFolder, a folder of them, or a Caffe LMDB."),
    ],
    dst: Annotated[str, typer.Argument(metavar="DST", help="The pack's directory, to be made.")],
    size: Annotated[
        str,
        typer.Option(
            metavar="PIXELS|none",
            help="Shrink the short side to this, or keep files. [default: 256; for Caffe, none]",
            show_default=False,
        ),
    ] = "auto",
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
    labels: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A list or CSV of names and labels. May be repeated."),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Label images with no class folders as -1.")
    ] = False,
    apply_exif: Annotated[
        bool, typer.Option("--apply-exif", help="Turn images upright, as ImageFolder does not.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Stop at an unreadable file rather than skip it.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the pack at DST once the new one is whole.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option(help="Under torchrun or srun, share the work among the ranks.")
    ] = True,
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
      fastload pack imagenet/val val.lmdb --labels LOC_val_solution.csv
      torchrun --nproc-per-node 4 -m fastload pack imagenet/ out.lmdb
    """
    import fastload
    from fastload._packer.ranks import launched_rank

    with reporting_errors(as_json):
        quiet = distributed and launched_rank().number > 0  # Only rank 0 prints.
        # Every parameter above but --json is an argument of `fastload.pack`, under the same name.
        options = {name: value for name, value in context.params.items() if name != "as_json"}
        options |= {"size": _parse_size(size), "shard_size": _parse_bytes(shard_size)}
        options["subsampling"] = subsampling.replace(":", "")
        try:
            with showing_progress("Listing files", "Packing", quiet=quiet) as progress:
                summary = fastload.pack(**options, progress=progress)
        except KeyboardInterrupt:
            say("Stopped. Run the same command to go on from the finished shards.", file=sys.stderr)
            raise typer.Exit(130) from None
    if quiet:
        return
    if as_json:
        print_json(asdict(summary) | findings_as_json(summary.skipped, summary.notes))
    else:
        _print_summary(summary)


def _parse_size(text: str) -> int | Literal["auto"] | None:
    if text == "auto":
        return "auto"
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


def _print_summary(summary: "PackSummary") -> None:
    from fastload._pack.format import REPORT, read_manifest

    settings = read_manifest(Path(summary.path).resolve()).settings
    eval_is_special = settings["raw"] or settings["size"] is not None
    rate = max(summary.samples - summary.resumed, 0) / summary.seconds
    say(
        f"Packed {summary.samples:,} images of {summary.classes:,} classes into {summary.path}: "
        f"{filesize.decimal(summary.bytes)} in {duration(summary.seconds)} ({rate:,.0f} img/s)."
    )
    if summary.resumed:
        say(f"An earlier run had done {summary.resumed:,} of the files.")
    for split in summary.splits:
        name = f"{split.name}: " if split.name else ""
        how = "original bytes kept" if split.originals else describe_shrinking(settings)
        if split.originals and eval_is_special:
            how += ", so that a model's score does not move (--no-keep-eval changes that)"
        say(f"  {name}{split.samples:,} images, {filesize.decimal(split.bytes)}, {how}")

    print_findings(summary.skipped, summary.notes, summary.warnings, Path(summary.path, REPORT))

    names = [split.name for split in summary.splits]
    training = next((name for name in names if name and "train" in name.lower()), names[0])
    choice = f", split={training!r}" if training else ""
    say()
    say("Load it with your own transform:")
    say()
    say("from fastload import FastLoader, PackedDataset")
    say(f"dataset = PackedDataset({summary.path!r}, transform{choice})")
    say("loader = FastLoader(dataset, batch_size=256, shuffle=True, pin_memory=True)")
