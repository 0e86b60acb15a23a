"""Gives each batch of indices its position in the epoch, on which the core's draws depend."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Task:
    """One batch's indices. Its samples count on from `first_position` within the epoch."""

    indices: list[Any]
    first_position: int


class TaskQueue:
    """Takes from the sampler only on demand, since a sampler may be endless."""

    def __init__(self, batches: Iterator[Any], first_position: int) -> None:
        self._batches = batches
        self._position = first_position
        self._waiting: deque[Task] = deque()

    def look_ahead(self, count: int) -> Sequence[Task]:
        """Take batches from the sampler until `count` are waiting, and show them all."""
        while len(self._waiting) < count:
            try:
                indices = list(next(self._batches))  # Copied: a sampler may reuse its list.
            except StopIteration:
                self._batches = iter(())
                break
            except TypeError:  # Not a list. Like an empty one, it is an error at its own turn.
                indices = []
            self._waiting.append(Task(indices, self._position))
            self._position += len(indices)
        return self._waiting

    def give_back(self, tasks: Sequence[Task]) -> None:
        """Have these taken next."""
        self._waiting.extendleft(reversed(tasks))

    def take(self) -> Task | None:
        return self._waiting.popleft() if self.look_ahead(1) else None
