"""Decoding on the GPU: FastLoader's decoders against a tuned DALI, alone and under training.

    python -m benchmarks.gpu.decode imagenet/ --json results.json

The work is RandomResizedCrop(224), a flip and Normalize, to 16-bit floats in channels-last order.
DALI reads the same JPEG bytes with its own file reader, and keeps its default, plain chroma
upsampling, which is its fastest. race.py says how it is tuned, and which of its timings counts.
The images are linked many times over, so that a pack of them is far larger than the CPU's caches.
"""

import copy
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torch.utils.data import RandomSampler
from torchvision.datasets import ImageFolder

from benchmarks.common.imagenet import MEAN, STD, Batches, timm_rand_augment, training_transform
from benchmarks.common.reporting import ResultsFile, save
from benchmarks.gpu.race import DaliSetting, Timing, race, race_dali
from benchmarks.gpu.steps import Step, discard, training_step
from fastload import FastLoader, PackedDataset, pack
from fastload._engines.gpu.nvrtc import kernels_for
from fastload._pack.reader import open_split
from fastload._platform.cores import usable_cores

HW_DECODER_LOADS = (0.65, 0.85, 1.0)
WARM_UP_BATCHES = 16
DECODERS = ["cpu", "cuda", "dali", "nvjpeg"]
SECTIONS = ["start", "memory", "pixels", "pack", "originals", "alexnet", "timm", "kernels"]
FORM = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}


class Run(NamedTuple):
    decoders: list[str]
    turns: int
    seconds: float


def from_fastload(dataset: Any, batch_size: int, decode: str, **form: Any) -> Batches:
    generator = torch.Generator().manual_seed(0)
    endless = RandomSampler(dataset, num_samples=10**10, generator=generator)
    return iter(
        FastLoader(dataset, batch_size, sampler=endless, device="cuda", decode=decode, **form)
    )


