"""Turns a run's results into a verdict: what limits the user now, and what to change."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastload._diagnose.bench.bottleneck import Bottleneck, Bound, Measurements, find_bottleneck
from fastload._diagnose.bench.code import code_for
from fastload._diagnose.bench.comparison import Comparison
from fastload._diagnose.bench.race import Contender, Result, Settings
from fastload._diagnose.bench.sweep import first_of_the_fastest
from fastload._diagnose.bench.training import CEILING
from fastload._diagnose.measure.doubts import usual_range
from fastload._engines.gpu.checks import DECODERS
from fastload._loader.loader import FastLoader
from fastload._platform.cores import usable_cores

_NEXT_STEPS: dict[Bound, str] = {
    "disk": "keep a pack on a local SSD or in memory, or read it in runs with "
    "sampler=fastload.BlockShuffleSampler(dataset). More workers hide a slow reply.",
    "decode": "use more cores or smaller images, or move the heaviest transform to the GPU.",
    "transfer": "move fewer bytes: dtype=torch.bfloat16, or uint8 batches that are normalised on "
    "the GPU. `fastload doctor` measures the link.",
    "model": "speed up the model. No loader can help.",
}
# From the CPU's best turn to a GPU decoder's worst. A single turn hides its noise, so needs more.
_CLEAR_LEAD, _CLEAR_LEAD_IN_ONE_TURN = 1.1, 1.5
_SHORT_EPOCH = 10  # Seconds. Starting workers takes from a tenth of a second to several.


@dataclass(frozen=True)
class Verdict:
    """`now` limits the loader `current`. `after` limits `best`, which is `gain` times as fast.

    `code` builds the best loader. `change` is the same without imports and comments, or is empty if
    the current loader is as good. Unless it is `supported`, none of this is to be relied on.
    """

    now: Bottleneck
    best: str
    gain: float
    change: list[str]
    after: Bottleneck
    next_step: str
    current: str
    code: list[str]
    supported: bool = True
    caveat: str | None = None


def candidates(comparison: Comparison) -> list[str]:
    """The contenders that a user might choose: the others only explain the gain."""
    # DataLoader would lose the keywords and the methods of a user's FastLoader.
    is_fast = comparison.contenders[comparison.current].loader_type is FastLoader
    unfit = ("workers", "stock" if is_fast else "stock_resized")
    return [name for name in comparison.contenders if not name.startswith(unfit)]


def choose(results: Mapping[str, Result]) -> tuple[str, list[str]]:
    """The smallest change that is as good as any, and a remark if a faster one was passed over.

    A GPU decoder takes memory and time from the model, so it must clearly lead each smaller change.
    """
    speeds, on_cpu = {}, []
    for name, result in results.items():
        if name.partition("_")[0] not in DECODERS:
            on_cpu.append(result)
        elif not all(_clearly_leads(result, other) for other in on_cpu):
            continue
        speeds[name] = result.speed
    best = first_of_the_fastest(speeds)
    fastest = max(results, key=lambda name: results[name].speed)
    if fastest in speeds:
        return best, []
    return best, [f'"{results[fastest].label}" was ahead, but not clearly enough to advise it.']


def _clearly_leads(result: Result, other: Result) -> bool:
    lead = _CLEAR_LEAD if len(result.turns) > 1 else _CLEAR_LEAD_IN_ONE_TURN
    return usual_range(result.speeds)[0] >= lead * usual_range(other.speeds)[1]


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
    best, remarks = choose({name: deciding[name] for name in candidates(comparison)})
    if best != comparison.current and _restarts_often(comparison, as_run[best], deciding[best]):
        remarks.append(
            "An epoch is so short that starting its workers may undo the gain. They were timed "
            "with persistent_workers=True, so add that if your dataset stays the same."
        )

    def bottleneck_of(name: str) -> Bottleneck:
        result = loading[name]
        # DataLoader keeps no statistics, but the workers engine runs the same Python code.
        timed = loading[f"workers_{comparison.kind}"] if result.engine is None else result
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
    if after.bound == "decode" and loading[best].engine in ("workers", "inline"):
        next_step += f" The native engine is kept out because {loading[best].reason}."
        next_step += f" Remedy: {remedy}." if (remedy := loading[best].remedy) else ""
    preamble, lines = code_for(comparison, best, as_run[best], settings)
    return Verdict(
        now=bottleneck_of(comparison.current),
        best=best,
        gain=deciding[best].times(deciding[comparison.current]).median,
        change=[] if best == comparison.current else lines,
        after=after,
        next_step=next_step,
        current=comparison.current,
        code=preamble + lines,
        caveat=" ".join(remarks) or None,
    )


def _restarts_often(comparison: Comparison, contender: Contender, result: Result) -> bool:
    """Whether the advised loader starts processes for each epoch, and its epochs are short."""
    total, own = comparison.facts.total, contender.follows
    if total is None or not result.workers or (own is not None and own.persistent_workers):
        return False
    runs_functions = {"collate_fn", "worker_init_fn"} & set(contender.keywords)
    has_processes = result.engine in (None, "workers") or bool(runs_functions)
    return has_processes and total / result.speed < _SHORT_EPOCH
