"""What an engine gives its workers to do."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

from torch.utils.data import default_collate

from fastload._engines.base.workers.cuda_errors import is_cuda_after_fork
from fastload._engines.base.workers.messages import Parcel
from fastload._stats.stage_timer import StageTimer


class Outlet(Protocol):
    """A worker's way out for its batches."""

    # A `SlotWriter`, whose module needs private names of torch's that may be missing.
    writer: Any
    # How long the latest batch waited for its slot.
    seconds_waited: float


class Fetcher(Protocol):
    def fetch(self, task: Any) -> Parcel: ...


# Given torch's own fetcher. It is called in each worker at the start of each epoch, after
# `worker_init_fn`. A spawned worker gets it as a pickle.
Job = Callable[[Any, Outlet], Fetcher]


class Samples(Protocol):
    """Loads batches with the dataset's own code; see python/fetch.py."""

    collate: Callable[[Any], Any]
    # Gives memory for the tensors that the core makes for the dataset.
    allocate: Callable[[int], Any] | None
    timer: StageTimer
    skipped: list[str]

    def load(self, indices: Any) -> Any: ...
    def totals(self) -> dict[str, float] | None: ...


class SampleFetcher:
    """Sends off the batches of a `Samples`."""

    def __init__(
        self, samples_of: Callable[[Any], Samples], fuses_mixing: bool, fetcher: Any, outlet: Outlet
    ) -> None:
        self._samples = samples = samples_of(fetcher)
        self._writer, self._outlet = outlet.writer, outlet
        self._collate, samples.collate = samples.collate, self._collate_into_slot
        samples.allocate = outlet.writer.sample_memory.allocate
        # A spawned worker whose code has not imported the mixers is spared torchvision.
        if fuses_mixing and "torchvision.transforms.v2" in sys.modules:
            from fastload._engines.base.mixing import fuse_mixing

            fuse_mixing(outlet.writer.sample_memory.allocate)

    def fetch(self, task: Any) -> Parcel:
        samples, self._outlet.seconds_waited = self._samples, 0.0
        try:
            parcel: Parcel = self._writer.finish(samples.load(task))
            samples.timer.leave_out(self._outlet.seconds_waited)
            return Parcel(*parcel[:4], samples.totals(), samples.skipped)
        except RuntimeError as error:
            if not is_cuda_after_fork(error):
                raise
            raise RuntimeError(
                "a forked worker cannot use CUDA, not even to pin memory. Return ordinary CPU "
                "tensors from the dataset and pass pin_memory=True to the loader, or pass "
                f"multiprocessing_context='spawn'. The error was: {error}"
            ) from error
        finally:
            self._writer.begin()

    def _collate_into_slot(self, samples: Any) -> Any:
        # Any other function might keep what it stacks, and the slot will be written again.
        self._writer.stacks_in_slot = self._collate is default_collate
        return self._collate(samples)
