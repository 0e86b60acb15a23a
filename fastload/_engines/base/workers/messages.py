"""What the training process and a worker tell each other, besides torch's own messages."""

from typing import NamedTuple

# In the error for a batch that a worker has sent and that cannot be loaded.
UNPICKLING = "while unpickling a batch from a DataLoader worker"


class Grant(NamedTuple):
    """To a worker: this task's batch may use that region."""

    task: int
    region: int


class Need(NamedTuple):
    """From a worker: it is waiting for a grant, with a batch of at least this many bytes."""

    size: int


# The offset and size of a block in a slot.
Extent = tuple[int, int]


class Parcel(NamedTuple):
    """From a worker: a batch, as a pickle whose large buffers lie in a slot."""

    pickled: bytes | Extent
    region: int | None
    size: int
    buffers: list[Extent]
    # For the meter.
    totals: dict[str, float] | None = None
    skipped: list[str] | None = None
