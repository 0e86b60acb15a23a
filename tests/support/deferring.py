"""A hand-written dataset, and a way to see what the core does for it."""

import random
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fastload import FastLoader, _core
from support.programs import facts


class Custom(Dataset):
    def __init__(self, get, items):
        self.get, self.items = get, list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.get(self.items[index])


def files_of(folder, count=12):
    return [str(path) for path in sorted(folder.glob("*/*"))[:count]]


def described(batch):
    if isinstance(batch, dict):
        return {name: described(value) for name, value in batch.items()}
    if isinstance(batch, list | tuple):
        return type(batch), [described(value) for value in batch]
    return facts(batch)


def epoch_of(loader):
    """From a fixed seed. Every batch is held until the end, so one that is overwritten shows."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    return described(list(loader)), torch.rand(1).item()


def assert_as_dataloader(dataset, batch_size=4, **options):
    """`dataset` may be a function, to give each loader its own."""
    stock, ours = (
        kind(dataset() if callable(dataset) else dataset, batch_size, **options)
        for kind in (DataLoader, FastLoader)
    )
    assert ours.explain().engine in ("inline", "workers")
    expected = epoch_of(stock)
    assert epoch_of(ours) == expected


class Run(NamedTuple):
    decodes: bool
    ops: list[str]
    address: int


def spy_on_core(monkeypatch):
    """Returns a list that gains an entry each time that deferred pixels are computed."""
    runs, real = [], _core.Program

    class Program:
        def __init__(self, ops, *rest):
            self.names, self.program = [op.name for op in ops], real(ops, *rest)

        def run_into(self, sample, address, size):
            runs.append(Run(isinstance(sample, bytes), self.names, address))
            return self.program.run_into(sample, address, size)

    monkeypatch.setattr(_core, "Program", Program)
    return runs
