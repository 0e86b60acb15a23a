"""The tables of README.md and docs/results/. A page names one by its function's name."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.pages.pipelines import DESCRIPTIONS

RESULTS = Path(__file__).parents[1] / "results"
DECODERS = ("cuda", "cpu", "nvjpeg", "dali")
GPU_RUNS = ("gpu_decode_h100_4_cores", "gpu_decode_h100")
GPU_TRAINING_RUNS = (GPU_RUNS[0], "gpu_training_h100")

Row = dict[str, Any]
TABLES: dict[str, Callable[[], str]] = {}


def table(write: Callable[[], str]) -> Callable[[], str]:
    TABLES[write.__name__] = write
    return write


def read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def markdown(headings: Iterable[str], rows: Iterable[Iterable[object]], words: int = 1) -> str:
    """The first `words` columns are text, and the rest are numbers."""
    headings = list(headings)
    rule = "|" + "---|" * words + "--:|" * (len(headings) - words)
    head, *body = (f"| {' | '.join(map(str, cells))} |" for cells in [headings, *rows])
    return "\n".join([head, rule, *body])


def on_machine(results: Row, text: str) -> str:
    machine, versions = results["machine"], results["versions"]
    gpu = f" and an {machine['gpu']}" if machine["gpu"] else ""
    return (
        f"{text}\n\nMeasured on {machine['cores']} cores ({machine['cpu']}){gpu}, "
        f"with torch {versions['torch']} and Pillow {versions['pillow']}."
    )


def ranked_pipelines(census: Row) -> list[tuple[str, Row]]:
    return sorted(census["pipelines"].items(), key=lambda item: -item[1]["ratio"])


def over_best_turn(workload: Row, *peers: str) -> float:
    """FastLoader's median against the best turn of any of these peers."""
    rates = {name: row["images_per_second"] for name, row in workload["contenders"].items()}
    return rates["fastload"]["median"] / max(max(rates[peer]["turns"]) for peer in peers)


@table
def headline() -> str:
    workloads, gpu = read("peers")["workloads"], read(GPU_RUNS[0])
    cores, data = read("peers")["machine"]["cores"], ("originals", "pack")

    def times(*peers: str) -> list[str]:
        return [f"{over_best_turn(workloads[work], *peers):.1f}" for work in data]

    rows = [
        [f"DataLoader on the same JPEGs, {cores} cores", *times("stock")],
        [
            f"The best of FFCV, DALI on the CPU, SPDL and TurboLoader, {cores} cores",
            *times("ffcv", "dali", "spdl", "turboloader"),
        ],
        [
            f'DALI on the GPU, with `decode="cuda"`, {gpu["cores"]} cores and an H100',
            *(f"{gpu[work]['cuda']['times_dali']:.1f}" for work in data),
        ],
    ]
    return markdown(["Times as fast as", "On original files", "On a default pack"], rows)


@table
def census() -> str:
    results = read("census_2_cores")
    batches = {None: "Its own draws", True: "The same bytes"}
    rows = [
        [f"`{name}`", DESCRIPTIONS[name], batches[row["same_bytes"]], f"{row['ratio']:.1f}"]
        for name, row in ranked_pipelines(results)
    ]
    return on_machine(results, markdown(["Pipeline", "What it does", "Batches", "Times"], rows, 3))


@table
def little_to_gain() -> str:
    results = read("never_slower_2_cores")
    ratios = {(row["job"], row["workers"]): row["ratio"] for row in results["results"]}
    jobs, counts = (dict.fromkeys(column) for column in zip(*ratios, strict=True))
    titles = {job: job.capitalize() for job in jobs} | {"a Python step": "JPEGs with a Python step"}
    rows = [[titles[job], *(f"{ratios[job, n]:.2f}" for n in counts)] for job in jobs]
    return on_machine(results, markdown(["Job", *(f"`num_workers={n}`" for n in counts)], rows))


