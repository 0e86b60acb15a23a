"""Times loaders in turns with DALI, and compares each with DALI's best run.

DALI's speed varies widely from one timing to the next, even at one setting. A ratio to a slow
timing would flatter us, so DALI is credited with its fastest, whether that came while its settings
were tried or in a turn. The other loaders are credited only with the median of their turns.
"""

from collections.abc import Callable, Iterable
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common.imagenet import Batches


class Timing(NamedTuple):
    images_per_second: float
    cores: float


class DaliSetting(NamedTuple):
    threads: int
    hw_decoder_load: float


def race_dali(
    open_dali: Callable[[DaliSetting], Batches],
    settings: Iterable[DaliSetting],
    open_others: Callable[[], dict[str, Batches]],
    measure: Callable[[Batches], Timing],
    turns: int,
) -> dict[str, Any]:
    """Try DALI at each setting, then time its fastest one in turns with the other loaders."""
    trials = {setting: measure(open_dali(setting)) for setting in settings}
    fastest = max(trials, key=lambda setting: trials[setting].images_per_second)
    timings = _in_turns({"DALI": open_dali(fastest), **open_others()}, measure, turns)
    results = {name: _summary(each) for name, each in timings.items()}

    dali_timings = [trials[fastest], *timings["DALI"]]
    best = max(dali_timings, key=lambda timing: timing.images_per_second)
    results["DALI"] |= {
        "images_per_second": round(best.images_per_second),
        "cores": round(best.cores, 1),
        "threads_and_load": fastest,
        "trials": [
            setting._asdict() | {"images_per_second": round(timing.images_per_second)}
            for setting, timing in trials.items()
        ],
    }
    for figures in results.values():
        figures["times_dali"] = round(figures["images_per_second"] / best.images_per_second, 2)
    return results


def race(
    loaders: dict[str, Batches], measure: Callable[[Batches], Timing], turns: int
) -> dict[str, Any]:
    """For work that DALI's pipeline lacks."""
    return {name: _summary(each) for name, each in _in_turns(loaders, measure, turns).items()}


def _in_turns(
    loaders: dict[str, Batches], measure: Callable[[Batches], Timing], turns: int
) -> dict[str, list[Timing]]:
    rounds = [{name: measure(each) for name, each in loaders.items()} for _ in range(turns)]
    return {name: [timings[name] for timings in rounds] for name in loaders}


def _summary(timings: list[Timing]) -> dict[str, Any]:
    rates = [timing.images_per_second for timing in timings]
    return {
        "images_per_second": round(median(rates)),
        "range": [round(min(rates)), round(max(rates))],
        "cores": round(median(timing.cores for timing in timings), 1),
    }
