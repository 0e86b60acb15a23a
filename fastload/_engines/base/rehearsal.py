"""Runs `worker_init_fn` in throwaway workers, for an engine that has no workers to run it in."""

import multiprocessing
import warnings
from typing import Any

import torch
from torch.utils.data import get_worker_info

from fastload._engines.base.audit import audit
from fastload._engines.base.contract import Request
from fastload._engines.base.workers.ability import can_have_children, lack_of_workers
from fastload._engines.base.workers.cuda_errors import is_cuda_after_fork
from fastload._engines.base.workers.inheritance import Inheritance
from fastload._errors import Unsupported
from fastload._patches.snapshot import Snapshot
from fastload._patches.state import THOROUGH, State
from fastload._recipe.compiler import name_of
from fastload._sources import recognise
from fastload._torch_private import StockLoader


class Rehearsal:
    """A function that has passed is run again only when it or the dataset has been edited."""

    def __init__(self) -> None:
        self._passed: Inheritance | None = None

    def check(self, request: Request) -> None:
        """Raise Unsupported if the loader's `worker_init_fn` changes what would be loaded."""
        loader = request.loader
        if loader.worker_init_fn is None or loader.num_workers == 0:
            return
        if self._passed is not None and self._passed.holds(loader):
            return
        name, inheritance = (
            f"worker_init_fn {name_of(loader.worker_init_fn)}",
            Inheritance.of(loader),
        )
        outcomes = _outcomes(loader)
        if _CHANGED in outcomes:
            raise Unsupported(f"{name} changes the dataset, its transforms or the code they call")
        if _UNTRIED in outcomes:
            warnings.warn(
                f"{name} is not run, since no worker process can run it. If it does more than "
                "seed, do that work before iter(loader).",
                stacklevel=2,
            )
        self._passed = inheritance


_UNCHANGED, _CHANGED, _UNTRIED = "unchanged", "changed", "untried"


def _outcomes(loader: Any) -> list[str]:
    """One for each worker, since the function may treat them differently."""
    context = loader.multiprocessing_context
    if lack_of_workers(loader) is not None:
        if not (can_have_children() and "fork" in multiprocessing.get_all_start_methods()):
            return [_UNTRIED]
        context = "fork"
    trial = _Trial(loader.worker_init_fn)
    empty_batches = StockLoader(
        loader.dataset,
        batch_sampler=[[]] * loader.num_workers,
        num_workers=loader.num_workers,
        collate_fn=trial.report,
        worker_init_fn=trial.run,
        multiprocessing_context=context,
        generator=torch.Generator(torch.get_default_device()),
    )
    return list(empty_batches)


class _Trial:
    def __init__(self, function: Any) -> None:
        self._function, self._outcome = function, _UNCHANGED

    def run(self, worker: int) -> None:
        info = get_worker_info()
        assert info is not None
        snapshot = _all_that_shapes_samples(info.dataset)
        try:
            self._function(worker)
        except RuntimeError as error:
            if not is_cuda_after_fork(error):
                raise
            self._outcome = _UNTRIED
        if snapshot.is_stale():
            self._outcome = _CHANGED

    def report(self, _: list[Any]) -> str:
        return self._outcome


def _all_that_shapes_samples(dataset: Any) -> Snapshot:
    root, snapshot = recognise(dataset), Snapshot()
    snapshot.include(audit(root))
    target_transforms = (source.dataset.target_transform for source in root.sources())
    State(snapshot, THOROUGH, follows_users=True).note(*target_transforms)
    State(snapshot, THOROUGH, follows_users=True).note_parts(list(root.parts()))
    return snapshot