@table
def release_and_pngs() -> str:
    results = read("against_release_2_cores")
    rates = {
        (row["workload"], row["loader"]): [turn["images_per_second"] for turn in row["turns"]]
        for row in results["results"]
    }
    (release,) = {loader for _, loader in rates} - {"DataLoader", "FastLoader"}
    rows = [
        [title, other, f"{median(rates[work, 'FastLoader']) / max(rates[work, other]):.2f}"]
        for title, work, other in (
            ("PNGs", "PNGs", "DataLoader"),
            ("Original JPEGs", "originals", release),
            ("A default pack", "pack", release),
        )
    ]
    return on_machine(results, markdown(["Data", "Against", "Times"], rows, 2))


@table
def big_items() -> str:
    results = read("big_items_h100")
    rates = ("steady_gb_per_s", "with_start_up_gb_per_s")
    rows = [
        [row["loader"], row["workers"], row["items"], *(f"{row[rate]:.1f}" for rate in rates)]
        for row in results["results"]
    ]
    headings = ["Loader", "Workers", "Items", "GB/s, steady", "GB/s, with start-up"]
    return on_machine(results, markdown(headings, rows))


@table
def gpu_loading() -> str:
    runs = [read(name) for name in GPU_RUNS]
    rows = [
        [
            title,
            run["cores"],
            *(f"{run[work][name]['images_per_second']:,}" for name in ("DALI", *DECODERS)),
            f"{run[work]['cuda']['times_dali']:.1f}",
        ]
        for work, title in (("pack", "A default pack"), ("originals", "Originals"))
        for run in runs
    ]
    headings = ["Data", "Cores", "DALI", *(f'`"{name}"`' for name in DECODERS)]
    gpu, versions = runs[0]["gpu"], runs[0]["versions"]
    return (
        markdown([*headings, '`"cuda"` over DALI'], rows)
        + f"\n\nMeasured on an {gpu}, with torch {versions['torch']} and DALI {versions['dali']}."
    )


@table
def gpu_training() -> str:
    models = {"alexnet": "AlexNet, on a default pack", "timm": "ResNet-18, with timm's recipe"}
    rows = []
    for model, title in models.items():
        for run in (run for run in map(read, GPU_TRAINING_RUNS) if model in run):
            rates = {name: row["images_per_second"] for name, row in run[model].items()}
            shares = [
                f"{rates[name] / rates['resident']:.0%}" if name in rates else ""
                for name in ("DALI", *DECODERS)
            ]
            rows.append([title, run["cores"], f"{rates['resident']:,}", *shares])
    headings = ["Model", "Cores", "Ceiling, img/s", "DALI", *(f'`"{name}"`' for name in DECODERS)]
    return markdown(headings, rows)


@table
def gpu_pixels_and_memory() -> str:
    run, rows = read(GPU_RUNS[0]), []
    for name in DECODERS:
        memory = run["memory"][name]
        first, *_, last = memory["after_each_epoch"]
        levels = [f"{run['pixels'][data][name]:.2f}" for data in ("pack", "originals")]
        rows.append([f'`"{name}"`', *levels, *(f"{n:,}" for n in (first, last, memory["batches"]))])
    headings = ["`decode=`", "Levels off, pack", "Levels off, originals", "MB, epoch 1"]
    return markdown([*headings, "MB, epoch 5", "MB of that in batches"], rows)


@table
def many_cores() -> str:
    results = read("many_cores_h100")
    gains, cores = results["scaling"]["gain_from_1_thread"], results["machine"]["cores"]
    rows = [
        [f"FastLoader on {cores} threads, against 1", f"{gains['fastload']:.1f} times"],
        ["libjpeg-turbo's decoding alone, likewise", f"{gains['floor']:.1f} times"],
    ]
    for model, title in ("resnet18", "ResNet-18"), ("resnet50", "ResNet-50"):
        share = results["training"][model]["cpu"]["share_of_resident"]
        rows.append([f"{title} behind the native engine", f"{share:.0%} of its ceiling"])
    for section, title in ("memory_stock", "DataLoader"), ("memory_fastload", "FastLoader"):
        gibibytes = results[section]["peak_mib"]["pss"] / 1024
        rows.append([f"Peak memory under {title}", f"{gibibytes:.1f} GiB"])
    packed = results["pack"]
    rows.append(
        [f"Packing {packed['images']:,} originals", f"{packed['images_per_second']:,} img/s"]
    )
    return on_machine(results, markdown(["Measure", "Result"], rows))


