"""What every engine does about a bad sample.

One that the core refuses gets a second try through Pillow. One that still fails raises an error
that names its file or, with `on_error="skip"`, gives its place to the next good sample. A fault
of object storage is no fault of a sample, and is always raised.
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Request
from fastload._engines.base.user_code import Insulated, seeded
from fastload._errors import naming
from fastload._sources import Source
from fastload._stats.meter import Meter
from fastload._storage.errors import storage_fault_in
from fastload._storage.records import Records

Result = TypeVar("Result")


def with_sample(
    source: Source, index: int, work: Callable[[Records | NDArray[np.uint8]], Result]
) -> Result:
    """Call `work` on a sample's record, or on Pillow's pixels if the core refuses that.

    Any error names the sample's file.
    """
    try:
        return work(source.locate(np.array([index], np.int64)))
    except _core.Refusal:
        pass
    try:
        return work(np.atleast_3d(np.asarray(source.load_image(index))))
    except _core.Refusal as refusal:
        raise ValueError(f"{source.describe(index)!r}: {refusal}") from None
    except Exception as error:
        if storage_fault_in(error):
            raise
        raise naming(source.describe(index), error)  # noqa: B904 (`naming` sets the cause)


def fetch_again(batch: Batch, refused: list[int]) -> None:
    """Mend what the cache had spoilt, with many requests at once."""
    for source, indices, places in batch.shares:
        if source.is_remote and len(own := indices[np.isin(places, refused)]):
            source.locate(own)


def redo(batch: Batch, refused: list[int], request: Request) -> None:
    """Make the images that the core refused, or note what is wrong with their samples."""
    redo_one = partial(_redo, batch, request.meter)
    if len(refused) > 1 and (threads := request.threads) > 1:
        # Executors take no work once the main thread has ended; nothing else is raised here.
        with contextlib.suppress(RuntimeError), ThreadPoolExecutor(threads, "fastload") as helpers:
            list(helpers.map(redo_one, refused))
            return
    for place in refused:
        redo_one(place)


def _redo(batch: Batch, meter: Meter, place: int) -> None:
    source, index = batch.sample_at(place)
    if source.is_remote and any(map(storage_fault_in, list(batch.failures.values()))):
        return  # The batch is lost, and each further try would take as long.
    began = time.perf_counter()
    run, position = batch.programs[source].run, batch.task.first_position + place
    if source.loads_tensors:
        # Decoders refuse different files. Keeping the core's draws for them hides that.
        try:
            batch.redone[place] = run(source.load_colours(index), batch.key, position)
        except Exception:
            batch.left_to_dataset.add(place)
        return
    try:
        if (given := source.stand_in(index)) != index:
            share, row = batch.find(place)
            (batch.labels[share][row],) = source.labels(np.array([given]))
            batch.replaced.add(place)
        batch.redone[place] = with_sample(source, given, lambda it: run(it, batch.key, position))
    except Exception as error:
        batch.failures[place] = error
    meter.add(decode=time.perf_counter() - began)


def targets_of(batch: Batch) -> list[Any]:
    """Each place's label or fields, through `target_transform`. An error fails its place."""
    is_plain = all(share.source.dataset.target_transform is None for share in batch.shares)
    if is_plain and len(batch.shares) == 1:
        with contextlib.suppress(OSError):  # A field is damaged: find whose, below.
            return batch.shares[0].source.transform_labels(batch.labels[0])
    targets: list[Any] = [None] * len(batch)
    with contextlib.ExitStack() as context:
        for function in (share.source.dataset.target_transform for share in batch.shares):
            if isinstance(function, Insulated):
                context.enter_context(function.calls())
        if not is_plain:
            context.enter_context(seeded(~batch.key, batch.task.first_position))
        for (source, indices, places), labels in zip(batch.shares, batch.labels, strict=True):
            for index, place, label in zip(indices.tolist(), places.tolist(), labels, strict=True):
                try:
                    (targets[place],) = source.transform_labels([label])
                except Exception as error:
                    batch.failures.setdefault(place, naming(source.describe(index), error))
    return targets


def stand_ins(batch: Batch, request: Request) -> dict[int, int]:
    """For each bad place, the place whose image and target it should hold instead.

    Raises the batch's first error, unless errors are skipped and the batch has a good sample.
    """
    for error in batch.failures.values():
        if storage_fault_in(error):
            raise error
    if batch.failures and not request.skips_errors:
        raise batch.failures[min(batch.failures)]
    return next_good_places(len(batch), batch.failures)


def next_good_places(count: int, failures: Mapping[int, Exception]) -> dict[int, int]:
    """For each failure, the next good place, cyclically. Raises the first if there is none."""
    if not failures:
        return {}
    if len(failures) == count:
        raise failures[0]
    good, chosen = next(place for place in range(count) if place not in failures), {}
    for place in reversed(range(count)):
        if place in failures:
            chosen[place] = good
        else:
            good = place
    return chosen


def causes_of(failures: Mapping[int, Exception]) -> list[str]:
    return [f"{type(error).__name__}: {error}" for _, error in sorted(failures.items())]


def note_skipped(causes: list[str], request: Request) -> None:
    """Report them, or in a worker leave that to the training process."""
    if request.skipped is None:
        report_skipped(causes, request.meter)
    else:
        request.skipped.extend(causes)


def report_skipped(causes: list[str], meter: Meter) -> None:
    meter.add(skipped=len(causes))
    for cause in causes:
        warnings.warn(
            f"Skipped a bad sample, and repeated another of its batch: {cause}", stacklevel=2
        )
