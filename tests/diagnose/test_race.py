import multiprocessing

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from fastload._diagnose.bench.race import Contender, Result, Settings, Spread, race
from fastload._diagnose.measure.timing import Turn

SETTINGS = Settings(workers=2, batch_size=4, turns=2, seconds=0, device="cpu")
DATASET = TensorDataset(torch.zeros(6, 1), torch.zeros(6))


class Failing:
    def __init__(self, message):
        self.message = message

    def __len__(self):
        return 4

    def __getitem__(self, index):
        raise RuntimeError(self.message)


def test_contenders_alternate_under_the_same_settings():
    passes = []

    class Recording(DataLoader):
        def __iter__(self):
            passes.append((len(self.dataset), self.num_workers, self.batch_size))
            return super().__iter__()

    other = TensorDataset(torch.zeros(9, 1), torch.zeros(9))
    results = race(
        {"a": Contender(Recording, DATASET), "b": Contender(Recording, other)}, SETTINGS, print
    )
    assert passes[-4:] == [(6, 2, 4), (9, 2, 4)] * 2
    assert [turn.timed_images for turn in results["a"].turns] == [16, 16]


@pytest.mark.parametrize(
    ("message", "error", "expected"),
    [
        ("unable to allocate shared memory(shm) for file", OSError, "--shm-size"),
        ("something else", ValueError, r'"bad" stopped with RuntimeError: something else \(test_r'),
    ],
)
def test_a_failure_is_reported_and_stops_the_other_workers(message, error, expected):
    before = set(multiprocessing.active_children())
    contenders = {
        "good": Contender(DataLoader, DATASET),
        "bad": Contender(DataLoader, Failing(message)),
    }
    with pytest.raises(error, match=expected):
        race(contenders, SETTINGS, print)
    assert set(multiprocessing.active_children()) <= before


def test_a_ratio_pairs_the_turns():
    def result(*speeds):
        return Result(
            Spread.of(speeds), Spread.of([1]), [Turn(s, 1, 1) for s in speeds], None, None
        )

    assert result(400, 900, 200).times(result(100, 300, 100)) == Spread(median=3, min=2, max=4)
