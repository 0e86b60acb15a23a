"""The iterator that the user holds. It counts and times the batches that really reach them."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from fastload._device.graph_capture import relaxed
from fastload._engines.base.contract import Batches
from fastload._epoch.index_stream import IndexStream
from fastload._epoch.progress import Progress
from fastload._errors import EpochFailed, StillDue
from fastload._loader import exit_gate
from fastload._platform import interrupts
from fastload._stats.loop_timer import LoopTimer, samples_in


class OpenEpoch(NamedTuple):
    """An IterableDataset has no `indices`."""

    batches: Batches
    indices: IndexStream | None
    device: torch.device | None
    batch_size: int | None


class LoaderIterator(Iterator[Any]):
    """Other attributes are those of the engine's iterator. Nothing refers back to this one."""

    __slots__ = ("__weakref__", "_due", "_epoch", "_failure", "_lap", "_progress", "_reopen")

    def __init__(
        self, open_epoch: Callable[[], OpenEpoch], progress: Progress, timer: LoopTimer
    ) -> None:
        began = time.perf_counter()
        self._progress = progress
        # What the engine gave, until the user has it: a batch or an error, and whether it counts.
        self._due: list[tuple[Any, BaseException | None, bool]] = []
        # Why the epoch cannot go on, if it cannot.
        self._failure = ""
        exit_gate.pass_through(entering=True)
        try:
            with relaxed():
                self._epoch = open_epoch()
                self._lap = timer.begin_lap(began, self._epoch.device)
        except (StillDue, EpochFailed) as wrapper:
            raise wrapper.args[0] from wrapper.args[0].__cause__
        finally:
            exit_gate.pass_through(entering=False)
        self._reopen = open_epoch if progress.is_resuming else None

    def __len__(self) -> int:
        return len(self._epoch.batches)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled")

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:
            raise AttributeError(name)
        return getattr(self._epoch.batches, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._epoch.batches, name, value)

    def __next__(self) -> Any:
        if not self._due:
            if self._failure:
                raise RuntimeError(
                    f"This epoch cannot go on without losing batches: {self._failure}. Call "
                    "iter(loader) for a new one, or resume from loader.state_dict()."
                )
            with interrupts.Postponement(), relaxed():
                self._fetch()
        batch, error, counts = self._due[0]
        # Python raises Ctrl-C only at a call or in a loop. This call is the last, and an interrupt
        # that comes before it leaves the batch due.
        if counts and self._epoch.indices is not None:
            self._progress.deliver(self._epoch.indices)
        del self._due[0]
        if error is None:
            return batch
        try:
            raise error
        finally:
            del error  # Or the traceback and this frame would keep each other alive.

    def _fetch(self) -> None:
        exit_gate.pass_through(entering=True)
        self._lap.ask()
        samples = None
        try:
            if self._reopen is not None:
                self._settle_resume(self._reopen)
            samples = self._take()
        except (StillDue, EpochFailed) as wrapper:
            self._due.append((None, wrapper.args[0], False))
            if isinstance(wrapper, EpochFailed):
                self._failure = str(wrapper.args[0]).rstrip(". ")
                self._epoch.batches.close()
            wrapper.args = ()  # Its traceback leads back to it.
        finally:
            self._lap.answer(samples)
            exit_gate.pass_through(entering=False)

    def _take(self) -> int | None:
        """Fill `_due`. Returns the number of samples, if it is a batch."""
        batches, indices, _, batch_size = self._epoch
        try:
            batch = next(batches)
        except StopIteration:
            self._lap.finish()
            end = None if indices is None else indices.take_error()
            self._due.append((None, end or StopIteration(), False))
        except (StillDue, EpochFailed):
            raise
        except Exception as error:
            counts = indices is not None and indices.take_size() is not None
            self._due.append((None, error, counts))
        except BaseException as error:
            if not interrupts.is_retryable(error):
                self._failure = f"{type(error).__name__} ended a step that cannot be repeated"
            raise
        else:
            self._due.append((batch, None, True))
            return samples_in(batch, batch_size) if indices is None else indices.take_size()
        return None

    def _settle_resume(self, reopen: Callable[[], OpenEpoch]) -> None:
        # When it resumes, Lightning calls iter() first and set_epoch() afterwards.
        if self._progress.epoch_was_set_late(self._epoch.indices):
            self._epoch = reopen()
        self._reopen = None
        self._progress.end_resume()
