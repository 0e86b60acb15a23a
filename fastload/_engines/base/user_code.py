"""Runs the user's `target_transform` or `collate_fn` on the training thread as a worker would."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fastload._epoch.seeds import EpochSeed
from fastload._platform import interrupts


@contextmanager
def seeded(key: int, position: int) -> Iterator[None]:
    """Give the block generators of its own, and leave the caller's unmoved. Ctrl-C may end it."""
    seed = EpochSeed(key, position).key()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)
    try:
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        with interrupts.allowed:
            yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
