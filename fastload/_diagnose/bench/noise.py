"""Decides whether the turns of a race agree well enough to support its verdict."""

from collections.abc import Mapping

from fastload._diagnose.bench.race import Result
from fastload._diagnose.bench.training import CEILING
from fastload._diagnose.bench.verdict import Verdict
from fastload._diagnose.measure.doubts import Doubt, is_noisy, usual_range
from fastload._engines.gpu.checks import DECODERS

_SUMMARY = "The repeats are noisy"
_FIX = "Run this again with more or longer turns, as with --turns 7 --seconds 3."
_CLEAR_GAIN = 1.25
_SURE_GAIN = 2.0  # From the current loader's best turn to the other's worst.


def judge_noise(results: Mapping[str, Result], verdict: Verdict) -> tuple[list[Doubt], str | None]:
    """What takes the verdict's place, or else what to add to it. `results` decided the verdict."""
    rival = verdict.best
    if not verdict.change:  # That rests on no FastLoader's being faster, even at its best.
        fast = (name for name in results if name.startswith(("fastload", *DECODERS)))
        rival = max(fast, key=lambda name: usual_range(results[name].speeds)[1])
    speeds = {
        name: results[name].speeds for name in (CEILING, verdict.current, rival) if name in results
    }
    old, new = speeds[verdict.current], speeds[rival]
    if len(old) == 1:
        return [], "Each loader was timed once, so noise would not show. See --turns."
    for name, turns in speeds.items():
        if is_noisy(turns):
            seen = f'"{results[name].label}" gave from {min(turns):,.0f} to {max(turns):,.0f} img/s'
            if name != CEILING and (least := min(new) / max(old)) >= _SURE_GAIN:
                return [], f"{_SUMMARY}: {seen}. At worst the gain is {least:.1f} times."
            return [Doubt("noisy", _SUMMARY, seen, _FIX)], None
    least, most = usual_range([a / b for a, b in zip(new, old, strict=True)])
    if least <= 1 if verdict.change else most >= _CLEAR_GAIN:
        seen = (
            f'"{results[rival].label}" ran at {least:.2f} to {most:.2f} times the speed of '
            f'"{results[verdict.current].label}"'
        )
        return [Doubt("noisy", _SUMMARY, seen, _FIX)], None
    return [], None
