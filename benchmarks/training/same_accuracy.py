"""Does train.py reach the same accuracy with either loader?

    python -m benchmarks.training.same_accuracy --seeds 4 --json results.json

It trains on the images of glyphs.py. The runs without the flip or the crop show what a loader
would lose if it got them wrong.
"""

import contextlib
import io
import json
import statistics
import tempfile
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks.common.reporting import ResultsFile, save
from benchmarks.training import train
from benchmarks.training.glyphs import write_glyphs
from fastload._diagnose.measure.machine import describe_machine, describe_versions

RECIPE = "--model small --size 32 --min-scale 0.3 --epochs 6 --batch-size 32 --workers 0"
VARIANTS = {
    "stock": "--loader stock",
    "fastload": "--loader fastload",
    "fastload_no_flip": "--loader fastload --no-flip",
    "fastload_no_crop": "--loader fastload --min-scale 1",
}


def final_accuracy(data: Path, options: str) -> float:
    args = train.parse_arguments([str(data), "--device", "cpu", *options.split()])
    with contextlib.redirect_stdout(io.StringIO()):
        return train.train(args, torch.device("cpu"))[-1]["accuracy"]


def summarise(values: list[float]) -> dict[str, Any]:
    mean, deviation = statistics.mean(values), statistics.stdev(values)
    return {"mean": round(mean, 4), "stdev": round(deviation, 4), "seeds": values}


def main(
    seeds: Annotated[int, typer.Option(min=2)] = 4,
    cache: Annotated[Path | None, typer.Option(help="A file that keeps finished runs.")] = None,
    output: ResultsFile = None,
) -> None:
    torch.set_num_threads(1)
    done = json.loads(cache.read_text()) if cache and cache.exists() else {}
    accuracies: dict[str, list[float]] = {name: [] for name in VARIANTS}
    with tempfile.TemporaryDirectory() as scratch:
        data = write_glyphs(Path(scratch))
        for seed in range(seeds):
            for name, variant in VARIANTS.items():
                options = f"{RECIPE} {variant} --seed {seed}"
                if options not in done:
                    done[options] = final_accuracy(data, options)
                    if cache:
                        cache.write_text(json.dumps(done))
                accuracies[name].append(done[options])
                print(f"seed {seed}  {name:<17} {done[options]:.1%}", flush=True)
    pairs = zip(accuracies["fastload"], accuracies["stock"], strict=True)
    accuracies["fastload_minus_stock"] = [round(ours - theirs, 4) for ours, theirs in pairs]
    summary = {name: summarise(values) for name, values in accuracies.items()}
    for name, result in summary.items():
        print(f"{name:<25} {result['mean']:.1%} ± {result['stdev']:.1%}")
    if output:
        setting = {"recipe": RECIPE, "variants": VARIANTS, "machine": describe_machine("cpu")}
        results = setting | {"versions": describe_versions(), "accuracy": summary}
        save(results, output)


if __name__ == "__main__":
    typer.run(main)
