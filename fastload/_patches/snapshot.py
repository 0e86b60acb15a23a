"""Remembers attributes, items and array contents, and tells quickly whether any has changed."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import getitem, is_
from types import ModuleType
from typing import Any

from fastload._patches.own_code import layers, original

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
# Pillow keeps an image's pixels in these. Deferred pixels put them on its class for a while.
LENT_NAMES = frozenset({"im", "_im"})


@dataclass
class _Space:
    """A namespace, a dict or a list, and what it held."""

    live: Any
    held: dict[Any, Any]
    # The keys that matter, whether or not they were there. None is all of them.
    keys: set[Any] | None

    def present(self) -> list[Any]:
        """The keys that matter and are there now."""
        if self.keys is None:
            return list(self.held)
        return list(self.live.keys() & self.keys)

    def _is_submodule(self, key: Any) -> bool:
        is_module = self.keys is not None and type(self.live[key]) is ModuleType
        return is_module and self.live[key].__name__ == f"{self.live.get('__name__')}.{key}"

    def has_changed(self) -> bool:
        live = self.live
        now = dict(live) if isinstance(live, Mapping) else dict(enumerate(live))
        keys = now.keys() if self.keys is None else (now.keys() & self.keys) - LENT_NAMES
        # A package gains a name whenever one of its modules is first imported.
        added = (key for key in keys - self.held.keys() if not self._is_submodule(key))
        # One of our own wrappers for an inherited method comes and goes.
        gone = self.held.keys() - now.keys()
        extras = *(now[key] for key in added), *(self.held[key] for key in gone)
        return any(original(value) is value for value in extras) or not all(
            _is_same(now[key], self.held[key]) for key in self.held.keys() - gone
        )


class Snapshot:
    """The usual check, that every noted object is still in its place, runs no Python for each."""

    def __init__(self) -> None:
        self._spaces: dict[int, _Space] = {}
        self._readings: dict[Callable[[Any], Any], tuple[list[Any], list[Any]]] = {}
        self._copies: list[tuple[Any, Any]] = []
        self._included: list[Snapshot] = []
        self._flat: tuple[list[Any], ...] | None = None

    def note_names(self, owner: Any, names: Iterable[str]) -> None:
        """These entries of `vars(owner)`, including the absence of any."""
        live = vars(owner)
        # Each `vars` of a class is a new object.
        self._note(id(owner if isinstance(owner, type) else live), live, names)

    def note_keys(self, items: dict[Any, Any], keys: Iterable[Any]) -> None:
        self._note(id(items), items, keys)

    def _note(self, identity: int, live: Mapping[Any, Any], keys: Iterable[Any]) -> None:
        space = self._spaces.setdefault(identity, _Space(live, {}, set()))
        if space.keys is not None and (new := set(keys) - space.keys):
            space.keys |= new
            space.held.update((key, live[key]) for key in live.keys() & new - LENT_NAMES)
            self._flat = None

    def note_items(self, items: dict[Any, Any] | list[Any]) -> None:
        """Every item, by identity."""
        held = dict(items) if isinstance(items, dict) else dict(enumerate(items))
        self._spaces[id(items)], self._flat = _Space(items, held, None), None

    def note_copy(self, live: Any, copy: Any) -> None:
        """A container, by equality, which is several times as quick for each item."""
        self._copies.append((live, copy))

    def note_reading(self, read: Callable[[Any], Any], subject: Any) -> None:
        """`read(subject)`, by equality."""
        subjects, values = self._readings.setdefault(read, ([], []))
        values.append(read(subject))
        subjects.append(subject)

    def include(self, other: "Snapshot") -> None:
        self._included.append(other)

    def is_stale(self) -> bool:
        try:
            return not (
                self._spaces_hold()
                and all(list(map(read, of)) == was for read, (of, was) in self._readings.items())
                and all(live == copy for live, copy in self._copies)
                and not any(other.is_stale() for other in self._included)
            )
        except Exception:  # Something has gone, or is now of a kind that cannot be compared.
            return True

    def _spaces_hold(self) -> bool:
        with suppress(LookupError):
            if self._flat is not None and _is_in_place(*self._flat):
                return True
        # Read first, so that a change on another thread cannot slip in after the comparison.
        spaces = list(self._spaces.values())
        sized, present = [space.live for space in spaces], [s.present() for s in spaces]
        owners = [live for live, keys in zip(sized, present, strict=True) for _ in keys]
        keys = list(chain.from_iterable(present))
        flat = sized, list(map(len, sized)), owners, keys, list(map(getitem, owners, keys))
        if any(space.has_changed() for space in spaces):
            return False
        self._flat = flat
        return True


def _is_in_place(*flat: list[Any]) -> bool:
    sized, lengths, owners, keys, values = flat
    return list(map(len, sized)) == lengths and all(map(is_, map(getitem, owners, keys), values))


def _is_same(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if type(now) is type(before) is tuple:
        return len(now) == len(before) and all(map(_is_same, now, before))
    if type(now) is type(before) and type(now) in ATOMS:
        return bool(now == before)
    is_lent = original(now) is not now or original(before) is not before
    return is_lent and next(layers(now), None) is next(layers(before), None)
