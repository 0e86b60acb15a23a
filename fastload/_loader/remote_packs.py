"""What a loader does for the packs that it reads from object storage, as each epoch opens."""

import sys
from inspect import getattr_static
from typing import Any

from torch.utils.data import (
    DataLoader,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from fastload._stats.meter import Meter

_FULL_SHUFFLES = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def watch_remote_packs(loader: DataLoader[Any], meter: Meter) -> None:
    """Have the meter count what is fetched ahead, and warn of a shuffle that defeats the cache."""
    if "fastload._pack.remote_reader" not in sys.modules:
        return
    from fastload._pack.dataset import remote_readers
    from fastload._samplers.block_shuffle import BlockShuffleSampler
    from fastload._storage.remote import forget_use

    forget_use()
    # Static look-ups, since a sampler's own `__getattr__` may raise anything.
    sampler = getattr_static(loader.batch_sampler, "sampler", loader.sampler)
    readers = remote_readers(loader.dataset)
    if isinstance(sampler, BlockShuffleSampler):
        readers += remote_readers(sampler.dataset)  # The loader may have a wrapper around it.
    elif isinstance(sampler, _FULL_SHUFFLES) or getattr_static(sampler, "shuffle", False) is True:
        for reader in readers:
            reader.warn_if_too_large()
    meter.others = [reader.remote.traffic().take for reader in readers]
