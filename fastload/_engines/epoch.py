"""One pass over a loader's sampler, and the seed of its random ops."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch.distributed as dist


@dataclass(frozen=True)
class EpochSeed:
    """What the random ops of an epoch depend on."""

    base: int
    # Persistent workers keep their base seed, so their later epochs are told apart by this count.
    passes_since_drawn: int = 0

    def key(self) -> int:
        """The core's key. Ranks differ even when they were seeded alike."""
        text = f"{self.base} {self.passes_since_drawn} {current_rank()}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def current_rank() -> int:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank()
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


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
