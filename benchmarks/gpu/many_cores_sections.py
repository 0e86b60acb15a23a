"""The sections that many_cores.py runs, one to a process. Each yields figures as it goes."""

import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader, Subset

from benchmarks.common.decode_floor import run_floor
from benchmarks.common.imagenet import Batches, training_transform
from benchmarks.gpu.steps import Step, training_step
from fastload import FastLoader, PackedDataset, pack
from fastload._diagnose.measure.machine import describe_machine, describe_versions
from fastload._diagnose.measure.timing import Consumer, RepeatingSampler, Timer, tree_cpu_seconds
from fastload._platform.cores import usable_cores

Figures = Iterator[tuple[str, Any]]

TURNS = 3


@dataclass(frozen=True)
class Setup:
    scratch: Path
    tiny: bool
    device: str

    def dataset(self) -> PackedDataset:
        return PackedDataset(self.scratch / "pack.lmdb", training_transform())

    def finish(self) -> None:
        Consumer(torch.device(self.device)).finish()


def summary(rates: list[float]) -> dict[str, Any]:
    return {"median": round(median(rates), 1), "turns": [round(rate, 1) for rate in rates]}


def scaling(setup: Setup) -> Figures:
    """Speed by thread count: FastLoader, and libjpeg-turbo's decoding alone (the floor)."""
    most, dataset = usable_cores(), setup.dataset()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    floor, files = setup.scratch / "decode_floor", sorted(setup.scratch.glob("records/*/*"))
    batch_size, seconds = (8, 0.05) if setup.tiny else (256, 0.3)
    timers = {}
    for threads in counts:
        sampler = RepeatingSampler(len(dataset))
        loader = FastLoader(dataset, batch_size, sampler=sampler, num_workers=threads)
        timers[threads] = Timer(loader, sampler, Consumer(torch.device("cpu")), batch_size, 1)
        timers[threads].take_turn(0)  # Touches the buffers, which is slow the first time.
        timers[threads].take_turn(0)
    rates: dict[str, dict[int, list[float]]] = {"fastload": {}, "floor": {}}
    for _, threads in itertools.product(range(TURNS), counts):
        turn = timers[threads].take_turn(seconds)
        rates["fastload"].setdefault(threads, []).append(turn.images_per_second)
        if floor.exists():
            rate = run_floor(floor, files, threads, seconds)["images_per_second"]
            rates["floor"].setdefault(threads, []).append(rate)
    gains = {}
    for name, by_threads in rates.items():
        if by_threads:
            gains[name] = median(by_threads[most]) / median(by_threads[1])
            yield name, {threads: summary(turns) for threads, turns in by_threads.items()}
    yield "gain_from_1_thread", {name: round(gain, 2) for name, gain in gains.items()}
    yield "share_of_floors_gain", round(gains["fastload"] / gains["floor"], 3)


def packing(setup: Setup) -> Figures:
    """The whole call: the scan, the conversion, and the wait for the disk."""
    began, cpu_began = time.perf_counter(), time.process_time()
    images = pack(setup.scratch / "many", setup.scratch / "many.lmdb", splits=False).samples
    seconds = time.perf_counter() - began
    yield "images", images
    yield "images_per_second", round(images / seconds)
    yield "cores_busy", round((time.process_time() - cpu_began) / seconds, 1)


def training_feeds(setup: Setup, batch_size: int) -> dict[str, Batches]:
    """Batches from each decoder that starts, and "resident": one batch that stays on the GPU."""
    dataset, feeds = setup.dataset(), {}
    for decode in ("cpu", "cuda"):
        sampler = RepeatingSampler(len(dataset))
        sampler.length = 10_000 * batch_size
        try:
            loader = FastLoader(
                dataset,
                batch_size,
                sampler=sampler,
                num_workers="auto",
                device=setup.device,
                # Most CPUs emulate bfloat16, very slowly.
                dtype=torch.bfloat16 if setup.device == "cuda" else torch.float32,
                memory_format=torch.channels_last,
                decode=decode,
            )
            batches = iter(loader)
            first = next(batches)
        except Exception:
            traceback.print_exc(limit=-2)
            continue
        feeds.setdefault("resident", itertools.repeat(tuple(each.clone() for each in first)))
        feeds[decode] = batches
    return feeds


def time_steps(setup: Setup, batches: Batches, step: Step, steps: int) -> tuple[float, float]:
    """Images a second, and busy cores. The loader is as far ahead at the end as at the start."""
    for batch in itertools.islice(batches, 0 if setup.tiny else 3):
        step(*batch)
    setup.finish()
    images, began, cpu_began = 0, time.perf_counter(), time.process_time()
    for batch in itertools.islice(batches, steps):
        step(*batch)
        images += len(batch[1])
    setup.finish()
    seconds = time.perf_counter() - began
    return images / seconds, (time.process_time() - cpu_began) / seconds


