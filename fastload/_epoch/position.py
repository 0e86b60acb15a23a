"""Tracks a loader's position for accelerate, which notes it at every batch and seldom saves it."""

from typing import Any

from torch.utils.data import DataLoader

from fastload._epoch.generators import Generators
from fastload._epoch.progress import Progress
from fastload._old_names import RenamedAttributes


class PositionTracker(RenamedAttributes):
    """`move()` only reads the generators. Encoding them, the larger cost, waits for a save."""

    def __init__(self, loader: DataLoader[Any], progress: Progress) -> None:
        self._loader, self._progress = loader, progress
        self._generators: Generators | None = None
        self._stage: object = None
        self.move()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generators": None}

    def move(self) -> None:
        stage = self._progress.stage()
        if self._generators is None or stage != self._stage:
            self._generators, self._stage = Generators(self._loader), stage
        self._position = self._progress.position(self._generators)

    def state_dict(self) -> dict[str, Any]:
        """What the loader's own would have given at the last move."""
        return self._progress.save(self._loader, self._position)
