"""State that a forked or spawned process must not inherit, such as threads and locks."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class PerProcess(Generic[Value]):
    """Each process gets a value of its own, made at its first call."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        # A child keeps its parent's, since dropping that could wait for threads that it lacks.
        self._values: dict[int, Value] = {}

    def __call__(self) -> Value:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)