@table
def pack_scale() -> str:
    results = read("large_packs")
    rows = [
        [f"{row['files']:,}", f"{row['seconds']:.1f}", row["peak_megabytes"]]
        for row in results["packing"]
    ]
    opening = results["opening"]
    return on_machine(
        results,
        markdown(["Files packed", "Seconds", "Peak memory, MB"], rows, 0)
        + f"\n\nA pack of {opening['samples']:,} records opens in {opening['open_seconds']:.1f} s, "
        f"and holds {opening['open_bytes_a_sample']:.0f} bytes a sample.\n"
        "With `BlockShuffleSampler` the first batch comes "
        f"{opening['block_shuffle_first_batch_seconds']:.1f} s later, at "
        f"{opening['block_shuffle_bytes_a_sample']:.0f} bytes a sample in all.",
    )


@table
def fields() -> str:
    results = read("fields")
    packs = ("default_pack", "originals_pack")
    rows = [
        [title, *(f"{results[kind][pack]['ratio']:.1f}" for pack in packs)]
        for kind, title in (("boxes", "Boxes"), ("boxes_and_masks", "Boxes and masks"))
    ]
    return (
        markdown(["Times `CocoDetection`", "A default pack", "`--size none`"], rows)
        + f"\n\nWith captions, a pack loads at {results['captions']['with_captions']['ratio']:.0%} "
        f"of its rate without them. Measured on {results['cores']} cores."
    )


@table
def block_shuffle() -> str:
    results = read("block_shuffle")
    samplers = {"full_shuffle": "A full shuffle", "block_shuffle": "`BlockShuffleSampler`"}
    columns = ("seeks", "device_requests", "classes_a_batch")
    rows = [[title, *(f"{results[n][key]:,}" for key in columns)] for n, title in samplers.items()]
    headings = ["Order", "Seeks", "Requests to the device", "Classes in a batch of 256"]
    return on_machine(results, markdown(headings, rows))


@table
def jpeg_damage() -> str:
    columns = ("files", "libjpeg_complains", "refused", "kept_with_a_note")
    rows = [
        [name.capitalize(), *(row[key] for key in columns)]
        for name, row in read("jpeg_damage").items()
    ]
    return markdown(["File", "Files", "libjpeg complains", "Skipped", "Kept with a note"], rows)


@table
def agreement() -> str:
    results, rows = read("accuracy"), []
    names = {"originals": "Originals", "default": "A default pack"}
    for row in results["rows"]:
        source = names.get(row["source"], f"`--{row['source'].replace('-', ' ')}`")
        share = f"{row['agree'] / results['images']:.1%}"
        divergence = "identical" if row["identical"] else f"{row['mean_kl']:.2g}"
        rows.append([source, f"`{row['engine']}`", row["kb"], share, divergence])
    headings = ["Source", "Engine", "KB an image", "Same top-1", "Mean KL"]
    return on_machine(results, markdown(headings, rows, 2))


@table
def enlarged_crops() -> str:
    shares = read("accuracy")["enlarged_training_crops"]
    row = ["Training crops that are enlarged", *(f"{share:.0%}" for share in shares.values())]
    return markdown(["`--size`", *shares], [row])


@table
def same_accuracy() -> str:
    results = read("same_accuracy")
    titles = {
        "stock": "DataLoader",
        "fastload": "FastLoader, on the native engine",
        "fastload_no_flip": "The same without the flip",
        "fastload_no_crop": "The same without the crop",
        "fastload_minus_stock": "FastLoader less DataLoader, seed for seed",
    }
    rows = [
        [titles[name], f"{100 * row['mean']:.1f} ± {100 * row['stdev']:.1f}"]
        for name, row in results["accuracy"].items()
    ]
    return on_machine(results, markdown(["Loader", "Validation accuracy, %"], rows))


