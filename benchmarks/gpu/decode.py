"""Decoding on the GPU: FastLoader's decoders against a tuned DALI, alone and under AlexNet.

    python -m benchmarks.gpu.decode imagenet/ --json results.json

The work is RandomResizedCrop(224), a flip and Normalize, to 16-bit floats in channels-last order.
DALI reads the same JPEG bytes with its own file reader, and keeps its default, plain chroma
upsampling, which is its fastest. race.py says how it is tuned, and which of its timings counts.
"""

import itertools
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torchvision.datasets import ImageFolder

from benchmarks.common.imagenet import MEAN, STD, Batches, training_transform
from benchmarks.common.reporting import ResultsFile, save
from benchmarks.gpu.race import DaliSetting, Timing, race_dali
from benchmarks.gpu.steps import Step, discard, training_step
from fastload import FastLoader, PackedDataset, pack
from fastload._pack.reader import open_split
from fastload._platform.cores import usable_cores

HW_DECODER_LOADS = (0.65, 0.85, 1.0)
WARM_UP_BATCHES = 16
DECODERS = ["cpu", "dali", "nvjpeg"]


def from_fastload(dataset: Any, batch_size: int, decode: str, **form: Any) -> Batches:
    generator = torch.Generator().manual_seed(0)
    passes = (torch.randperm(len(dataset), generator=generator).tolist() for _ in itertools.count())
    endless = itertools.chain.from_iterable(passes)
    return iter(
        FastLoader(dataset, batch_size, sampler=endless, device="cuda", decode=decode, **form)
    )


def from_dali(folder: ImageFolder, batch_size: int, setting: DaliSetting) -> Batches:
    """The pipeline of DALI's own ResNet-50 example."""
    pipeline = dali.Pipeline(batch_size, setting.threads, 0, seed=0, exec_dynamic=True)
    with pipeline:
        paths, labels = (list(column) * 40 for column in zip(*folder.samples, strict=True))
        jpegs, targets = fn.readers.file(files=paths, labels=labels, random_shuffle=True)
        crops = fn.decoders.image_random_crop(
            jpegs,
            device="mixed",
            hw_decoder_load=setting.hw_decoder_load,
            random_area=(0.08, 1.0),
            num_attempts=10,
            adjust_orientation=False,
        )
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=(224, 224), antialias=True),
            mirror=fn.random.coin_flip(),
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            dtype=types.FLOAT16,
            output_layout="HWC",
        )
        pipeline.set_outputs(images, fn.cast(targets, dtype=types.INT64).gpu())
    for (batch,) in DALIGenericIterator(pipeline, ["images", "labels"]):
        yield batch["images"].permute(0, 3, 1, 2), batch["labels"].view(-1)


def measure(batches: Batches, step: Step, seconds: float) -> Timing:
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
    return Timing(images / elapsed, (time.process_time() - cpu_start) / elapsed)


def pixel_differences(dataset: Any, batch_size: int) -> dict[str, float]:
    """Each decoder's mean absolute difference from the CPU engine, in levels of 255."""
    levels = 255 * torch.tensor(STD, device="cuda").view(3, 1, 1)
    first = {}
    for decode in DECODERS:
        torch.manual_seed(0)
        first[decode] = next(from_fastload(dataset, batch_size, decode))[0] * levels
    return {name: (first[name] - first["cpu"]).abs().mean().item() for name in DECODERS[1:]}


def as_files(packed: Path, root: Path) -> ImageFolder:
    """The pack's JPEGs, byte for byte, as a folder."""
    reader = open_split(packed, None)
    for number, label in enumerate(reader.rows["label"]):
        path = root / f"{label:04}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(reader.read(number))
    return ImageFolder(root)


def compare(
    dataset: Any, folder: ImageFolder, batch_size: int, step: Step, turns: int, seconds: float
) -> dict[str, Any]:
    """Race DALI on `folder` against each of our decoders on `dataset`: the same images."""

    def open_ours() -> dict[str, Batches]:
        form = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
        loaders = {name: from_fastload(dataset, batch_size, name, **form) for name in DECODERS}
        if step is not discard:  # The model's speed with no loader, on a batch that stays put.
            loaders["resident"] = itertools.repeat(next(loaders["cpu"]))
        return loaders

    choices = itertools.product(sorted({4, usable_cores()}), HW_DECODER_LOADS)
    return race_dali(
        partial(from_dali, folder, batch_size),
        itertools.starmap(DaliSetting, choices),
        open_ours,
        partial(measure, step=step, seconds=seconds),
        turns,
    )


def gpu_megabytes(dataset: Any, batch_size: int, decode: str) -> list[int]:
    """The GPU memory that a decoder has added after each of five epochs.

    Decoders keep their memory until the process ends, so this must be the decoder's first use.
    """
    free, added = torch.cuda.mem_get_info()[0], []
    for _ in range(5):
        for _ in itertools.islice(from_fastload(dataset, batch_size, decode), 20):
            pass
        added.append((free - torch.cuda.mem_get_info()[0]) // 10**6)
    torch.cuda.empty_cache()
    return added


def sections(path: Path, scratch: Path, turns: int, seconds: float) -> Iterator[tuple[str, Any]]:
    pack(path, scratch / "pack")
    transform = training_transform()
    packed, originals = PackedDataset(scratch / "pack", transform), ImageFolder(path, transform)
    files = as_files(scratch / "pack", scratch / "files")
    yield "GPU MB by epoch", {name: gpu_megabytes(packed, 256, name) for name in DECODERS}
    yield "pixel differences, pack", pixel_differences(packed, 256)
    yield "pixel differences, originals", pixel_differences(originals, 256)
    yield "pack", compare(packed, files, 256, discard, turns, seconds)
    yield "originals", compare(originals, originals, 256, discard, turns, seconds)
    step = training_step("alexnet", "cuda")
    for batch_size in (512, 256):
        results = compare(packed, files, batch_size, step, turns, seconds)
        yield f"AlexNet on the pack, batch {batch_size}", results


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of a few thousand JPEGs at most.")],
    turns: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0.01, help="The length of a timing.")] = 0.7,
    results_file: ResultsFile = None,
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
            save(results, results_file)


if __name__ == "__main__":
    typer.run(main)
