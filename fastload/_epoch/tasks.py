"""One pass over a loader's sampler, and the seed of its random ops."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Task:
    """One batch's indices. Its samples count on from `first_position` within the epoch."""

    indices: list[Any]
    first_position: int


class Epoch:
    """The batches of one epoch, taken lazily: a sampler may be endless."""

    def __init__(self, sampler: Iterable[Any], first_position: int = 0) -> None:
        self._sampler = sampler
        self._batches: Iterator[Any] = iter(sampler)
        self._position = first_position
        self._sampler_error: Exception | None = None
        self._ahead: deque[Task] = deque()

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def look_ahead(self, count: int) -> None:
        """Take batches from the sampler until `count` are waiting."""
        try:
            while len(self._ahead) < count:
                indices = list(next(self._batches))  # Copied: a sampler may reuse its list.
                self._ahead.append(Task(indices, self._position))
                self._position += len(indices)
        except StopIteration:
            self._batches = iter(())
        except Exception as error:
            self._batches = iter(())
            self._sampler_error = error

    @property
    def waiting(self) -> Sequence[Task]:
        return self._ahead

    def next_task(self) -> Task | None:
        self.look_ahead(1)
        return self._ahead.popleft() if self._ahead else None

    def end(self) -> NoReturn:
        """Stop the iteration, with the sampler's error if it had one."""
        raise self._sampler_error or StopIteration
