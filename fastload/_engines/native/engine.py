"""The native engine: decides whether the core runs on threads here, or inside worker processes."""

import weakref
from collections.abc import Callable
from functools import partial

from fastload._device.transfer import placed
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.edits import open_epoch, up_to_date
from fastload._engines.base.rehearsal import Rehearsal
from fastload._engines.base.samples import check_compiles
from fastload._engines.base.user_code import Insulated, asks_for_its_worker
from fastload._engines.base.workers.ability import lack_of_workers, start_method
from fastload._engines.base.workers.launcher import Launcher
from fastload._engines.native.as_written import SamplesOf
from fastload._engines.native.in_workers import WorkerBatches
from fastload._engines.native.threads import open_stretch
from fastload._errors import Altered, Unsupported
from fastload._memory.buffers import BufferRing
from fastload._recipe.compiler import name_of
from fastload._storage.formats import formats_off
from fastload._torch_private import requirements

# Beyond this, Pillow's threads queue for the GIL and processes do better.
MAX_FOREIGN_SHARE = 0.2
# Beyond this, forking keeps edits from an epoch more cheaply than a copy of the images does.
_MOST_BYTES_TO_COPY = 256 << 20


class NativeEngine:
    def __init__(self, as_written: Callable[[Request], SamplesOf]) -> None:
        self._as_written, self._ring = as_written, BufferRing()
        self._launcher, self._rehearsal = Launcher(), Rehearsal()
        self._latest: Callable[[], WorkerBatches | None] = lambda: None
        # The functions that workers turned out unable to run, and why.
        self._refused: tuple[tuple[object, object], str] | None = None

    def check(self, request: Request) -> str | None:
        remarks = []
        try:
            check_compiles(request)
        except Altered as why:
            if not request.is_named:
                raise
            remarks.append(f"{why}, so the samples are loaded as written")
        else:
            remarks += _check_formats(request)
        if functions := _functions_for_workers(request):
            lack = self._lack_of_workers(request)
            remarks += [
                _where_it_runs(name, getattr(request.loader, name), lack) for name in functions
            ]
        return "; ".join(remarks) or None

    def open(self, request: Request, order: Order | None) -> Batches:
        assert order is not None
        request, has_workers = up_to_date(request), request.loader.num_workers > 0
        if has_workers and _needs_workers(request) and self._lack_of_workers(request) is None:
            batches = self._in_workers(request, order)
        else:
            batches = self._on_threads(request, order)
        # A batch that is finished before it is asked for could miss an edit.
        return placed(batches, request.placement, may_look_ahead=has_workers)

    def _on_threads(self, request: Request, order: Order) -> Batches:
        try:
            self._rehearsal.check(request)
        except Unsupported as why:
            raise ValueError(
                f"{why}, which needs worker processes, but {self._lack_of_workers(request)}. Make "
                "that change before iter(loader), or let workers run the loader's functions"
            ) from None
        stretch = partial(open_stretch, self._ring, self._as_written(request))
        return open_epoch(request, order, stretch)

    def _in_workers(self, request: Request, order: Order) -> Batches:
        def retreat(request: Request, order: Order, why: str) -> Batches:
            self._refused = _functions(request), why
            return self._on_threads(request.recompiled(), order)

        latest = self._latest()
        if latest is not None and not latest.has_ended:  # Two iterators are independent.
            latest.disown(request.loader)
        batches = WorkerBatches(request, order, self._launcher, self._as_written(request), retreat)
        self._latest = weakref.ref(batches)
        return batches

    def _lack_of_workers(self, request: Request) -> str | None:
        if self._refused is not None and self._refused[0] == _functions(request):
            return self._refused[1]
        if not requirements.are_met(requirements.WORKERS, "the native engine starts no workers"):
            return "this torch lacks a private name that workers need"
        return lack_of_workers(request.loader)


def _check_formats(request: Request) -> list[str]:
    """Raise Unsupported if the core would leave too much to Pillow. Else say what is off."""
    share = request.pipeline.foreign_share
    off = [f"{name} is off, since {why}" for name, why in formats_off().items()] if share else []
    if share > MAX_FOREIGN_SHARE and not request.is_named:
        raise Unsupported("; ".join([foreign_formats(share), *off]))
    return off


def foreign_formats(share: float) -> str:
    return f"{share:.0%} of the images are of kinds that the core does not decode"


def _functions(request: Request) -> tuple[object, object]:
    return request.custom_collate, request.loader.worker_init_fn


def _functions_for_workers(request: Request) -> list[str]:
    named = zip(("collate_fn", "worker_init_fn"), _functions(request), strict=True)
    return [name for name, function in named if function is not None and request.loader.num_workers]


def _needs_workers(request: Request) -> bool:
    try:
        check_compiles(request)
    except Unsupported:
        return True
    sources = request.pipeline.compiled
    transforms = [source.dataset.target_transform for source in sources]
    if _functions_for_workers(request) or any(map(asks_for_its_worker, transforms)):
        return True
    # Only a fork can cheaply keep edits to this much data from the epoch.
    return start_method(request.loader) == "fork" and (
        sum(source.bytes_to_freeze() for source in sources) > _MOST_BYTES_TO_COPY
        or not all(map(Insulated.can_cover, transforms))
    )


def _where_it_runs(name: str, function: object, lack: str | None) -> str:
    if lack is None:
        return f"{name} {name_of(function)} runs in worker processes"
    where = "stays on the training thread"
    if name == "worker_init_fn":
        where = "may only seed, and loading stays on the training thread"
    return f"{name} {name_of(function)} {where}, since {lack}"