def training(setup: Setup) -> Figures:
    """A model's figures are given again after each round, in case time runs out."""
    feeds = training_feeds(setup, 2 if setup.tiny else 512)
    yield "failed_to_start", sorted({"cpu", "cuda"} - set(feeds))
    for model, steps in (("resnet18", 20), ("resnet50", 7)):
        step = training_step(model, setup.device)
        step(*next(feeds["resident"]))
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in feeds}
        for _ in range(1 if setup.tiny else TURNS):
            figures = {}
            for name, batches in feeds.items():
                turns[name].append(time_steps(setup, batches, step, 1 if setup.tiny else steps))
                rates, cores = map(list, zip(*turns[name], strict=True))
                resident = median(rate for rate, _ in turns["resident"])
                figures[name] = summary(rates) | {
                    "share_of_resident": round(median(rates) / resident, 3),
                    "cores_busy": round(median(cores), 1),
                }
            yield model, figures


def memory_now() -> dict[str, int]:
    """In MiB. PSS splits each page among its sharers, so a tree's sum counts it once.

    PSS misses shared memory in transit, which nobody has mapped, and gVisor reports RSS in its
    place. If the two are equal, go by the growth of the whole machine's use.
    """
    this, pss, rss = psutil.Process(), 0, 0
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.Error):
            info = process.memory_full_info()
            pss, rss = pss + info.pss, rss + info.rss
    return {"pss": pss >> 20, "rss": rss >> 20, "machine": machine_mib()}


def machine_mib() -> int:
    machine = psutil.virtual_memory()
    return (machine.total - machine.available) >> 20


def wait_until_steady(read: Callable[[], float], change: float, most_seconds: int) -> None:
    for _ in range(4 * most_seconds):
        before = read()
        time.sleep(0.25)
        if abs(read() - before) < change:
            return


def memory(kind: type[DataLoader], setup: Setup) -> Figures:
    """The peak over two batches a worker, and then a pause in which the loader fills its queue."""
    workers, batch_size = (2, 8) if setup.tiny else (16, 256)
    dataset = setup.dataset()
    repeated = Subset(dataset, [entry % len(dataset) for entry in range(50_000)])
    wait_until_steady(machine_mib, 8, 2)  # The section before may still be giving memory back.
    readings, stop = [memory_now()], threading.Event()
    yield "mib_before_the_loader", readings[0]
    pinned = setup.device == "cuda"
    batches = iter(kind(repeated, batch_size, True, num_workers=workers, pin_memory=pinned))

    def watch() -> None:
        while not stop.wait(0.5):
            readings.append(memory_now())

    def peak() -> dict[str, int]:
        readings.append(memory_now())
        return {name: max(reading[name] for reading in readings) for name in readings[0]}

    threading.Thread(target=watch, daemon=True).start()
    for images, _ in itertools.islice(batches, 2 * workers):
        images.to(setup.device, non_blocking=True)
    stop.set()
    yield "peak_mib_while_running", peak()
    wait_until_steady(tree_cpu_seconds, 0.15, 5)
    before, most = readings[0], peak()
    yield "peak_mib", most
    yield "peak_mib_by_machine_growth", before["pss"] + most["machine"] - before["machine"]


SECTIONS = {
    "scaling": scaling,
    "pack": packing,
    "training": training,
    "memory_stock": partial(memory, DataLoader),
    "memory_fastload": partial(memory, FastLoader),
}


def main(name: str, scratch: str, scale: str) -> None:
    uses_gpu = name not in ("scaling", "pack") and torch.cuda.is_available()
    setup = Setup(Path(scratch), scale == "tiny", "cuda" if uses_gpu else "cpu")
    torch.zeros(1, device=setup.device)
    setting = {"machine": describe_machine(setup.device), "versions": describe_versions()}
    results = {"setting": setting}
    print("ready", flush=True)
    os.dup2(2, 1)  # Nobody reads the pipe from here on.
    if not sys.stdin.readline():
        return
    for key, figures in SECTIONS[name](setup):
        print(f"  {key}: {json.dumps(figures)}", flush=True)
        results[key] = figures
        draft = setup.scratch / f"{name}.draft"
        draft.write_text(json.dumps(results))
        draft.replace(draft.with_suffix(".json"))
    os._exit(0)  # Winding down workers and CUDA would take seconds from the next section.


if __name__ == "__main__":
    main(*sys.argv[1:])
