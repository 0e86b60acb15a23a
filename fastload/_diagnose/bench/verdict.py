"""Turns a run's results into a verdict: what limits the user now, and what to change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastload._diagnose.bench.bottleneck import Bottleneck, Bound, Measurements, find_bottleneck
from fastload._diagnose.bench.comparison import Comparison
from fastload._diagnose.bench.race import Contender, Result, Settings
from fastload._diagnose.bench.sweep import first_of_the_fastest
from fastload._diagnose.bench.training import CEILING
from fastload._engines.gpu.checks import DECODERS
from fastload._platform.cores import usable_cores

_NEXT_STEPS: dict[Bound, str] = {
    "disk": "keep a pack on a local SSD or in memory, or read it in runs with "
    "sampler=fastload.BlockShuffleSampler(dataset). More workers hide a slow reply.",
    "decode": "use more cores or smaller images, or move the heaviest transform to the GPU.",
    "transfer": "move fewer bytes: dtype=torch.bfloat16, or uint8 batches that are normalised on "
    "the GPU. `fastload doctor` measures the link.",
    "model": "speed up the model. No loader can help.",
}


@dataclass(frozen=True)
class Verdict:
    """`now` limits DataLoader. `after` limits the loader `best`, which is `gain` times as fast.

    `change` holds the lines that lead from one to the other: none, if DataLoader is as good.
    """

    now: Bottleneck
    best: str
    gain: float
    change: list[str]
    after: Bottleneck
    next_step: str


def candidates(comparison: Comparison) -> list[str]:
    """The contenders that a user might choose: the others only explain the gain."""
    return [
        name for name in comparison.contenders if not name.startswith(("workers", "stock_resized"))
    ]


def make_verdict(
    comparison: Comparison,
    as_run: Mapping[str, Contender],
    loading: Mapping[str, Result],
    training: Mapping[str, Result] | None,
    copying: float | None,
    settings: Settings,
) -> Verdict:
    """Training speeds decide, if there are any. `as_run` has the keywords behind those speeds."""
    deciding = training or loading
    best = first_of_the_fastest({name: deciding[name].speed for name in candidates(comparison)})

    def bottleneck_of(name: str) -> Bottleneck:
        result = loading[name]
        # DataLoader keeps no statistics, but the workers engine runs the same Python code.
        stand_in = loading.get(f"workers_{comparison.kind}", loading[comparison.swapped])
        timed = stand_in if name == comparison.stock else result
        shares = timed.stage_shares or {}
        evidence = Measurements(
            loading=result.speed,
            busy_cores=result.speed * result.cpu_ms_per_image.median / 1000,
            cores=usable_cores(),
            read_share=shares["read"],
            handover_share=shares["copy"] if timed.engine == "workers" else 0.0,
            decodes_on_gpu=result.engine in DECODERS,
            copying=None if result.engine in DECODERS else copying,
            training=training[name].speed if training else None,
            ceiling=training[CEILING].speed if training else None,
        )
        return find_bottleneck(evidence)

    after = bottleneck_of(best)
    next_step = f"To go faster, {_NEXT_STEPS[after.bound]}"
    if after.bound == "decode" and loading[best].engine == "workers":
        next_step += f" The native engine is kept out because {loading[best].reason}."
    return Verdict(
        now=bottleneck_of(comparison.stock),
        best=best,
        gain=deciding[best].times(deciding[comparison.stock]).median,
        change=[]
        if best == comparison.stock
        else _change(comparison, best, as_run[best], settings),
        after=after,
        next_step=next_step,
    )


def _change(comparison: Comparison, name: str, best: Contender, settings: Settings) -> list[str]:
    keywords: dict[str, Any] = {"shuffle": True, "num_workers": best.workers or settings.workers}
    if settings.device != "cpu" and "device" not in best.keywords:
        keywords["pin_memory"] = True
    written = (
        f"{key}={key if callable(value) else repr(value)}"
        for key, value in {**keywords, **best.keywords}.items()
    )
    arguments = ", ".join(written).replace("'", '"')
    loader = f"loader = fastload.FastLoader(dataset, {settings.batch_size}, {arguments})"
    if name.endswith(comparison.kind):
        return [loader]
    root = "/".join(filter(None, ["out.lmdb", comparison.facts.split]))
    return [
        f"dataset = fastload.PackedDataset({root!r}, transform)".replace("'", '"')
        + "  # fastload pack PATH out.lmdb",
        loader,
    ]
