"""A batch on its way through the core: its samples, their labels, and what went wrong with any."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._engines.base.arrival import Arrival
from fastload._epoch.tasks import Task
from fastload._sources import Node, Source


class Decoded(NamedTuple):
    """What the threads or the GPU did with a batch."""

    refused: list[int]  # The places that they left empty.
    nanoseconds: list[int]  # For each of `STAGES`, summed over threads.
    bytes_read: int


class Batch:
    """A place is a sample's position within its batch."""

    # Set by the engine: the memory that is being filled, and the width and height of each image.
    images: torch.Tensor
    size: tuple[int, int]
    # Why the CPU had to decode all of a batch that was meant for the GPU.
    decode_failure = ""
    # Finishing changes a batch in place, so one that was cut short must start afresh.
    is_finishing = False
    # Its samples from object storage, if it has any.
    arrival: Arrival | None = None

    def __init__(self, task: Task, key: int, programs: dict[Source, _core.Program]) -> None:
        self.task, self.key, self.programs = task, key, programs
        # An error of the whole batch. In a list, so that raising it can leave no reference.
        self.errors: list[Exception] = []
        # What became of the refused places: the bytes, width and height from a second try; an error
        # that names the file; or left for the dataset's own code to load.
        self.redone: dict[int, tuple[NDArray[np.uint8], int, int]] = {}
        self.failures: dict[int, Exception] = {}
        self.left_to_dataset: set[int] = set()
        # Places that hold another sample, as the dataset itself would have had it.
        self.replaced: set[int] = set()

    def locate(self, root: Node) -> None:
        """Labels are read with the paths, so that no edit to the dataset can come between them."""
        if not self.task.indices:
            raise IndexError("the batch sampler gave an empty batch, or one that is not a list")
        self.shares = root.shares(self.task.indices)
        self.parts = [(self.programs[of], of.locate(at), places) for of, at, places in self.shares]
        self.labels: list[list[Any]] = [source.labels(at) for source, at, _ in self.shares]

    def __len__(self) -> int:
        return len(self.task.indices)

    def find(self, place: int) -> tuple[int, int]:
        """The number of a place's share, and its row in that share."""
        number = next(n for n, share in enumerate(self.shares) if place in share.places)
        return number, int(np.argmax(self.shares[number].places == place))

    def sample_at(self, place: int) -> tuple[Source, int]:
        number, row = self.find(place)
        return self.shares[number].source, int(self.shares[number].indices[row])
