"""Decides when a process should import the parts of fastload that need torchvision.

Importing it takes about as long as importing torch, and a spawned worker would pay that in every
epoch. The training process, and so a forked worker, has it already.
"""

import sys
import time
from functools import cache
from typing import Any

from torch.utils.data import ConcatDataset, Subset

# About what the import costs. Waiting this long at most doubles the cost of having chosen wrongly.
_SECONDS_WITHOUT_DEFERRAL = 2.0


def is_deferral_due() -> bool:
    """At once with torchvision, after some work with Pillow alone, and never with neither.

    Deferral changes no batch, so it may begin at any one.
    """
    if "torchvision" in sys.modules:
        return True
    if "PIL.Image" not in sys.modules:
        return False
    return _cpu_time_at_first_fetch() + _SECONDS_WITHOUT_DEFERRAL <= time.process_time()


@cache
def _cpu_time_at_first_fetch() -> float:
    return time.process_time()


def may_be_known(dataset: Any) -> bool:
    """False only where `recognise` would refuse the dataset. It imports nothing."""
    if "torchvision" in sys.modules:
        return True
    if isinstance(dataset, Subset):
        return may_be_known(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return all(map(may_be_known, dataset.datasets))
    packs = sys.modules.get("fastload._pack.dataset")
    return packs is not None and isinstance(dataset, packs.PackedDataset)
