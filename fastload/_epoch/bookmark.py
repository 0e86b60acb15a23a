"""A loader's place, for a caller that notes it at every batch and seldom looks at it."""

from typing import Any

from torch.utils.data import DataLoader

from fastload._epoch.generators import Dice
from fastload._epoch.progress import Progress, dice_of


class Bookmark:
    """Moving it only reads the generators. Most of `state_dict()`'s cost is left for later."""

    def __init__(self, loader: DataLoader[Any], progress: Progress) -> None:
        self._loader, self._progress = loader, progress
        self._dice: Dice | None = None
        self._stage: object = None
        self.move()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dice": None}

    def move(self) -> None:
        stage = self._progress.stage()
        if self._dice is None or stage != self._stage:
            self._dice, self._stage = dice_of(self._loader), stage
        self._place = self._progress.place(self._dice)

    def state_dict(self) -> dict[str, Any]:
        """What the loader's own would have given at the last move."""
        return self._progress.save(self._loader, self._place)
