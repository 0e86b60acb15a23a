"""`num_workers="auto"` against fixed counts, and under ever slower consumers.

python -m benchmarks.loader.auto_workers imagenet/
"""

import warnings
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from benchmarks.loader.loop_setup import time_pass, workload
from fastload import FastLoader
from fastload._platform.cores import core_share

BATCH_SIZE = 64


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder.")],
    seconds: Annotated[float, typer.Option(min=0, help="The length of a timing.")] = 0.3,
    turns: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Time each count in turns on a default pack, then slow the consumer down."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    cores = core_share()
    counts = [*sorted({max(1, cores // 4), max(1, cores // 2), cores, 2 * cores}), "auto"]
    with workload(path) as data:
        loaders = {n: FastLoader(data.packed, BATCH_SIZE, True, num_workers=n) for n in counts}
        timings = [{n: time_pass(loaders[n], seconds)[0] for n in counts} for _ in range(turns)]
        rates = {count: median(turn[count] for turn in timings) for count in counts}
        best = max(rates[count] for count in counts[:-1])
        for count, rate in rates.items():
            print(f"num_workers={count!s:5}{rate:9,.0f} samples/s {rate / best:5.0%} of the best")
        for demand in (0.6, 0.3, 0.05):
            step, loader = BATCH_SIZE / (demand * best), loaders["auto"]
            fixed = time_pass(loaders[cores], 2 * seconds, step)
            auto = time_pass(loader, 2 * seconds, step)
            print(
                f"a consumer of {demand:.0%} of that: {loader.stats().workers} of {cores} "
                f"threads, at {auto[0] / fixed[0]:.0%} of the speed of all {cores}"
            )


if __name__ == "__main__":
    typer.run(main)
