"""Draws compare.py's results as a chart, and prints them as Markdown tables.

    python -m benchmarks.peers.chart benchmarks/results/peers.json docs/results/peers.svg \\
        --page docs/results/peers.md
"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import matplotlib as mpl
import typer
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common.chart_style import STYLE, TEXT

TITLES = {
    "pack": "Default pack, float32 out",
    "originals": "Originals, float32 out",
    "raw": "Raw pack, uint8 out",
}
OURS, THEIRS, SPREAD = "#2479e9", "#8c959f", "#656d76"
# In inches.
WIDTH, NAMES_WIDTH, ROW = 8.8, 2.2, 0.25
TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)

Rows = dict[str, dict[str, Any]]


def rate(row: dict[str, Any]) -> float:
    return row["images_per_second"]["median"]


def best_rate(row: dict[str, Any]) -> float:
    """A peer counts with its best turn, so that a slow spell of the machine cannot flatter us."""
    return max(row["images_per_second"]["turns"])


def cpu(row: dict[str, Any]) -> float:
    return row["cpu_ms_per_image"]["median"]


def ranked(rows: Rows) -> list[str]:
    """Fastest first. The row for decoding alone is no loader, so it goes last."""
    return sorted(rows, key=lambda name: (name == "floor", -rate(rows[name])))


def draw_bars(axes: Axes, rows: Rows, order: list[str], longest: float) -> None:
    for place, name in enumerate(order):
        if name not in rows:
            continue
        median, turns = rate(rows[name]), rows[name]["images_per_second"]["turns"]
        colour = OURS if name == "fastload" else THEIRS
        solid = name != "floor"
        axes.barh(place, median, 0.64, color=colour, fill=solid, ec=colour, lw=0 if solid else 1)
        axes.plot([min(turns), max(turns)], [place, place], color=SPREAD, lw=1.2)
        label_at = max(turns) + longest / 50
        axes.text(label_at, place, f"{median:,.0f}", va="center_baseline", **emphasis(name))
    axes.set(xlim=(0, 1.25 * longest), ylim=(len(order) - 0.5, -0.5))
    axes.axis("off")


def emphasis(name: str) -> dict[str, str]:
    return {"color": OURS, "weight": "bold"} if name == "fastload" else {}


def draw(results: dict[str, Any], destination: Path) -> None:
    """The two JPEG workloads share their rows and scale, so the gain from pre-resizing shows."""
    found = {name: each["contenders"] for name, each in results["workloads"].items()}
    bands = [
        [name for name in band if found.get(name)] for band in (("pack", "originals"), ("raw",))
    ]
    merged = [(b, {n: r for work in b[::-1] for n, r in found[work].items()}) for b in bands if b]
    height = ROW * (sum(len(rows) + 2 for _, rows in merged) + 1)
    figure, top = Figure((WIDTH, height)), height
    for band, everyone in merged:
        order, width = ranked(everyone), (WIDTH - NAMES_WIDTH) / len(band)
        rows = [row for work in band for row in found[work].values()]
        longest = max(max(row["images_per_second"]["turns"]) for row in rows)
        top -= ROW * (len(order) + 1.5)
        for column, work in enumerate(band):
            box = (NAMES_WIDTH + column * width, top, width, ROW * len(order))
            axes = figure.add_axes([box[i] / (WIDTH, height)[i % 2] for i in range(4)])
            axes.set_title(TITLES[work], loc="left", size=10.5, weight="bold", color=TEXT)
            draw_bars(axes, found[work], order, longest)
            for place, name in enumerate(order if column == 0 else []):
                where = {"xytext": (-8, 0), "textcoords": "offset points", "va": "center_baseline"}
                title = everyone[name]["title"]
                axes.annotate(title, (0, place), ha="right", **where, **emphasis(name))
        top -= ROW / 2
    machine = results["machine"]
    caption = f"Images a second on {machine['cores']} cores ({machine['cpu']})."
    caption += " Bars: median. Lines: range."
    figure.text(NAMES_WIDTH / WIDTH, 0.4 * ROW / height, caption, size=9.5, parse_math=False)
    figure.savefig(destination, transparent=True, dpi=150, metadata={"Date": None, "Creator": None})


def table(work: str, results: dict[str, Any]) -> list[str]:
    rows = results["contenders"]
    lines = [
        f"**{TITLES[work]}.** {results['images']:,} images of {results['mean_kb']} KB on average, "
        f"in batches of {results['batch_size']}.",
        "",
        "| Loader | Version | img/s | Range | CPU ms an image | FastLoader over its best turn |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for name in ranked(rows):
        row, turns = rows[name], rows[name]["images_per_second"]["turns"]
        compared = "fastload" in rows and name != "fastload"
        ratio = f"{rate(rows['fastload']) / best_rate(row):.1f}" if compared else ""
        lines.append(
            f"| {row['title']} | {row['version'] or ''} | {rate(row):,.0f} "
            f"| {min(turns):,} to {max(turns):,} | {cpu(row):.2f} | {ratio} |"
        )
    lines += [f"| {name} | skipped: {why} | | | | |" for name, why in results["skipped"].items()]
    return [*lines, ""]


def gains(workloads: dict[str, Any]) -> list[str]:
    """The whole gain over the stock loader on originals, as the product of its two causes."""
    try:
        stock = best_rate(workloads["originals"]["contenders"]["stock"])
        resized = best_rate(workloads["pack"]["contenders"]["stock"])
        ours = rate(workloads["pack"]["contenders"]["fastload"])
    except KeyError:
        return []
    return [
        f"From DataLoader on the originals to FastLoader on the pack is {ours / stock:.1f} times:",
        f"{resized / stock:.2f} from pre-resizing, which any loader can have, "
        f"times {ours / resized:.1f} from the loader.",
        "",
    ]


def markdown(results: dict[str, Any]) -> str:
    machine, versions, workloads = (results[key] for key in ("machine", "versions", "workloads"))
    lines = [
        f"{machine['cores']} cores ({machine['cpu']}, {machine['system']}), "
        f"Python {versions['python']}, torch {versions['torch']}.",
        "",
    ]
    lines += [line for work in TITLES if work in workloads for line in table(work, workloads[work])]
    return "\n".join(lines + gains(workloads))


def main(
    results_file: Annotated[Path, typer.Argument(help="What compare.py --json wrote.")],
    chart: Annotated[Path, typer.Argument(help="An .svg or a .png to write.")],
    page: Annotated[Path | None, typer.Option(help="Also replace this page's tables.")] = None,
) -> None:
    """Draw the chart and print the tables."""
    results = json.loads(results_file.read_text())
    with mpl.rc_context(STYLE):
        draw(results, chart)
    tables = markdown(results)
    print(tables)
    if page:
        text, replaced = TABLES.subn(lambda _: f"\n{tables}\n", page.read_text())
        if not replaced:
            raise typer.BadParameter("the page needs <!-- tables --> and <!-- end of tables -->")
        page.write_text(text)


if __name__ == "__main__":
    typer.run(main)
