"""The text that `fastload bench` prints."""

import textwrap
from typing import TYPE_CHECKING

from fastload._cli.output import say

if TYPE_CHECKING:
    from fastload._diagnose.bench.race import Result
    from fastload._diagnose.bench.run import Report

_RATIOS = {
    "folder": "Swapping the loader, on the original files",
    "pack": "Swapping the loader, on the pack's JPEGs",
    "dataset": "Swapping the loader",
    "resizing": "Resizing alone, under DataLoader",
    "overall": "Packing and swapping together",
}
_BOUNDS = {
    "disk": "the disk: it mostly waits for reads",
    "decode": "decode: decoding and transforming take the time",
    "transfer": "transfer: moving the batches takes the time",
    "model": "the model: the loader keeps up",
}
_WIDTH = max(map(len, _RATIOS.values()))
_INDENT = " " * 11


def print_report(report: "Report") -> None:
    for section in (_conditions, _sweep, _loading, _ratios, _training, _doubts, _verdict):
        if lines := section(report):
            for line in ["", *lines]:
                say(line.rstrip())


def _conditions(report: "Report") -> list[str]:
    data, settings, machine = report.data, report.settings, report.machine
    if data.images is None:
        origin = "a stream, which keeps your num_workers, since its split may depend on that"
    elif report.synthetic:
        origin = f"{data.images:,} synthetic images (give a PATH to measure your own)"
    else:
        unit = "samples" if report.kind == "dataset" else "images"
        origin = f"{data.images:,} of {data.total:,} {unit}"
        origin += f", in {data.classes:,} classes" if data.classes else ""
        origin += f", from the {data.split} split" if data.split else ""
    origin += f"; {data.unreadable:,} unreadable left out" if data.unreadable else ""
    sizes = {"each": data.original_kb, "packed": data.packed_kb}
    origin += "".join(f", {kb:.0f} KB {which}" for which, kb in sizes.items() if kb)
    copied = f", pinned and copied to {machine['gpu']}" if machine["gpu"] else ""
    versions = (f"{name} {number}" for name, number in report.versions.items() if number)
    return [
        f"Data       {origin}",
        *(_INDENT + line for line in _cache(report)),
        f"Transform  {report.pipeline or 'as in your dataset'}",
        f"Loaders    batch_size={settings.batch_size}{copied}",
        *([f"Model      {report.model}"] if report.model else []),
        *(f"Left out   {why}" for why in report.left_out.values()),
        f"Machine    {machine['cpu']}, {machine['cores']} cores",
        f"Load       {report.load['loading']}",
        f"Versions   {', '.join(versions)}",
    ]


def _cache(report: "Report") -> list[str]:
    if not report.cold and report.kind == "dataset":
        return ["read with the page cache as it stands (--cold empties it)"]
    if not report.cold:
        return ["read repeatedly from the page cache, so the disk is not measured (see --cold)"]
    lines = ["cold: taken out of the page cache before each pass"]
    if report.kind == "folder":
        lines.append("the pack is a small one in TMPDIR: bench your real pack for its cold speed")
    return lines + [
        f"NOT COLD? No disk reads were seen for: {result.label}"
        for result in report.results.values()
        if not any(turn.disk_kb_per_image for turn in result.turns)
    ]


def _sweep(report: "Report") -> list[str]:
    if not report.sweep:
        return []
    counts = next(iter(report.sweep.values()))
    rows = {"img/s by num_workers, one turn each": list(map(float, counts))}
    rows |= {report.results[name].label: list(by.values()) for name, by in report.sweep.items()}
    return [
        f"{label:<{_WIDTH}}" + "".join(f" {value:>7,.0f}" for value in values)
        for label, values in rows.items()
    ]


def _speed(result: "Result") -> str:
    speed = result.images_per_second
    spread = f"({speed.min:,.0f}-{speed.max:,.0f})"
    return f"{result.label:<{_WIDTH}} {speed.median:>7,.0f} {spread:<17}"


def _loading(report: "Report") -> list[str]:
    heading = f"Median (range) of the turns, n={report.settings.turns}"
    lines = [f"{heading:<{_WIDTH}} {'img/s':>7} {'':<17} workers  CPU ms/img"]
    for name, result in report.results.items():
        lines.append(
            f"{_speed(result)} {result.workers:>7} {result.cpu_ms_per_image.median:>11.2f}"
        )
        if name.startswith(("fastload", "own")) and result.engine in ("workers", "inline"):
            lines.append(f"  on the {result.engine} engine: {result.reason}")
    return lines


def _ratios(report: "Report") -> list[str]:
    return [
        f"{_RATIOS[name]:<{_WIDTH}} {ratio.median:>6.2f}x ({ratio.min:.2f}-{ratio.max:.2f})"
        for name, ratio in report.ratios.items()
    ]


def _training(report: "Report") -> list[str]:
    if not report.training:
        return []
    ceiling = report.training["ceiling"].speed
    return [
        f"{'Training':<{_WIDTH}} {'img/s':>7} {'':<17} of the ceiling",
        *(f"{_speed(each)} {each.speed / ceiling:>14.0%}" for each in report.training.values()),
    ]


def _doubts(report: "Report") -> list[str]:
    texts = [text for doubt in report.doubts for text in (str(doubt), doubt.fix)]
    lines = [line for text in texts for line in textwrap.wrap(text, 88, break_on_hyphens=False)]
    return [(_INDENT if number else "No verdict ") + line for number, line in enumerate(lines)]


def _verdict(report: "Report") -> list[str]:
    if (verdict := report.verdict) is None or not verdict.supported:
        return []
    now = report.name_of(verdict.current)
    lines = [f"Verdict    {now} is bound by {_BOUNDS[verdict.now.bound]}."]
    lines += [_INDENT + line for line in verdict.now.evidence]
    if verdict.change:
        best = report.name_of(verdict.best)
        lines.append(f"Then       {best} is bound by {_BOUNDS[verdict.after.bound]}.")
        lines += [_INDENT + line for line in verdict.after.evidence]
    lines += [_INDENT + line for line in textwrap.wrap(verdict.next_step, 88)]
    if not report.training:
        lines.append(f"{_INDENT}No model ran. Add --model resnet18 to see whether one would wait.")
    lines += [_INDENT + line for line in textwrap.wrap(verdict.caveat or "", 88)]
    if verdict.change:
        work = "train" if report.training else "load"
        lines.append(f"Change     To {work} {verdict.gain:.1f} times as fast, write:")
    else:
        lines.append(f"Change     None. No other loader is clearly faster. {now} was timed as:")
    # Not indented, so that it can be pasted.
    return [*lines, "", *verdict.code]
