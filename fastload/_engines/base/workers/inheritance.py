"""Notes all that worker processes inherit, to tell later whether they have gone out of date."""

from typing import Any, NamedTuple

from fastload._engines.base.audit import library_entries
from fastload._patches import settings
from fastload._patches.library_code import inspect_code
from fastload._patches.snapshot import Snapshot
from fastload._patches.state import THOROUGH, State


class Inheritance(NamedTuple):
    # What the workers were asked to do, besides what `snapshot` covers.
    terms: tuple[Any, ...]
    snapshot: Snapshot
    # Whether the snapshot would show any edit at all.
    is_complete: bool

    @classmethod
    def of(cls, loader: Any, *terms: Any) -> "Inheritance":
        snapshot = Snapshot()
        state = State(snapshot, THOROUGH, follows_users=True)
        state.note(loader.dataset, loader.collate_fn, loader.worker_init_fn)
        snapshot.include(inspect_code(library_entries(state.objects)).snapshot)
        for note in settings.for_any_pipeline, settings.for_modules, settings.for_files:
            list(note(snapshot))
        return cls(_terms_of(loader, terms), snapshot, state.is_complete)

    def holds(self, loader: Any, *terms: Any) -> bool:
        return self.terms == _terms_of(loader, terms) and not self.snapshot.is_stale()


def _terms_of(loader: Any, terms: tuple[Any, ...]) -> tuple[Any, ...]:
    return loader.collate_fn, loader.worker_init_fn, loader.num_workers, *terms