@table
def peers_over_whole_epochs() -> str:
    workloads = read("peers_whole_epochs")["workloads"]
    peers = {
        n: row["title"] for n, row in workloads["pack"]["contenders"].items() if n != "fastload"
    }
    rows = [
        [title, *(f"{over_best_turn(workloads[work], peer):.2f}" for peer in peers)]
        for work, title in (("originals", "Originals"), ("pack", "A default pack"))
    ]
    return markdown(["Data", *peers.values()], rows)


@table
def buckets() -> str:
    results = read("buckets")
    ours, peers = results["fastload"], results["peers"]
    names = {"litdata": "litData", "mosaic": "Mosaic's streaming", "webdataset": "WebDataset"}
    runs = {
        "fastload, from the local pack": ours["local"],
        "fastload, cold": ours["cold"],
        "fastload, warm": ours["warm"],
        **{f"{names[name]} {run['version']}, cold": run for name, run in peers.items()},
    }
    measures = ("images_a_client_cpu_second", "rate", "wall_rate")
    rows = [
        [title, *(f"{run[m]:,} ({run[m] / ours['local'][m]:.0%})" for m in measures)]
        for title, run in runs.items()
    ]
    headings = ["Epoch", "Images a client CPU second", "img/s without the server", "img/s in all"]
    return on_machine(results, markdown(headings, rows))


@table
def bucket_start_and_traffic() -> str:
    results = read("buckets")
    first = results["first_batch"]
    rows = [
        [
            f"The first batch of a pack of {first['records']:,} records",
            f"{min(first['seconds']):.1f} to {max(first['seconds']):.1f} s",
        ]
    ]
    for ranks, run in zip(
        ("1 rank", "4 ranks"), results["fifth_of_the_pack"].values(), strict=True
    ):
        rows.append(
            [
                f"An epoch of {ranks} through a cache a fifth of the pack",
                f"{run['fetched_over_pack']:.2f} of the pack fetched, "
                f"{run['held_over_cache_size']:.2f} of `cache_size` on disk, "
                f"{run['wall_rate']:,} img/s in all",
            ]
        )
    return markdown(["Measure", "Result"], rows, 2)


@table
def unedited_scripts() -> str:
    results = read("unedited_scripts_2_cores")
    scripts = {
        "plain_torch": "Plain PyTorch",
        "with_lightning": "Lightning",
        "with_trainer": "The transformers `Trainer`",
    }
    ways = {"stock": "`python`", "run": "`fastload run`", "exact": "`fastload run --exact`"}
    rows = [
        [
            scripts[script] * (way == "stock"),
            ways[way],
            "The same" if row["same_losses"] else "Others",
            row["images_per_second"],
            f"{row['times_as_fast']:.1f}",
            row["wall_seconds"],
        ]
        for script, by_way in results["scripts"].items()
        for way, row in by_way.items()
    ]
    headings = ["Script", "Run by", "Losses", "Images a second", "Times", "Whole run, s"]
    return on_machine(results, markdown(headings, rows, 3))


@table
def under_wine() -> str:
    run = read("main_job_wine")
    rates = {name: row["images_per_second"] for name, row in run["results"].items()}
    pairs = {
        "A pack": ("stock_resized", "fastload_pack"),
        "The original files": ("stock_folder", "fastload_folder"),
    }
    rows = []
    for data, (stock, ours) in pairs.items():
        best, typical = rates[stock]["max"], rates[ours]["median"]
        rows.append([data, f"{best:,.0f}", f"{typical:,.0f}", f"{typical / best:.1f}"])
    return on_machine(run, markdown(["Data", "DataLoader", "FastLoader", "Times"], rows))
