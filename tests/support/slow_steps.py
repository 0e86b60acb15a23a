"""Slow code for `stats()` to find. A spawned worker can import it without torchvision."""

import time

from torch.utils.data import default_collate


def slow_step(item):
    time.sleep(0.05)
    return item


def slow_collate(samples):
    return default_collate([slow_step(sample) for sample in samples])


class Slow:
    def __init__(self, length=8):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return slow_step(index)
