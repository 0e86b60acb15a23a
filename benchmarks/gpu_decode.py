"""Decoding on the GPU: FastLoader's engines against a tuned DALI pipeline, alone and under AlexNet.

    python benchmarks/gpu_decode.py imagenet/ --json results.json

The work is RandomResizedCrop(224), a flip and Normalize. DALI reads the same JPEG bytes with its
own file reader, at whichever thread count and hw_decoder_load is quickest in a trial just before,
and with its default, plain chroma upsampling, which is its fastest.
"""

import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torchvision import models
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader, PackedDataset, pack
from fastload._platform.cores import usable_cores

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STEPS = [
    v1.RandomResizedCrop(224),
    v1.RandomHorizontalFlip(),
    v1.ToTensor(),
    v1.Normalize(MEAN, STD),
]
DALI_SETTINGS = list(itertools.product((4, 16), (0.65, 0.85, 1.0)))
WARM_UP_BATCHES = 16
DECODERS = ["cpu", "dali", "nvjpeg"]

Batches = Iterator[Any]
Step = Callable[[torch.Tensor, torch.Tensor], object]


def from_fastload(dataset: Any, batch_size: int, decode: str, **form: Any) -> Batches:
    generator = torch.Generator().manual_seed(0)
    passes = (torch.randperm(len(dataset), generator=generator).tolist() for _ in itertools.count())
    endless = itertools.chain.from_iterable(passes)
    return iter(
        FastLoader(dataset, batch_size, sampler=endless, device="cuda", decode=decode, **form)
    )


def from_dali(
    folder: ImageFolder, batch_size: int, threads: int, load: float, half: bool
) -> Batches:
    """The pipeline of DALI's own ResNet-50 example."""
    pipeline = dali.Pipeline(batch_size, threads, 0, seed=0, exec_dynamic=True)
    with pipeline:
        paths, labels = (list(column) * 40 for column in zip(*folder.samples, strict=True))
        jpegs, targets = fn.readers.file(files=paths, labels=labels, random_shuffle=True)
        crops = fn.decoders.image_random_crop(
            jpegs,
            device="mixed",
            hw_decoder_load=load,
            random_area=(0.08, 1.0),
            num_attempts=10,
            adjust_orientation=False,
        )
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=(224, 224), antialias=True),
            mirror=fn.random.coin_flip(),
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            dtype=types.FLOAT16 if half else types.FLOAT,
            output_layout="HWC" if half else "CHW",
        )
        pipeline.set_outputs(images, fn.cast(targets, dtype=types.INT64).gpu())
    for (batch,) in DALIGenericIterator(pipeline, ["images", "labels"]):
        images = batch["images"].permute(0, 3, 1, 2) if half else batch["images"]
        yield images, batch["labels"].view(-1)


def measure(batches: Batches, step: Step, seconds: float) -> dict[str, float]:
    """The warm-up also drains what was prefetched while others were being timed."""
    for batch in itertools.islice(batches, WARM_UP_BATCHES):
        step(*batch)
    torch.cuda.synchronize()
    images, start, cpu_start = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - start < seconds:
        batch = next(batches)
        step(*batch)
        images += len(batch[1])
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    return {"rate": images / elapsed, "cores": (time.process_time() - cpu_start) / elapsed}


def race(contenders: dict[str, Batches], step: Step, turns: int, seconds: float) -> dict[str, Any]:
    runs = [
        {name: measure(each, step, seconds) for name, each in contenders.items()}
        for _ in range(turns)
    ]
    results = {}
    for name in contenders:
        rates = [run[name]["rate"] for run in runs]
        results[name] = {
            "images_per_second": round(statistics.median(rates)),
            "range": [round(min(rates)), round(max(rates))],
            "cores": round(statistics.median(run[name]["cores"] for run in runs), 1),
        }
    return results


def tuned_dali(folder: ImageFolder, batch_size: int, step: Step, half: bool) -> tuple[int, float]:
    trials = {
        setting: measure(from_dali(folder, batch_size, *setting, half), step, 0.4)["rate"]
        for setting in DALI_SETTINGS
    }
    print("DALI's trials (threads, load):", {key: round(rate) for key, rate in trials.items()})
    return max(trials, key=trials.__getitem__)


