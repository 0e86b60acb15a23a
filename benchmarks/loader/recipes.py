"""Three training recipes: FastLoader on a default pack against DataLoader on the same JPEGs.

    python -m benchmarks.loader.recipes imagenet/ --workers 16 --json results.json

The stock loader reads the pack's own records as files, so neither side gains from the resizing.
fastload/_diagnose/measure/timing.py explains how a turn is timed. The timm recipe needs timm.
"""

from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.common.imagenet import MEAN, STD, timm_rand_augment
from benchmarks.common.reporting import ResultsFile, save
from fastload import FastLoader
from fastload._cli.bench import announce
from fastload._cli.output import reporting_errors
from fastload._diagnose.bench.race import Contender, Settings, race
from fastload._diagnose.bench.run import default_device, default_workers
from fastload._diagnose.bench.workload import prepare_workload
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.sample import Sample, draw_sample
from fastload._diagnose.measure.scratch import scratch_folder


def trivial_augment() -> Any:
    """Torchvision's recipe for its IMAGENET1K_V2 weights, at 224 pixels."""
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
            transforms.RandomErasing(0.1),
        ]
    )


def simclr() -> Any:
    """One view of SimCLR's."""
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([transforms.GaussianBlur(23)], p=0.5),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )


RECIPES: dict[str, Callable[[], Any]] = {
    "trivial_augment": trivial_augment,
    "timm": timm_rand_augment,
    "simclr": simclr,
}


def race_recipe(name: str, path: Path, sample: Sample, settings: Settings) -> dict[str, Any]:
    with scratch_folder(outside=path) as scratch:
        workload = prepare_workload(sample, scratch, RECIPES[name](), min_entries=50_000)
        contenders = {
            "stock": Contender(DataLoader, workload.resized),
            "fastload": Contender(FastLoader, workload.packed),
        }
        results = race(contenders, settings, announce)
    stock, ours = results["stock"], results["fastload"]
    ratio = ours.times(stock)
    typer.echo(
        f"{name}: {stock.images_per_second.median:,.0f} images/s stock, "
        f"{ours.images_per_second.median:,.0f} on the {ours.engine} engine: "
        f"{ratio.median:.1f} times ({ratio.min:.1f} to {ratio.max:.1f})"
    )
    return {
        "data": asdict(workload.facts),
        "results": {contender: asdict(result) for contender, result in results.items()},
        "ratio": asdict(ratio),
    }


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder, or a folder of splits.")],
    recipe: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(RECIPES)}.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    batch_size: Annotated[int, typer.Option(min=1)] = 256,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0, help="Rough length of a timing.")] = 1.5,
    images: Annotated[int, typer.Option(min=1, help="The most images to draw.")] = 2000,
    results: ResultsFile = None,
) -> None:
    """Race the stock DataLoader against FastLoader with each recipe, on a default pack of PATH."""
    names = recipe or list(RECIPES)
    if unknown := set(names) - set(RECIPES):
        raise typer.BadParameter(f"{unknown.pop()!r} is not one of {', '.join(RECIPES)}")
    settings = Settings(workers or default_workers(), batch_size, turns, seconds, default_device())
    with reporting_errors():
        sample = draw_sample(path, images)
        report = {
            "settings": asdict(settings),
            "machine": describe_machine(settings.device),
            "versions": describe_versions()
            | ({"timm": version("timm")} if "timm" in names else {}),
            "recipes": {name: race_recipe(name, path, sample, settings) for name in names},
        }
        save(report, results)


if __name__ == "__main__":
    typer.run(main)
