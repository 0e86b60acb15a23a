"""Notes all that worker processes inherit, to tell later whether they have gone out of date."""

import pickle
import random
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import JpegImagePlugin

from fastload._engines.base.audit import library_entries
from fastload._patches import settings
from fastload._patches.library_code import Entry, inspect_code, names_in
from fastload._patches.own_code import is_library
from fastload._patches.snapshot import Snapshot
from fastload._patches.state import THOROUGH, State, is_installed

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_SETTINGS = (
    settings.for_any_pipeline,
    settings.for_modules,
    settings.for_tv_tensors,
    settings.for_files,
)
_CALLED = ("__call__", "__getitem__", "__getitems__", "__iter__")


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
        entries = *library_entries(state.objects), *_reached_from_python(state.objects)
        snapshot.include(inspect_code(entries).snapshot)
        for generator in _own_generators(state.objects, loader):
            snapshot.note_reading(_state_of, generator)
        for note in _SETTINGS:
            list(note(snapshot))
        return cls(_terms_of(loader, terms), snapshot, state.is_complete)

    def holds(self, loader: Any, *terms: Any) -> bool:
        return self.terms == _terms_of(loader, terms) and not self.snapshot.is_stale()


def _reached_from_python(objects: Iterable[Any]) -> Iterator[Entry]:
    """Where a worker enters library code that the compiler knows nothing of."""
    kinds: dict[type, None] = {JpegImagePlugin.JpegImageFile: None}
    names = set(_CALLED)
    for each in objects:
        if type(each) is FunctionType and not is_installed(each):
            names |= {name for name in names_in(each.__code__) if not name.startswith("__")}
        elif issubclass(type(each), type) and is_library(each.__module__):
            kinds[each] = None
    for kind in kinds:
        if kind.__module__.startswith(("PIL.", "torchvision.", "timm.", "torch.utils.data.")):
            known = names & {name for base in kind.__mro__ for name in vars(base)}
            yield from ((kind, name) for name in sorted(known))


def _own_generators(objects: Iterable[Any], loader: Any) -> list[Any]:
    """Not the global ones or the loader's, which move in every epoch."""
    draws: Any = random.random, np.random.rand
    moving = *(getattr(each, "__self__", None) for each in draws), torch.default_generator
    ignored = set(map(id, (*moving, getattr(loader, "generator", None))))
    return [each for each in objects if type(each) in _GENERATORS and id(each) not in ignored]


def _state_of(generator: Any) -> bytes:
    if type(generator) is torch.Generator:
        return generator.get_state().numpy().tobytes()
    return pickle.dumps(generator)


def _terms_of(loader: Any, terms: tuple[Any, ...]) -> tuple[Any, ...]:
    return loader.collate_fn, loader.worker_init_fn, loader.num_workers, *terms
