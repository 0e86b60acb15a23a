"""`on_error="skip"`: which sample stands in for a bad one. Every engine shares it."""

import warnings
from collections.abc import Container, Mapping

from fastload._stats.meter import Meter


def stand_ins(count: int, failures: Mapping[int, Exception], meter: Meter) -> list[int]:
    """For each place in a batch, the place whose image and label it should hold.

    That is itself, or for a failure the next good one, cyclically. Each error must name its file.
    Warns and counts; raises the first error if the batch has no good sample.
    """
    if len(failures) == count:
        raise failures[0]
    causes = [f"{type(error).__name__}: {error}" for _, error in sorted(failures.items())]
    report_skipped(causes, meter)
    return next_good_places(count, failures)


def next_good_places(count: int, bad: Container[int]) -> list[int]:
    """Each place itself, or for a bad one the next good one, cyclically. One must be good."""
    order = list(range(count))
    good = next(place for place in order if place not in bad)
    for place in reversed(range(count)):
        if place not in bad:
            good = place
        order[place] = good
    return order


def report_skipped(causes: list[str], meter: Meter) -> None:
    meter.add(skipped=len(causes))
    for cause in causes:
        warnings.warn(
            f"Skipped a bad sample, and repeated another of its batch: {cause}", stacklevel=2
        )
