"""Draws a report: bars for the speeds, and a timeline of the stock loader beside FastLoader."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastload._diagnose.bench.race import Result
from fastload._diagnose.bench.run import Report
from fastload._diagnose.bench.training import CEILING

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_FORMATS = (".png", ".svg", ".pdf")
_STOCK, _FAST, _LIMIT, _TEXT = "#d9822b", "#1f6fb2", "#a5abb3", "#30343a"
_TRACKS = {
    "gpu_percent": "GPU use\n%",
    "cpu_percent": "CPU use\n% of cores",
    "disk_mb_per_second": "Disk reads\nMB/s",
}
_STYLE: Any = {
    "font.size": 10,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.12,
    "text.parse_math": False,
    "text.color": _TEXT,
    "axes.edgecolor": _LIMIT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "xtick.color": _TEXT,
    "ytick.color": _TEXT,
}


def check_plot(file: Path) -> None:
    """Check that the plot can be written, before the long run starts."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib. Install it, or fastload's `plot` extra.")
    if file.suffix.lower() not in _FORMATS or file.is_dir():
        raise ValueError(f"--plot needs a file name that ends in {', '.join(_FORMATS)}: {file}")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"--plot cannot write in {file.parent}: there is no such folder.")


def draw(report: Report, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    groups = {"Loading alone": report.results}
    if report.training:
        groups[f"Training {report.model}"] = report.training
    stock, best = _traced_pair(report)
    tracks = [key for key in _TRACKS if getattr((stock.timeline or [])[0], key) is not None]
    heights = [sum(0.28 * len(each) + 0.6 for each in groups.values()), 1.05 * len(tracks) + 0.8]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, sum(heights) + 0.7), layout="constrained")
        figure.suptitle(
            _headline(report), x=0.01, ha="left", fontsize=13, fontweight="bold", wrap=True
        )
        machine = report.machine
        about = [machine["gpu"], f"{machine['cores']} cores", f"batch {report.settings.batch_size}"]
        about.append(f"median and range of the turns, n={report.settings.turns}")
        figure.supxlabel(", ".join(filter(None, about)), x=0.01, ha="left", fontsize=9)
        halves: Any = figure.subfigures(2, 1, height_ratios=heights, hspace=0.03)
        _bars(halves[0], groups)
        _timelines(halves[1], {_STOCK: stock, _FAST: best}, tracks)
        figure.savefig(file, dpi=110)


def _traced_pair(report: Report) -> tuple[Result, Result]:
    assert report.verdict is not None
    results, stock = report.training or report.results, report.verdict.current
    best = f"fastload_{report.kind}" if report.verdict.best == stock else report.verdict.best
    return results[stock], results[best]


def _headline(report: Report) -> str:
    assert report.verdict is not None
    verdict = report.verdict
    if not verdict.supported:
        return f"No verdict. {report.doubts[0].summary}."
    now = f"{report.name_of(verdict.current)} is {verdict.now.bound}-bound."
    if not verdict.change:
        return f"{now} No other loader is clearly faster."
    best = report.name_of(verdict.best)
    return f"{now} {best} is {verdict.gain:.1f} times as fast, and {verdict.after.bound}-bound."


def _bars(figure: "SubFigure", groups: dict[str, dict[str, Result]]) -> None:
    rows = [len(results) for results in groups.values()]
    panels = figure.subplots(len(groups), 1, squeeze=False, height_ratios=rows)[:, 0]
    for axes, (title, results) in zip(panels, groups.items(), strict=True):
        longest = max(result.images_per_second.max for result in results.values())
        for row, (name, result) in enumerate(results.items()):
            speed = result.images_per_second
            colour = _LIMIT if name == CEILING else _FAST if result.engine else _STOCK
            axes.barh(row, speed.median, height=0.68, color=colour)
            axes.hlines(row, speed.min, speed.max, color=_TEXT, linewidth=1)
            axes.text(speed.max + longest / 100, row, f"{speed.median:,.0f}", va="center")
        axes.set_yticks(range(len(results)), [result.label for result in results.values()])
        axes.set(title=f"{title} (img/s)", xlim=(0, 1.12 * longest), xticks=[])
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.tick_params(left=False)
        axes.spines["bottom"].set_visible(False)


def _timelines(figure: "SubFigure", results: dict[str, Result], tracks: list[str]) -> None:
    grid = figure.subplots(len(tracks), 2, sharex="col", sharey="row", squeeze=False)
    for column, (colour, result) in zip(grid.T, results.items(), strict=True):
        readings = result.timeline or []
        edges = [0, *(reading.seconds for reading in readings)]
        for axes, track in zip(column, tracks, strict=True):
            values = [getattr(reading, track) or 0 for reading in readings]
            axes.stairs(values, edges, fill=True, color=colour, alpha=0.25)
            axes.stairs(values, edges, baseline=None, color=colour, linewidth=1.5)
            axes.grid(axis="y", color=_LIMIT, alpha=0.3)
            if track == "disk_mb_per_second" and max(values) < 0.5:
                axes.text(0.5, 0.5, "no reads", ha="center", va="center", transform=axes.transAxes)
        column[0].set_title(result.label, color=colour)
        column[-1].set(xlabel="seconds into a pass", xlim=(0, edges[-1]))
    for axes, track in zip(grid[:, 0], tracks, strict=True):
        axes.set_ylabel(_TRACKS[track], rotation=0, ha="right", va="center")
        if track.endswith("percent"):
            axes.set(ylim=(0, 105), yticks=[0, 50, 100])
        else:
            axes.set_ylim(0, max(10, axes.get_ylim()[1]))
    figure.align_ylabels()
