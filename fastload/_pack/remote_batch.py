"""One batch's records and values, on their way from object storage."""

from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._storage.delivery import Delivery
from fastload._storage.errors import as_fetch_error

# Those whose `with` block this thread is in.
in_use: ContextVar[tuple["BatchDelivery", ...]] = ContextVar("in_use", default=())


class Ranged:
    """The records of a split, or the values of a field: one range of some file for each sample."""

    def __init__(
        self, files: list[str], rows: NDArray[np.void], first_keys: list[int], size: int
    ) -> None:
        self.files, self.rows, self.size = files, rows, size
        self.first_keys = np.array(first_keys, np.int64)  # For each shard.


class BatchDelivery(Delivery):
    """Within `with`, the reader serves these samples from it. Enter it only once it has ended."""

    def __init__(
        self, kinds: list[Ranged], samples: NDArray[np.int64], *arguments: Any, **options: Any
    ) -> None:
        """Its rows are the samples' ranges of the first kind, then of the second, and so on."""
        self._kinds, self._samples = kinds, samples
        super().__init__(*arguments, **options)

    def __enter__(self) -> None:
        with as_fetch_error():
            self.finish()
        self._outer = in_use.set((*in_use.get(), self))

    def __exit__(self, *_: object) -> None:
        in_use.reset(self._outer)

    def is_for(self, kind: Ranged, samples: NDArray[np.int64]) -> bool:
        return kind is self._kinds[0] and np.array_equal(samples, self._samples)

    def take(self, kind: Ranged, sample: int) -> bytes | None:
        """The bytes, if they are in memory."""
        if kind not in self._kinds or sample not in self._places:
            return None
        row = self._kinds.index(kind) * len(self._samples) + self._places[sample]
        if row in self.damaged:
            raise fmt.DamagedPackError(str(self.damaged[row]))
        return bytes(self.held[row]) if row in self.held else None

    @cached_property
    def _places(self) -> dict[int, int]:
        return {sample: place for place, sample in enumerate(self._samples.tolist())}
