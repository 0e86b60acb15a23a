"""One epoch's indices on their way to an engine, with a record from which to replay them."""

import copy
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import torch

from fastload._epoch.generators import Dice, Snapshot
from fastload._epoch.seeds import EpochSeed


@dataclass
class Ledger:
    seed: EpochSeed
    # With workers DataLoader starts its sampler twice, and some samplers draw when started.
    starts_twice: bool
    opening: Snapshot
    # What the caller changed between iter() and the sampler's first batch. None before that batch.
    changes: Snapshot | None = None
    # Batches taken from the sampler; the engine holds those that are not yet delivered.
    taken: int = 0
    delivered: int = 0
    exhausted: bool = False
    first_checksum: int = 0
    checksum: int = 0


class IndexStream(Iterator[Any]):
    """Starts the sampler, drawing from the generators exactly as DataLoader does."""

    def __init__(
        self,
        sampler: Iterable[Any],
        generator: torch.Generator | None,
        dice: Dice,
        *,
        batched: bool,
        kept_seed: EpochSeed | None,
        starts_twice: bool,
    ) -> None:
        opening = dice.snapshot()
        self._batches = iter(sampler)
        # Torch's iterators draw the base seed themselves. From this they get the same one.
        self.seed_source = _copy_of(generator)
        seed = kept_seed or EpochSeed(
            int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        )
        if starts_twice:
            self._batches = iter(sampler)
        self.ledger = Ledger(seed, starts_twice, opening)
        self.first_position = 0
        self.dice = dice
        self._started = dice.snapshot()
        self._sampler, self._batched = sampler, batched
        self._error: Exception | None = None
        self._held: deque[Any] = deque()
        self._sizes: deque[int] = deque()

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        return self._held.popleft() if self._held else self._take()

    def take_size(self) -> int | None:
        """The number of samples in the oldest batch that an engine has not yet finished."""
        return self._sizes.popleft() if self._sizes else None

    def take_error(self) -> Exception | None:
        """The sampler's error. Engines see only an end, so that earlier batches arrive first."""
        error, self._error = self._error, None
        return error

    def skip(self, count: int) -> None:
        """Pass over batches that were delivered before the save."""
        for _ in range(count):
            if not self.hold():
                return
            self._held.clear()
            self.first_position += self._sizes.popleft()
            self.ledger.delivered += 1

    def hold(self) -> bool:
        """Take a batch now and keep it for the engine. False if the sampler has no more."""
        try:
            self._held.append(copy.copy(self._take()))  # A sampler may reuse its list.
        except StopIteration:
            return False
        return True

    def _take(self) -> Any:
        ledger = self.ledger
        if ledger.changes is None:
            ledger.changes = dict(self.dice.snapshot().items() - self._started.items())
        if self._error is not None:
            raise StopIteration
        try:
            indices = next(self._batches)
            if self._batched and not isinstance(indices, Sized) and isinstance(indices, Iterable):
                indices = list(indices)
            keys = indices if self._batched and isinstance(indices, Sized) else [indices]
            size = len(keys)
        except StopIteration:
            ledger.exhausted = True
            raise
        except Exception as error:
            self._error = error
            raise StopIteration from None
        ledger.checksum = zlib.crc32(_as_bytes(keys), ledger.checksum)
        if ledger.taken == 0:
            ledger.first_checksum = ledger.checksum
        ledger.taken += 1
        self._sizes.append(size)
        return indices


def _copy_of(generator: torch.Generator | None) -> torch.Generator:
    device = torch.get_default_device()
    if generator is None and device.type not in ("cpu", "meta"):
        return torch.Generator(device).manual_seed(hash(torch.rand(()).item()))
    original = torch.default_generator if generator is None else generator
    return torch.Generator(original.device).set_state(original.get_state())


def _as_bytes(keys: Any) -> bytes:
    try:
        return array("q", keys.tolist() if hasattr(keys, "tolist") else keys).tobytes()
    except (TypeError, ValueError, OverflowError):
        return ascii(_plain(keys)).encode()


def _plain(key: Any) -> Any:
    """A key without the parts, such as addresses, that differ from process to process."""
    key = key.tolist() if hasattr(key, "tolist") else key
    if isinstance(key, list | tuple):
        return [_plain(each) for each in key]
    return key if isinstance(key, str | bytes | int | float) else None
