import subprocess
import sys
from collections import Counter

import pytest
import torch

from fastload._diagnose.measure.timing import Consumer, RepeatingSampler, Timer
from fastload._diagnose.measure.usage import tree_cpu_seconds
from support.systems import IS_WINDOWS

BATCH = 8


class SimulatedLoader:
    """Workers that each need `cost` seconds a batch, on a clock that only waiting moves."""

    def __init__(self, workers, cost, start_up=0.0, lost_batches=0):
        self.workers, self.cost, self.start_up, self.lost = workers, cost, start_up, lost_batches
        self.sampler = RepeatingSampler(5)
        self.now = 0.0

    def __iter__(self):
        begun = self.now + self.start_up
        for number in range(len(self.sampler) // BATCH - self.lost):
            self.now = begun + (number // self.workers + 1) * self.cost
            yield torch.zeros(BATCH, 1), torch.zeros(BATCH)

    def timer(self):
        consumer = Consumer(torch.device("cpu"))
        timer = Timer(self, self.sampler, consumer, BATCH, self.workers, lambda: self.now)
        timer.warm_up()
        return timer


@pytest.mark.parametrize("workers", [1, 2, 16])
@pytest.mark.parametrize("seconds", [0, 1.3, 7])
@pytest.mark.parametrize("start_up", [0, 5])
def test_bursts_and_start_up_do_not_bend_the_rate(workers, seconds, start_up):
    turn = SimulatedLoader(workers, cost=0.5, start_up=start_up).timer().take_turn(seconds)
    assert turn.images_per_second == pytest.approx(workers * BATCH / 0.5)


def test_a_turn_lasts_as_long_as_asked_and_at_least_two_bursts():
    timer = SimulatedLoader(workers=4, cost=0.5).timer()
    assert timer.take_turn(5).timed_images == 10 * 4 * BATCH
    assert timer.take_turn(0).timed_images == 2 * 4 * BATCH


def test_a_loader_that_loses_batches_gets_no_figure():
    timer = SimulatedLoader(workers=2, cost=0.5, lost_batches=1).timer()
    with pytest.raises(RuntimeError, match="gave 40 of 48 images"):
        timer.take_turn(0)


def test_the_sampler_goes_round_a_small_dataset_evenly():
    sampler = RepeatingSampler(10)
    sampler.length = 35
    indices = list(sampler)
    assert sorted(indices[:10]) == list(range(10)) != indices[:10]
    assert sorted(Counter(indices).values()) == [3] * 5 + [4] * 5


def test_cpu_time_includes_children_living_and_reaped():
    burn = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()"
    before = tree_cpu_seconds()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", burn], **pipes) as child:
        child.stdout.readline()
        living = tree_cpu_seconds()
        child.communicate(b"\n")
    assert living - before > 0.25
    assert tree_cpu_seconds() - before > 0.25 or IS_WINDOWS  # It forgets a child that has ended.
