"""Packing from archives against packing from folders, and how each source scales (Linux).

    python -m benchmarks.packs.archives imagenet/ --json results.json

Speed and the mix of classes are measured on copies of the folder's JPEGs, sorted by class. Scale is
measured on one tiny JPEG, so that the packer's own cost shows, each run in a new process.
"""

import io
import shutil
import statistics
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image

import fastload
from benchmarks.common.reporting import ResultsFile, print_and_save
from benchmarks.packs.images import real_jpegs
from benchmarks.packs.large_packs import in_new_process, memory

CLASSES, BATCH = 100, 256


def write_sources(files: list[Path], count: int, root: Path) -> dict[str, Path]:
    sources = {name: root / name for name in ("folders", "tars", "tars.tar", "sorted.tar.gz")}
    for number in range(count):
        folder = sources["folders"] / f"n{number % CLASSES:08}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(files[number % len(files)], folder / f"{number}.JPEG")
    sources["tars"].mkdir()
    with tarfile.open(sources["tars.tar"], "w") as outer:
        for folder in sorted(sources["folders"].iterdir()):
            with tarfile.open(path := sources["tars"] / f"{folder.name}.tar", "w") as inner:
                for file in folder.iterdir():
                    inner.add(file, file.name)
            outer.add(path, path.name)
    with tarfile.open(sources["sorted.tar.gz"], "w:gz", compresslevel=1) as archive:
        archive.add(sources["folders"], ".")
    return sources


def classes_in_a_batch(pack: Path) -> float:
    dataset = fastload.PackedDataset(pack)
    order = list(fastload.BlockShuffleSampler(dataset, block_size=BATCH, window=BATCH))
    labels = np.array(dataset.targets)[order]
    return round(
        statistics.mean(len(set(labels[at : at + BATCH])) for at in range(0, len(labels), BATCH)), 1
    )


def speeds(sources: dict[str, Path], out: Path, rounds: int) -> dict[str, Any]:
    rates: dict[str, list[float]] = {name: [] for name in sources}
    cpu, mixes = {}, {}
    for _ in range(rounds):
        for name, source in sources.items():
            used = time.process_time()
            summary = fastload.pack(source, out)
            cpu[name] = round(summary.samples / (time.process_time() - used))
            rates[name].append(summary.samples / summary.seconds)
            mixes[name] = classes_in_a_batch(out)
            shutil.rmtree(out)
    return {
        name: {
            "images_a_second": round(statistics.median(own)),
            "ratio": round(statistics.median(own) / statistics.median(rates["folders"]), 2),
            "images_a_cpu_second": cpu[name],
            "classes_in_a_batch": mixes[name],
        }
        for name, own in rates.items()
    }


def tiny_jpeg() -> bytes:
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_tiny_tar(path: Path, count: int) -> None:
    data = tiny_jpeg()
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for number in range(count):
            info = tarfile.TarInfo(f"n{number * CLASSES // count:08}/{number}.JPEG")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def time_packing(tar: Path | None, count: int, out: Path) -> dict[str, float]:
    data = tiny_jpeg()
    samples = ({"image": data, "label": n % CLASSES, "caption": f"{n:>1000}"} for n in range(count))
    summary = fastload.pack(tar or samples, out)
    shutil.rmtree(out)
    return {
        "samples": summary.samples,
        "seconds": round(summary.seconds, 2),
        "peak_megabytes": round(memory("VmHWM") / 1e6),
    }


def main(
    folder: Annotated[Path, typer.Argument(help="A folder of JPEGs.")],
    images: Annotated[int, typer.Option(help="Real images in each source.")] = 3072,
    rounds: Annotated[int, typer.Option(help="Times that each is packed.")] = 3,
    samples: Annotated[int, typer.Option(help="Tiny images, and then ten times as many.")] = 10_000,
    results: ResultsFile = None,
) -> None:
    """Pack each source in turn."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        report = {
            "speed": speeds(write_sources(real_jpegs(folder), images, root), root / "out", rounds)
        }
        scale: dict[str, list[dict[str, float]]] = {
            "tar_gz": [],
            "generator_with_1_kb_captions": [],
        }
        for count in samples, 10 * samples:
            write_tiny_tar(root / "tiny.tar.gz", count)
            for runs, tar in zip(scale.values(), (root / "tiny.tar.gz", None), strict=True):
                runs.append(in_new_process(time_packing, tar, count, root / "out"))
    print_and_save(report | {"scale": scale}, results)


if __name__ == "__main__":
    typer.run(main)