def from_dali(folder: ImageFolder, batch_size: int, setting: DaliSetting) -> Batches:
    """The pipeline of DALI's own ResNet-50 example."""
    pipeline = dali.Pipeline(batch_size, setting.threads, 0, seed=0, exec_dynamic=True)
    with pipeline:
        paths, labels = (
            list(column) * (1 + 10_000 // len(folder))
            for column in zip(*folder.samples, strict=True)
        )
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


def pixel_differences(dataset: Any, batch_size: int, decoders: list[str]) -> dict[str, float]:
    """Each decoder's mean absolute difference from the CPU engine, in levels of 255."""
    levels = 255 * torch.tensor(STD, device="cuda").view(3, 1, 1)
    first = {}
    for decode in ("cpu", *decoders):
        torch.manual_seed(0)
        first[decode] = next(from_fastload(dataset, batch_size, decode))[0] * levels
    return {name: (first[name] - first["cpu"]).abs().mean().item() for name in decoders}


def as_files(packed: Path, root: Path) -> ImageFolder:
    """The pack's JPEGs, byte for byte, as a folder."""
    reader = open_split(packed, None)
    for number, label in enumerate(reader.rows["label"]):
        path = root / f"{label:04}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(reader.read(number))
    return ImageFolder(root)


def open_ours(dataset: Any, batch_size: int, step: Step, decoders: list[str]) -> dict[str, Batches]:
    loaders = {name: from_fastload(dataset, batch_size, name, **FORM) for name in decoders}
    if step is not discard:  # The model's speed with no loader, on a batch that stays put.
        loaders["resident"] = itertools.repeat(next(loaders[decoders[0]]))
    return loaders


def compare(
    dataset: Any, folder: ImageFolder, batch_size: int, step: Step, run: Run
) -> dict[str, Any]:
    """Race DALI on `folder` against each of our decoders on `dataset`: the same images."""
    choices = itertools.product(sorted({4, usable_cores()}), HW_DECODER_LOADS)
    return race_dali(
        partial(from_dali, folder, batch_size),
        itertools.starmap(DaliSetting, choices),
        partial(open_ours, dataset, batch_size, step, run.decoders),
        partial(measure, step=step, seconds=run.seconds),
        run.turns,
    )


def gpu_megabytes(dataset: Any, batch_size: int, decode: str) -> dict[str, Any]:
    """The GPU memory that a decoder has added after each of five epochs, and the batches' part.

    Decoders keep their memory until the process ends, so this must be the decoder's first use.
    """
    torch.cuda.empty_cache()
    free, added, blocks = torch.cuda.mem_get_info()[0], [], set()
    for _ in range(5):
        for images, _ in itertools.islice(from_fastload(dataset, batch_size, decode), 20):
            blocks.add(images.data_ptr())
        batch_bytes = images.nbytes
        del images
        added.append((free - torch.cuda.mem_get_info()[0]) // 10**6)
    torch.cuda.empty_cache()
    return {"after_each_epoch": added, "batches": len(blocks) * batch_bytes // 10**6}


def seconds_to_first_batch(dataset: Any) -> float:
    """With CUDA started and the kernels in their cache, but nothing else of ours done yet."""
    kernels_for("kernels.cu", torch.cuda.get_device_capability())
    torch.zeros(1, device="cuda").item()
    start = time.perf_counter()
    next(from_fastload(dataset, 256, "cuda", **FORM))
    torch.cuda.synchronize()
    return round(time.perf_counter() - start, 3)


def microseconds_by_kernel(dataset: Any) -> dict[str, int]:
    """The GPU's time for a batch of 256 under decode="cuda", with no share for the CPU."""
    batches = from_fastload(dataset, 256, "cuda", num_workers=4, **FORM)
    measure(batches, discard, 0.05)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        measure(batches, discard, 0.1)
    events = {each.key: each for each in profile.key_averages() if each.device_time_total}
    count = events["decode_entropy_kernel"].count
    return {name: round(each.device_time_total / count) for name, each in events.items()}


def prepare(path: Path, scratch: Path, entries: int) -> None:
    images = ImageFolder(path).samples
    for number, (file, label) in zip(range(entries), itertools.cycle(images)):
        link = scratch / "originals" / f"{label:04}" / f"{number}.jpg"
        if number < len(images):
            link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(file).resolve())
    pack(path, scratch / "once")
    as_files(scratch / "once", scratch / "files")
    pack(scratch / "originals", scratch / "pack")


def sections(scratch: Path, run: Run) -> dict[str, Callable[[], Any]]:
    packed = PackedDataset(scratch / "pack", training_transform())
    originals = ImageFolder(scratch / "originals", training_transform())
    files = ImageFolder(scratch / "files")
    augmented = copy.copy(originals)
    augmented.transform = timm_rand_augment()
    datasets = {"pack": packed, "originals": originals, "timm": augmented}

    def timm() -> dict[str, Any]:
        step = training_step("resnet18", "cuda")
        able = [name for name in run.decoders if name in ("cpu", "cuda")]
        timing = partial(measure, step=step, seconds=2 * run.seconds)
        return race(open_ours(augmented, 512, step, able), timing, run.turns)

    return {
        "start": partial(seconds_to_first_batch, packed),
        "memory": lambda: {name: gpu_megabytes(packed, 256, name) for name in run.decoders},
        "pixels": lambda: {
            "pack": pixel_differences(packed, 256, run.decoders),
            "originals": pixel_differences(originals, 256, run.decoders),
        },
        "pack": partial(compare, packed, files, 256, discard, run),
        "originals": partial(compare, originals, originals, 256, discard, run),
        "alexnet": lambda: compare(packed, files, 512, training_step("alexnet", "cuda"), run),
        "timm": timm,
        "kernels": lambda: {name: microseconds_by_kernel(each) for name, each in datasets.items()},
    }


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of a few thousand JPEGs at most.")],
    section: Annotated[list[str], typer.Option(help="Which to run.")] = SECTIONS,
    decoder: Annotated[list[str], typer.Option(help="Which of ours to time.")] = DECODERS,
    entries: Annotated[int, typer.Option(min=1, help="How many links to the images.")] = 50_000,
    keep: Annotated[Path | None, typer.Option(help="Keep the data here for another run.")] = None,
    turns: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0.01, help="The length of a timing.")] = 0.7,
    results_file: ResultsFile = None,
) -> None:
    results: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "cores": usable_cores(),
        "versions": {"torch": torch.__version__, "dali": dali.__version__},
    }
    with tempfile.TemporaryDirectory() as temporary:
        if not ((scratch := keep or Path(temporary)) / "pack").exists():
            prepare(path, scratch, entries)
        for name, figures in sections(scratch, Run(decoder, turns, seconds)).items():
            if name in section:
                results[name] = figures()
                print(f"{name}: {results[name]}", flush=True)
                save(results, results_file)


if __name__ == "__main__":
    typer.run(main)