def alexnet_step() -> Step:
    torch.backends.cudnn.benchmark = True
    model = models.alexnet().to("cuda", memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def discard(images: torch.Tensor, labels: torch.Tensor) -> None:
    """Stands where the model would."""


def pixel_differences(dataset: Any, batch_size: int) -> dict[str, float]:
    """Each decoder's mean absolute difference from the CPU engine, in levels of 255."""
    levels = 255 * torch.tensor(STD, device="cuda").view(3, 1, 1)
    first = {}
    for decode in DECODERS:
        torch.manual_seed(0)
        first[decode] = next(from_fastload(dataset, batch_size, decode))[0] * levels
    return {name: (first[name] - first["cpu"]).abs().mean().item() for name in DECODERS[1:]}


def as_files(packed: PackedDataset, root: Path) -> ImageFolder:
    """The pack's JPEGs, byte for byte, as a folder."""
    records = packed._locate(torch.arange(len(packed)).numpy())
    for number, (row, label) in enumerate(zip(records.rows, packed.targets, strict=True)):
        path = root / f"{label:04}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        with Path(records.files[row["file"]].decode()).open("rb") as shard:
            shard.seek(int(row["offset"]))
            path.write_bytes(shard.read(int(row["length"])))
    return ImageFolder(root)


def compare(
    dataset: Any, folder: ImageFolder, batch_size: int, step: Step, turns: int, seconds: float
) -> dict[str, Any]:
    trains = step is not discard
    form = {"dtype": torch.bfloat16, "memory_format": torch.channels_last} if trains else {}
    setting = tuned_dali(folder, batch_size, step, trains)
    contenders = {"DALI": from_dali(folder, batch_size, *setting, trains)}
    for decode in DECODERS:
        contenders[decode] = from_fastload(dataset, batch_size, decode, **form)
    if trains:
        contenders["resident"] = itertools.repeat(next(contenders["cpu"]))
    results = race(contenders, step, turns, seconds)
    results["DALI"]["threads_and_load"] = setting
    return results


def gpu_megabytes(dataset: Any, batch_size: int, decode: str) -> list[int]:
    """The GPU memory that an engine has added after each of five epochs. Call it first."""
    free, added = torch.cuda.mem_get_info()[0], []
    for _ in range(5):
        for _ in itertools.islice(from_fastload(dataset, batch_size, decode), 20):
            pass
        added.append((free - torch.cuda.mem_get_info()[0]) // 10**6)
    torch.cuda.empty_cache()
    return added


def sections(path: Path, scratch: Path, turns: int, seconds: float) -> Iterator[tuple[str, Any]]:
    pack(path, scratch / "pack")
    transform = v1.Compose(STEPS)
    packed, originals = PackedDataset(scratch / "pack", transform), ImageFolder(path, transform)
    files = as_files(packed, scratch / "files")
    yield "GPU MB by epoch", {name: gpu_megabytes(packed, 256, name) for name in DECODERS}
    yield "pixel differences, pack", pixel_differences(packed, 256)
    yield "pixel differences, originals", pixel_differences(originals, 256)
    yield "pack", compare(packed, files, 256, discard, turns, seconds)
    yield "originals", compare(originals, originals, 256, discard, turns, seconds)
    step = alexnet_step()
    for batch_size in (512, 256):
        results = compare(packed, files, batch_size, step, turns, seconds)
        yield f"AlexNet on the pack, batch {batch_size}", results


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of a few thousand JPEGs at most.")],
    turns: int = 3,
    seconds: float = 0.7,
    results_file: Annotated[Path | None, typer.Option("--json")] = None,
) -> None:
    results: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "cores": usable_cores(),
        "versions": {"torch": torch.__version__, "dali": dali.__version__},
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, figures in sections(path, Path(scratch), turns, seconds):
            results[name] = figures
            print(f"{name}: {figures}", flush=True)
            if results_file:
                results_file.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
