"""Finds the random generators, seeds and epoch numbers that a loader's order depends on."""

import copy
import dis
import json
import random
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from fastload._epoch.encoding import as_number, as_text, get_state, is_generator, set_state
from fastload._torch_private import index_sampler

# States as text, by name. A sampler's attribute is named by its path, as in `sampler.sampler.seed`.
# The loader's generator is `generator`, and the global ones are `torch`, `random` and `numpy`.
# Saved states hold these names.
States = dict[str, str]
# Starts the name of any other attribute of a sampler. Those are compared, but never restored.
OTHER = "#"
_SEQUENCES = (list, tuple, range, np.ndarray, torch.Tensor)

_EPOCH = re.compile(r"(.*\.)?_*(\w+__|cur_|curr_|current_)?epoch(_id|_idx|_index)?")
_SEED = re.compile(r"(.*\.)?_*(\w+__|initial_|base_)?seed")
# Samplers from these modules draw from their `generator` or `seed`, and from nothing else.
_KNOWN_MODULES = ("torch.utils.data.", "fastload.")


class Generators:
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._sampler, self._loaders_generator = index_sampler(loader), loader.generator
        self._find()

    def _find(self) -> None:
        """Done often, since a sampler may add or replace an attribute at any time."""
        self.samplers = dict(_nested_samplers(self._sampler, "sampler", depth=5))
        self.custom = {path: each for path, each in self.samplers.items() if not _is_known(each)}
        self.has_custom_set_epoch = any(map(_set_epoch_of, self.custom.values()))
        self.attributes = {
            f"{path}.{name}": value
            for path, each in self.samplers.items()
            for name, value in _attributes(each).items()
        }
        self.numbers = [name for name, value in self.attributes.items() if _is_number(name, value)]
        self.found: dict[str, Any] = {}
        for name, value in {"generator": self._loaders_generator, **self.attributes}.items():
            if is_generator(value) and not any(value is known for known in self.found.values()):
                self.found[name] = value
        given = [value for name, value in self.attributes.items() if name.endswith(".generator")]
        self.has_random_sampler = bool(given)
        if self.custom or any(each is None for each in (self._loaders_generator, *given)):
            self.found["torch"] = torch.default_generator
        if self.custom:
            self.found |= {"random": random, "numpy": np.random}

    def read(self) -> dict[str, Any]:
        """The states of what was last found, not yet as text."""
        numbers = {name: as_number(getattr(*self._owner(name), None)) for name in self.numbers}
        return numbers | {name: get_state(each) for name, each in self.found.items()}

    def states(self) -> States:
        """With the other attributes, by which to tell later what `set_epoch` has done."""
        self._find()
        states = {name: as_text(state) for name, state in self.read().items()}
        for name, value in self.attributes.items() if self.custom else ():
            if name not in states and (summary := _summary(value)) is not None:
                states[OTHER + name] = summary
        return states

    def restore(self, states: States) -> None:
        """Numbers go first, because setting an epoch may reseed or replace a generator."""
        for name, text in states.items():
            if not name.startswith(OTHER) and _is_number(name, json.loads(text)):
                self._set_number(name, json.loads(text))
        self._find()
        for name, text in states.items():
            if name in self.found:
                set_state(self.found[name], text)
            elif name.rpartition(".")[0] in self.custom and text.startswith(('"', "[", "{")):
                setattr(*self._owner(name), set_state(None, text))

    def unset(self, name: str, *, delete: bool) -> None:
        """Take away a generator, so that its sampler makes it again."""
        if name in self.found and name.rpartition(".")[0] in self.custom:
            delattr(*self._owner(name)) if delete else setattr(*self._owner(name), None)

    def call_set_epoch(self, name: str, epoch: float) -> None:
        """Make `epoch` the value of that attribute, in the sampler's own way."""
        if set_epoch := _set_epoch_of(self._owner(name)[0]):
            set_epoch(epoch)
            stored = as_number(getattr(*self._owner(name), None))
            if stored is not None and stored != epoch:  # Such as one that counts from 1.
                set_epoch(2 * epoch - stored)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Let the samplers run in the block, and then undo what that did to them."""
        states = self.states()
        saved = [(own, dict(own)) for own in map(_instance_dict, self.custom.values())]
        for own, before in saved:  # Copies, since a sampler may shuffle its list in place.
            own |= {name: copy.copy(value) for name, value in before.items() if _is_flat(value)}
        try:
            yield
        finally:
            for own, before in saved:
                own.clear()
                own.update(before)
            self.restore(states)

    def _owner(self, name: str) -> tuple[Any, str]:
        path, _, attribute = name.rpartition(".")
        return self.samplers.get(path), attribute

    def _set_number(self, name: str, number: float | None) -> None:
        owner, attribute = self._owner(name)
        if as_number(getattr(owner, attribute, None)) == number:
            return
        # Only the sampler knows what to do about a property, a class attribute or an unset epoch.
        is_plain = _instance_dict(owner).get(attribute) is not None
        if not is_plain and number is not None and _EPOCH.fullmatch(name):
            self.call_set_epoch(name, number)
        value: Any = getattr(owner, attribute, None)
        with suppress(AttributeError):  # A read-only property follows from another attribute.
            if as_number(value) == number:
                return
            if number is not None and isinstance(value, torch.Tensor | np.ndarray):
                value[...] = number  # In place, since workers may share it.
            elif number is not None and hasattr(value, "value"):
                value.value = number
            else:
                is_numpy = number is not None and isinstance(value, np.generic)
                setattr(owner, attribute, type(value)(number) if is_numpy else number)


def epochs_in(states: States) -> dict[str, float]:
    """The epoch numbers that have been set."""
    names = [name for name in states if not name.startswith(OTHER) and _EPOCH.fullmatch(name)]
    return {name: json.loads(states[name]) for name in names if states[name] != "null"}


def _is_number(name: str, value: Any) -> bool:
    is_named = _EPOCH.fullmatch(name) or _SEED.fullmatch(name)
    return bool(is_named) and (value is None or as_number(value) is not None)


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _summary(value: Any, depth: int = 2) -> str | None:
    """A plain value, or a checksum of the start of a sequence of them in brackets."""
    if value is None or isinstance(value, str):
        return ascii(value)[:200]
    if (number := as_number(value)) is not None:
        return str(number % 2**64 if isinstance(number, int) else number)
    if depth and type(value) in _SEQUENCES:
        with suppress(Exception):  # Not every tensor can be sliced.
            start = len(value), [_summary(each, depth - 1) for each in value[:16]]
            return f"[{zlib.crc32(ascii(start).encode())}]"
    return None


def _instance_dict(item: Any) -> dict[str, Any]:
    return getattr(item, "__dict__", {})


def _attributes(sampler: Any) -> dict[str, Any]:
    """Those of the instance, its slots, and any epoch, seed or generator of its class."""
    found = dict(_instance_dict(sampler))
    for kind in () if _is_known(sampler) else type(sampler).__mro__:
        for name, member in vars(kind).items():
            is_slot = isinstance(member, MemberDescriptorType)
            if is_slot or is_generator(member) or (_is_number(name, None) and _only_reads(member)):
                with suppress(Exception):  # An empty slot, or a property that is not ready.
                    found[name] = getattr(sampler, name)
    return found


def _only_reads(member: Any) -> bool:
    """Whether a class attribute can be read unnoticed. A getter might draw, count or cache."""
    if type(member) is not property:
        return not hasattr(member, "__get__")
    return isinstance(member.fget, FunctionType) and not any(
        step.opname.startswith(("CALL", "STORE", "DELETE"))
        for step in dis.get_instructions(member.fget)
    )


def _set_epoch_of(sampler: Any) -> Any:
    with suppress(Exception):  # Some `__getattr__` methods raise KeyError.
        return sampler.set_epoch


def _is_known(sampler: Any) -> bool:
    return type(sampler) in _SEQUENCES or type(sampler).__module__.startswith(_KNOWN_MODULES)


def _nested_samplers(sampler: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    yield path, sampler
    for name, value in _attributes(sampler).items() if depth else ():
        if name == "dataset":  # Lightning hides the user's sampler in a dataset.
            name, value = "dataset._sampler", _instance_dict(value).get("_sampler")
        if name.endswith("samplers") and isinstance(value, list | tuple):
            for number, member in enumerate(value):
                yield from _nested_samplers(member, f"{path}.{name}.{number}", depth - 1)
        elif isinstance(value, Sampler) or (name.endswith("sampler") and value is not None):
            yield from _nested_samplers(value, f"{path}.{name}", depth - 1)
