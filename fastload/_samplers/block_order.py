"""BlockShuffleSampler's order, as positions on disk. Saved states rely on it, so it never changes.

An epoch shuffles the blocks, and gives each rank one run of them. If it is resumed with other
settings, the samples that no rank has consumed are shared out again, in the same order of blocks.
Each stretch of an epoch under one set of settings is a stage.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

# The sampler's `num_replicas`, `rank`, `drop_last`, `block_size` and `window`. A stage that is
# over also has `consumed`: how many samples each rank delivered in it.
Stage = Mapping[str, int]
Positions = NDArray[np.intp]


class BlockOrder:
    """One epoch of `count` samples, less what the `earlier` stages consumed."""

    def __init__(self, count: int, seed: int, epoch: int, earlier: Sequence[Stage] = ()) -> None:
        self._seed, self._epoch = seed, epoch
        self._left = np.ones(count, bool)
        self._stages_over = 0
        for stage in earlier:
            self._consume(stage)

    def windows(self, stage: Stage) -> list[Positions]:
        """A rank's samples in the stage that comes next, each window in its final order."""
        return list(self._windows(self._sequence(stage), stage, stage["rank"]))

    def _consume(self, stage: Stage) -> None:
        sequence = self._sequence(stage)
        for rank in range(stage["num_replicas"]):
            wanted = stage["consumed"]
            for window in self._windows(sequence, stage, rank):
                self._left[window[:wanted]] = False
                wanted -= len(window)
                if wanted <= 0:
                    break
        self._stages_over += 1

    def _sequence(self, stage: Stage) -> Positions:
        """The samples that are left, block by block."""
        count = len(self._left)
        size = max(1, min(stage["block_size"], count))
        starts = size * self._generator(0).permutation(-(-count // size))
        positions: Positions = (starts[:, None] + np.arange(size)).ravel()
        positions = positions[positions < count]
        return positions[self._left[positions]]

    def _windows(self, sequence: Positions, stage: Stage, rank: int) -> Iterator[Positions]:
        ranks, size = stage["num_replicas"], stage["block_size"]
        each = len(sequence) // ranks if stage["drop_last"] else -(-len(sequence) // ranks)
        if not each:
            return
        own = sequence.take(np.arange(rank * each, (rank + 1) * each), mode="wrap")
        # Windows of equal size: a short last one would mix fewer blocks.
        if self._stages_over:
            # Counted in blocks: one that is mostly consumed takes as much cache as a whole one.
            firsts = np.flatnonzero(np.diff(own // size, prepend=-1))
            groups = np.array_split(firsts, -(-len(firsts) // (stage["window"] // size)))
            windows = np.split(own, [group[0] for group in groups[1:]])
            shuffler = self._generator(1 + rank, self._stages_over)
        else:
            windows = np.array_split(own, -(-each // stage["window"]))
            shuffler = self._generator(1 + rank)
        yield from map(shuffler.permutation, windows)

    def _generator(self, *stream: int) -> np.random.RandomState:
        # NumPy never changes RandomState's numbers, so a run resumes alike under any version.
        seed, epoch = self._seed, self._epoch
        return np.random.RandomState([seed % 2**32, (seed >> 32) % 2**32, epoch % 2**32, *stream])
