"""Finds everything that a loader's order depends on, and reads and sets its state as text."""

import base64
import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

# The state of each generator, `seed` and `epoch`, by name. Saved states hold these names.
Snapshot = dict[str, str]

_EPOCHS = ("epoch", "_epoch")
_INERT = (list, tuple, range, np.ndarray, torch.Tensor)
# Samplers from these modules draw from their `generator` or `seed`, and from nothing else.
_KNOWN_MODULES = ("torch.utils.data.", "fastload.")


class _Die(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Dice:
    def __init__(self, sampler: Any, generator: torch.Generator | None) -> None:
        samplers = list(_nested_samplers(sampler, "sampler", depth=5))
        self.kinds = [type(each).__name__ for _, each in samplers]
        owned: dict[str, Any] = {} if generator is None else {"generator": generator}
        self._dice: dict[str, _Die] = {}
        self._epochs: list[str] = []
        for path, each in samplers:
            for name, value in _attributes(each).items():
                if name in (*_EPOCHS, "seed") and isinstance(value, Integral):
                    self._dice[f"{path}.{name}"] = _number_die(each, name)
                    self._epochs += [f"{path}.{name}"] if name in _EPOCHS else []
                elif not any(value is known for known in owned.values()):
                    owned[f"{path}.{name}"] = value
        has_unknown = any(not _is_known(each) for _, each in samplers)
        generators = [_attributes(each).get("generator", ...) for _, each in samplers]
        # Whether the order may depend on a generator, and not only on `seed` and `epoch`.
        self.shuffles = has_unknown or any(each is not ... for each in generators)
        if generator is None or has_unknown or any(each is None for each in generators):
            owned["torch"] = torch.default_generator
        if has_unknown:
            owned |= {"random": random, "numpy": np.random}
        self._dice |= {name: die for name, value in owned.items() if (die := _die_of(value))}

    @property
    def names(self) -> list[str]:
        return sorted(self._dice)

    def snapshot(self) -> Snapshot:
        return as_snapshot(self.read())

    def read(self) -> dict[str, Any]:
        return {name: die.read() for name, die in self._dice.items()}

    def restore(self, snapshot: Snapshot) -> None:
        for name in self._dice.keys() & snapshot.keys():
            self._dice[name].write(json.loads(snapshot[name]))

    def epochs(self, snapshot: Snapshot | None = None) -> dict[str, int]:
        """The samplers' `epoch` attributes, now or in a snapshot."""
        if snapshot is None:
            return {name: self._dice[name].read() for name in self._epochs}
        return {name: int(snapshot[name]) for name in self._epochs if name in snapshot}

    def only_epochs(self, snapshot: Snapshot) -> Snapshot:
        return {name: state for name, state in snapshot.items() if name in self._epochs}

    def set_epochs(self, epochs: dict[str, int]) -> None:
        for name, epoch in epochs.items():
            self._dice[name].write(epoch)


def as_snapshot(readings: dict[str, Any]) -> Snapshot:
    return {name: json.dumps(reading, default=_as_json) for name, reading in readings.items()}


def _as_json(state: torch.Tensor | np.ndarray[Any, Any]) -> Any:
    if isinstance(state, torch.Tensor):
        return base64.b64encode(state.numpy().tobytes()).decode()
    return state.tolist()


def _attributes(item: Any) -> dict[str, Any]:
    return dict(getattr(item, "__dict__", {}))


def _is_known(sampler: Any) -> bool:
    return type(sampler) in _INERT or type(sampler).__module__.startswith(_KNOWN_MODULES)


def _nested_samplers(sampler: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    yield path, sampler
    for name, value in _attributes(sampler).items() if depth else ():
        if name == "dataset":  # Lightning hides the user's sampler in a dataset.
            name, value = "dataset._sampler", _attributes(value).get("_sampler")
        if name.endswith("samplers") and isinstance(value, list | tuple):
            for number, member in enumerate(value):
                yield from _nested_samplers(member, f"{path}.{name}.{number}", depth - 1)
        elif isinstance(value, Sampler) or (name.endswith("sampler") and value is not None):
            yield from _nested_samplers(value, f"{path}.{name}", depth - 1)


def _number_die(sampler: Any, name: str) -> _Die:
    attributes = vars(sampler)
    return _Die(lambda: int(attributes[name] or 0), partial(attributes.__setitem__, name))


def _die_of(value: Any) -> _Die | None:
    if isinstance(value, torch.Generator):
        return _Die(
            value.get_state,
            lambda text: value.set_state(
                torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)
            ),
        )
    if value is random or type(value) is random.Random:
        return _Die(value.getstate, lambda got: value.setstate((got[0], tuple(got[1]), got[2])))
    if value is np.random or isinstance(value, np.random.RandomState):
        return _Die(partial(value.get_state, legacy=False), value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _Die(lambda: bits.state, partial(setattr, bits, "state"))
    return None
