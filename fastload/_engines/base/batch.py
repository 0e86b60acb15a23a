"""A batch on its way through the core: its samples, their labels, and what went wrong with any."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._epoch.tasks import Task
from fastload._sources import Node, Share, Source
from fastload._storage.records import Records

# Samples from one dataset: the program to run on them, their bytes, and their places in the batch.
Part = tuple[_core.Program, Records, NDArray[np.int64]]


@dataclass
class Batch:
    """A place is a sample's position within its batch."""

    task: Task
    key: int
    programs: Mapping[Source, _core.Program]
    shares: list[Share]
    parts: list[Part]
    # For each share, before `target_transform`. They are read with the paths, so that an edit to
    # the dataset cannot come between the two.
    labels: list[list[Any]]
    # The error of each bad place. It names the sample's file.
    failures: dict[int, Exception] = field(default_factory=dict)
    # Places that only the dataset's own code can load.
    left_to_dataset: set[int] = field(default_factory=set)
    # Places that hold another sample, as the dataset itself would have had it.
    replaced: set[int] = field(default_factory=set)

    @classmethod
    def locate(
        cls, task: Task, key: int, root: Node, programs: Mapping[Source, _core.Program]
    ) -> "Batch":
        if not task.indices:
            raise IndexError("the batch sampler gave an empty batch, or one that is not a list")
        shares = root.shares(task.indices)
        parts = [(programs[source], source.locate(at), places) for source, at, places in shares]
        labels = [source.labels(indices) for source, indices, _ in shares]
        return cls(task, key, programs, shares, parts, labels)

    def __len__(self) -> int:
        return len(self.task.indices)

    def sample_at(self, place: int) -> tuple[Source, int]:
        share, row = self._find(place)
        return self.shares[share].source, int(self.shares[share].indices[row])

    def relabel(self, place: int, label: Any) -> None:
        share, row = self._find(place)
        self.labels[share][row] = label

    def _find(self, place: int) -> tuple[int, int]:
        return next(
            (number, int(np.argmax(share.places == place)))
            for number, share in enumerate(self.shares)
            if place in share.places
        )
