"""How often a model's answer stays the same when the loader or the pack's settings change.

    python -m benchmarks.training.accuracy imagenet-sample/ --json results.json

The reference is DataLoader on the original files, with the model's own evaluation transform. A
class folder's leading number is its ImageNet class. Needs timm; the dali rows need DALI.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import torch
import typer
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import RandomResizedCrop

from benchmarks.common.reporting import ResultsFile, save
from fastload import FastLoader, PackedDataset, pack
from fastload._diagnose.measure.machine import describe_machine, describe_versions

MODEL = "timm/resnet50.a1_in1k"
BATCH_SIZE = 10
PACKS: dict[str, dict[str, Any]] = {
    "default": {},
    "quality-75": {"quality": 75},
    "subsampling-420": {"subsampling": "420"},
    "raw": {"raw": True},
    "size-160": {"size": 160},
    "size-320": {"size": 320},
    "size-none": {"size": None},
}
# Engines are compared on the originals alone, where no loss from packing hides their own.
EVERY_ENGINE_ON = ("originals",)


class Scorer:
    """A model's logits, kept on disk by each batch's digest: no batch is scored twice."""

    def __init__(self, model: torch.nn.Module, cache: Path) -> None:
        self.model, self.cache = model, cache
        cache.mkdir(parents=True, exist_ok=True)

    def __call__(self, loader: Iterable[Any]) -> torch.Tensor:
        return torch.cat([self._logits(images.cpu().contiguous()) for images, _ in loader])

    @torch.no_grad()
    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        path = self.cache / hashlib.sha256(images.numpy()).hexdigest()
        if not path.exists():
            logits = self.model(images.to(memory_format=torch.channels_last))
            torch.save(logits, path.with_suffix(".new"))
            path.with_suffix(".new").replace(path)
        return torch.load(path, weights_only=True)


def compare(logits: torch.Tensor, reference: torch.Tensor, labels: torch.Tensor) -> dict[str, Any]:
    ours, theirs = logits.double().log_softmax(1), reference.double().log_softmax(1)
    return {
        "agree": int((logits.argmax(1) == reference.argmax(1)).sum()),
        "correct": int((logits.argmax(1) == labels).sum()),
        "mean_kl": float((theirs.exp() * (theirs - ours)).sum(1).mean()),
        "identical": torch.equal(logits, reference),
    }


def loaders(dataset: Any, every_engine: bool) -> Iterator[tuple[str, Iterable[Any]]]:
    yield "native", FastLoader(dataset, BATCH_SIZE, engine="native")
    if not every_engine:
        return
    yield "workers", FastLoader(dataset, BATCH_SIZE, num_workers=1, engine="workers")
    yield "inline", FastLoader(dataset, BATCH_SIZE, engine="inline")
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        # FastLoader refuses DALI without a GPU, but the same graph runs on DALI's CPU backend.
        with mock.patch("fastload._engines.gpu.engine.check_machine"):
            yield "dali-cpu", FastLoader(dataset, BATCH_SIZE, decode="dali", device="cpu")


def enlarged_share(sizes: list[tuple[int, int]], short_side: int | None) -> float:
    """The share of RandomResizedCrop(224)'s crops that hold fewer pixels than the output."""
    torch.manual_seed(0)
    crop, enlarged = RandomResizedCrop(224), []
    for width, height in sizes * 20:
        shrink = min(1, short_side / min(width, height)) if short_side else 1
        shape = torch.empty(3, int(height * shrink), int(width * shrink), device="meta")
        *_, rows, columns = crop.get_params(shape, crop.scale, crop.ratio)
        enlarged.append(rows * columns < 224 * 224)
    return sum(enlarged) / len(enlarged)


def image_size(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def measure(originals: ImageFolder, sources: list[str], score: Scorer) -> Iterator[dict[str, Any]]:
    labels = torch.tensor([int(originals.classes[i].split("_")[0]) for i in originals.targets])
    reference = score(DataLoader(originals, BATCH_SIZE))
    for source in sources:
        with tempfile.TemporaryDirectory() as scratch:
            if source == "originals":
                dataset = originals
                size = sum(Path(path).stat().st_size for path, _ in originals.samples)
            else:
                size = pack(originals.root, scratch, keep_eval=False, **PACKS[source]).bytes
                dataset = PackedDataset(scratch, originals.transform)
            for engine, loader in loaders(dataset, source in EVERY_ENGINE_ON):
                row = {"source": source, "engine": engine, "kb": round(size / len(dataset) / 1000)}
                yield row | compare(score(loader), reference, labels)


def main(
    path: Annotated[Path, typer.Argument(exists=True, help="Class folders such as 008_hen/.")],
    only: Annotated[list[str] | None, typer.Option(help="originals, or a pack's name.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Keeps logits between runs.")] = None,
    output: ResultsFile = None,
) -> None:
    import timm

    sources = ["originals", *PACKS]
    if not set(only or ()) <= set(sources):
        raise typer.BadParameter(f"--only takes {', '.join(sources)}")
    originals = ImageFolder(path)
    if not all(name.split("_")[0].isdecimal() for name in originals.classes):
        raise typer.BadParameter("each class folder's name must begin with its ImageNet class")
    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval()
    originals.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        score = Scorer(model.to(memory_format=torch.channels_last), cache or Path(scratch))
        for row in measure(originals, only or sources, score):
            print(json.dumps(row), flush=True)
            rows.append(row)
    if output:
        sizes = [image_size(name) for name, _ in originals.samples]
        results = {
            "model": MODEL,
            "images": len(originals),
            "transform": [repr(step) for step in originals.transform.transforms],
            "machine": describe_machine("cpu"),
            "versions": describe_versions() | {"timm": version("timm")},
            "rows": rows,
            "enlarged_training_crops": {
                str(side).lower(): enlarged_share(sizes, side)
                for side in (160, 256, 320, 512, None)
            },
        }
        save(results, output)


if __name__ == "__main__":
    typer.run(main)
