"""This checkout beside an earlier release and DataLoader: a default pack, originals and PNGs.

    python -m benchmarks.loader.against_release imagenet/ --json results.json

Each timing is a whole epoch by the clock, at batch 64 with a worker a core. The loaders take turns,
and ratios are taken turn by turn. On the pack, DataLoader reads the same JPEGs as files. The PNGs
are the originals, saved with Pillow's defaults. The first run builds the release.
"""

import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image

from benchmarks.common.data import link_originals, pack_and_unpack
from benchmarks.common.reporting import ResultsFile, save
from fastload._cli.output import reporting_errors
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.scratch import scratch_folder

CHECKOUT = Path(__file__).resolve().parents[2]
OURS, STOCK = "FastLoader", "DataLoader"
_PHOTOGRAPHS, _REHEARSAL_BATCHES = 250, 4

Turns = list[dict[str, float]]


def build_release(revision: str, folder: Path, scratch: Path) -> None:
    print(f"building {revision} into {folder}", flush=True)
    archive = scratch / "release.tar"
    subprocess.run(["git", "-C", CHECKOUT, "archive", "-o", archive, revision], check=True)
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, archive]
    subprocess.run([sys.executable, *install], check=True)


def repeated(files: list[Path], count: int, folder: Path) -> Path:
    """An ImageFolder of `count` links."""
    (folder / "class").mkdir(parents=True)
    for number in range(count):
        file = files[number % len(files)]
        (folder / "class" / f"{number:07}{file.suffix}").symlink_to(file)
    return folder


def as_png(jpeg: Path) -> Path:
    Image.open(jpeg).convert("RGB").save(jpeg.with_suffix(".png"))
    return jpeg.with_suffix(".png")


def prepare(path: Path, count: int, release: str, scratch: Path) -> dict[tuple[str, str], Path]:
    """What each loader reads in each workload."""
    jpegs = link_originals(path, min(count, _PHOTOGRAPHS), scratch / "links")
    originals, pack = repeated(jpegs, count, scratch / "originals"), scratch / "pack.lmdb"
    pack_and_unpack(originals, pack, scratch / "unpacked", raw=False)
    with ThreadPoolExecutor() as threads:
        pngs = repeated(list(threads.map(as_png, jpegs)), count, scratch / "pngs")
    return {
        ("pack", STOCK): scratch / "unpacked",
        **{("pack", name): pack for name in (release, OURS)},
        **{("originals", name): originals for name in (STOCK, release, OURS)},
        **{("PNGs", name): pngs for name in (STOCK, OURS)},
    }


def start_server(*arguments: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "benchmarks.loader.epoch_server", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=CHECKOUT, stdin=pipe, stdout=pipe, text=True)


def ask(server: subprocess.Popen[str], *request: object) -> dict[str, float]:
    print(json.dumps(request), file=server.stdin, flush=True)
    if not (reply := server.stdout.readline()):
        raise SystemExit("A loader's process failed: its messages are above.")
    return json.loads(reply)


def summarise(workload: str, name: str, turns: Turns, ours: Turns) -> dict[str, Any]:
    rates = [turn["images_per_second"] for turn in turns]
    ratios = [turn["images_per_second"] / rate for turn, rate in zip(ours, rates, strict=True)]
    rate, ratio = statistics.median(rates), statistics.median(ratios)
    cpu = statistics.median(turn["cpu_ms_per_image"] for turn in turns)
    line = f"{workload:10} {name:11} {rate:7,.0f} img/s {cpu:6.2f} CPU ms"
    comparison = f"  {OURS} is {ratio:.2f} times this ({min(ratios):.2f} to {max(ratios):.2f})"
    print(line if name == OURS else line + comparison)
    return {"workload": workload, "loader": name, "ratio": round(ratio, 2), "turns": turns}


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    release: Annotated[str, typer.Option(help="A commit or tag.")] = "fab4ed1",
    releases: Annotated[Path, typer.Option(help="Keeps the builds.")] = Path("~/.cache/fastload"),
    cores: Annotated[int, typer.Option(min=1)] = 2,
    images: Annotated[int, typer.Option(min=1, help="The length of an epoch.")] = 5000,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    results: ResultsFile = None,
) -> None:
    """Race the three loaders over whole epochs."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    folder, workers = (releases.expanduser() / release).resolve(), len(os.sched_getaffinity(0))
    with reporting_errors(), scratch_folder() as scratch, ExitStack() as stack:
        if not (folder / "fastload").is_dir():
            build_release(release, folder, scratch)
        current, earlier = (stack.enter_context(start_server(*given)) for given in ([], [folder]))
        jobs = prepare(path, images, release, scratch)
        timings: dict[tuple[str, str], Turns] = {job: [] for job in jobs}
        for turn in range(turns + 1):
            print(f"turn {turn} of {turns}" if turn else "rehearsal", flush=True)
            # Every other round runs backwards, so that a drift in the machine favours nobody.
            for workload, name in list(jobs)[:: -1 if turn % 2 else 1]:
                server = earlier if name == release else current
                batches = None if turn else _REHEARSAL_BATCHES
                timing = ask(server, name == STOCK, str(jobs[workload, name]), workers, batches)
                timings[workload, name] += [timing] if turn else []
    rows = [summarise(*job, timings[job], timings[job[0], OURS]) for job in jobs]
    report = {"machine": describe_machine("cpu"), "versions": describe_versions()}
    save(report | {"images": images, "workers": workers, "results": rows}, results)


if __name__ == "__main__":
    typer.run(main)
