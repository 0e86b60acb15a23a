"""Prints what `fastload pack` wrote, how it read the source, and how to load the pack."""

from typing import TYPE_CHECKING

from rich import filesize

from fastload._cli.findings import describe_shrinking, print_findings
from fastload._cli.output import say
from fastload._cli.progress import duration

if TYPE_CHECKING:
    from fastload._packer.summary import PackSummary

_SHOWN_LINES = 8
_SHOWN_FIELDS = 12


def print_summary(summary: "PackSummary", dst: str) -> None:
    """The summary for a person."""
    from fastload._pack.format import report_name
    from fastload._pack.locations import locate, shown

    manifest = locate(dst).manifest
    settings = manifest.settings
    eval_is_special = settings["raw"] or settings["size"] is not None
    rate = max(summary.added - summary.resumed, 0) / summary.seconds
    whole = f"{summary.samples:,} images of {summary.classes:,} classes"
    done = f"Packed {whole} into {summary.path}"
    if summary.added != summary.samples:
        done = f"Added {summary.added:,} images to {summary.path}, which has {whole}"
    size = filesize.decimal(summary.bytes)
    say(f"{done}: {size} in {duration(summary.seconds)} ({rate:,.0f} img/s).")
    if summary.resumed:
        say(f"An earlier run had done {summary.resumed:,} of the files.")
    for split in summary.splits:
        name = f"{split.name}: " if split.name else ""
        how = "original bytes kept" if split.originals else describe_shrinking(settings)
        if split.originals and eval_is_special:
            how += ", so that a model's score does not move (--no-keep-eval changes that)"
        say(f"  {name}{split.samples:,} images, {filesize.decimal(split.bytes)}, {how}")
        if fields := [f"{field} ({kind})" for field, kind in split.fields.items()]:
            say(
                f"    fields: {', '.join(fields[:_SHOWN_FIELDS])}"
                + "..." * (len(fields) > _SHOWN_FIELDS)
            )

    say()
    for line in summary.reading[:_SHOWN_LINES]:
        say(line)
    if (more := len(summary.reading) - _SHOWN_LINES) > 0:
        say(f"More lines on how it was read: {more:,} (see --json).")
    for path, label in summary.examples:
        say(f"Example: {path} -> {label}")
    report = shown(summary.path, report_name(len(manifest.appends)))
    print_findings(summary.skipped, summary.notes, summary.warnings, report)
    _print_usage(summary)


def _print_usage(summary: "PackSummary") -> None:
    splits = summary.splits
    split = next((each for each in splits if "train" in (each.name or "").lower()), splits[0])
    is_joint = not {"boxes", "mask", "keypoints"}.isdisjoint(split.fields.values())
    arguments = [repr(summary.path), "transforms=transform" if is_joint else "transform"]
    arguments += [f"split={split.name!r}"] * bool(split.name)
    arguments += [f"fields={list(split.fields)[:_SHOWN_FIELDS]}"] * bool(split.fields)
    # Images have different numbers of boxes, which cannot be stacked.
    is_ragged = "boxes" in split.fields.values()
    collate = ", collate_fn=lambda batch: tuple(zip(*batch))" if is_ragged else ""
    say()
    say("Load it with your own transform:")
    say()
    is_remote = "://" in summary.path
    say(f"from fastload import {'BlockShuffleSampler, ' * is_remote}FastLoader, PackedDataset")
    say(f"dataset = PackedDataset({', '.join(arguments)})")
    if is_remote:
        say("sampler = BlockShuffleSampler(dataset)  # Call sampler.set_epoch(epoch) each epoch.")
    order = "sampler=sampler" if is_remote else "shuffle=True"
    say(f"loader = FastLoader(dataset, batch_size=256, {order}, pin_memory=True{collate})")
