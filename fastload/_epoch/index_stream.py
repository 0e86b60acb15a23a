"""Takes one epoch's indices from the sampler for an engine, and records how to replay them."""

import copy
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader

from fastload._epoch.generators import Generators
from fastload._epoch.seeds import EpochSeed
from fastload._epoch.stages import stage_of
from fastload._epoch.state import EpochRecord
from fastload._errors import detached
from fastload._torch_private import index_sampler

# Lists come first, since they are usual and far quicker to tell.
_COLLECTIONS = (list, Sized, Iterable)


class IndexStream(Iterator[Any]):
    """Starts the sampler, drawing from the generators exactly as DataLoader does.

    `sampler` stands in for the loader's own.
    """

    def __init__(
        self,
        loader: DataLoader[Any],
        generators: Generators,
        kept_seed: EpochSeed | None,
        *,
        starts_twice: bool,
        sampler: Iterable[Any] | None = None,
    ) -> None:
        self._sampler = index_sampler(loader) if sampler is None else sampler
        self._batched = loader.batch_sampler is not None
        opening = generators.states()
        self._batches = iter(self._sampler)
        # Torch's iterators draw the base seed themselves. From this they get the same one.
        self.seed_source = _copy_of(loader.generator)
        seed = kept_seed or EpochSeed.draw(loader.generator)
        if starts_twice:
            self._batches = iter(self._sampler)
        self.record = EpochRecord(seed, starts_twice, opening, stage=stage_of(loader, generators))
        self.first_position = 0
        self.generators = generators
        self.refusal = ""
        self._started = generators.states()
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
            self.record.delivered += 1

    def hold(self) -> bool:
        """Take a batch now and keep it for the engine. False if the sampler has no more."""
        try:
            self._held.append(copy.copy(self._take()))  # A sampler may reuse its list.
        except StopIteration:
            return False
        return True

    def refused(self, reason: str) -> "IndexStream":
        """Give no batch, and an error in place of the end."""
        error = RuntimeError(reason)
        error.__cause__ = self._error
        self.refusal, self._error, self._batches = reason, error, iter(())
        self._held.clear()
        self._sizes.clear()
        return self

    def _take(self) -> Any:
        record = self.record
        if record.changes is None:
            record.changes = dict(self.generators.states().items() - self._started.items())
        if self._error is not None:
            raise StopIteration
        try:
            indices = keys = next(self._batches)
            if not self._batched or not isinstance(indices, _COLLECTIONS):
                keys = [indices]
            elif not hasattr(indices, "__len__"):
                indices = keys = list(indices)
            size = len(keys)
        except StopIteration:
            record.exhausted = True
            raise
        except Exception as error:
            self._error = detached(error)
            raise StopIteration from None
        try:
            data = array("q", keys.tolist() if hasattr(keys, "tolist") else keys)
        except (TypeError, ValueError, OverflowError):
            data = array("B", ascii(plain_key(keys)).encode())
        record.checksum = zlib.crc32(data, record.checksum)
        if record.taken == 0:
            record.first_checksum = record.checksum
        record.taken += 1
        self._sizes.append(size)
        return indices


def _copy_of(generator: torch.Generator | None) -> torch.Generator:
    device = torch.get_default_device()
    if generator is None and device.type not in ("cpu", "meta"):
        return torch.Generator(device).manual_seed(hash(torch.rand(()).item()))
    original = torch.default_generator if generator is None else generator
    return torch.Generator(original.device).set_state(original.get_state())


def plain_key(key: Any) -> Any:
    """A key without the parts, such as addresses, that differ from process to process."""
    key = key.tolist() if hasattr(key, "tolist") else key
    if isinstance(key, list | tuple):
        return [plain_key(each) for each in key]
    return key if isinstance(key, str | bytes | int | float) else None
