"""The CPU's share under decode="cuda", against loops whose speed at each share is known."""

from collections import Counter

import pytest

from fastload._engines.gpu.cpu_share import cpu_shares


def thirds_chosen(seconds_by_thirds, threads=16, batches=3000):
    """Each batch takes the time of the share that was chosen four batches earlier."""
    shares, now = cpu_shares(threads), 0.0
    chosen = [round(3 * next(shares))] * 4
    for number in range(batches):
        now += seconds_by_thirds(number)[chosen[-4]] + 5 * (number % 37 == 0)
        chosen.append(round(3 * shares.send(now)))
    return chosen


@pytest.mark.parametrize(
    ("seconds", "best"),
    [
        ((1, 0.97, 0.94, 1.2), 2),
        ((1, 0.97, 1.4, 2), 1),
        ((1, 2, 4, 6), 0),
        ((1, 0.999, 0.998, 0.997), 0),
        ((1, 1, 1.001, 0.96), 3),
    ],
)
def test_the_fastest_share_is_kept_and_a_tie_spares_the_cores(seconds, best):
    assert Counter(thirds_chosen(lambda _: seconds))[best] > 2650


def test_batches_that_arrive_in_bursts_count_by_their_average():
    """With a third on the CPU, most come sooner than on the GPU alone, and the rest much later."""
    chosen = thirds_chosen(lambda batch: (1, 3 if batch % 4 == 0 else 0.6, 4, 6))
    assert Counter(chosen)[0] > 2650


def test_it_notices_when_the_cores_are_no_longer_spare():
    chosen = thirds_chosen(lambda batch: (1, 0.9, 0.8, 1) if batch < 200 else (1, 2, 4, 6))
    assert (chosen[150], chosen[1000]) == (2, 0)


def test_few_cores_are_never_tried():
    assert set(thirds_chosen(lambda _: (1, 0.5, 0.2, 0.1), threads=4)) == {0}
