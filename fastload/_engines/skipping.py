"""`on_error="skip"`: which sample stands in for a bad one. Every decoding engine shares it."""

import warnings
from collections.abc import Mapping

from fastload._engines.meter import Meter


def stand_ins(count: int, failures: Mapping[int, Exception], meter: Meter) -> list[int]:
    """For each place in a batch, the place whose image and label it should hold.

    That is itself, or for a failure the next good one, cyclically. Each error must name its file.
    Warns and counts; raises the first error if the batch has no good sample.
    """
    if len(failures) == count:
        raise failures[0]
    order = list(range(count))
    good = next(place for place in order if place not in failures)
    for place in reversed(range(count)):
        if place not in failures:
            good = place
        order[place] = good
    meter.add(skipped=len(failures))
    for _, error in sorted(failures.items()):
        warnings.warn(
            f"Skipped a bad sample, and repeated another of its batch: {type(error).__name__}: "
            f"{error}",
            stacklevel=2,
        )
    return order
