"""The GPU benchmark compares with DALI's best run, wherever that came."""

import pytest

from benchmarks.gpu.race import DaliSetting, Timing, race_dali

SLOW, FAST = DaliSetting(4, 1.0), DaliSetting(16, 0.65)


@pytest.mark.parametrize(
    "fast_rates",
    [(300, 200, 210, 190), (200, 300, 210, 190), (200, 190, 210, 300)],
    ids=["in its trial", "in the first turn", "in the last turn"],
)
def test_dali_counts_with_its_best_run_and_the_others_with_their_median(fast_rates):
    """Each stand-in for a loader yields its successive rates, and `measure` reads the next."""
    dali = {FAST: iter(fast_rates), SLOW: iter([100])}
    results = race_dali(
        dali.get,
        [FAST, SLOW],
        lambda: {"nvjpeg": iter([420, 600, 400])},
        lambda rates: Timing(next(rates), cores=8),
        turns=3,
    )
    assert results["DALI"]["images_per_second"] == 300
    assert results["DALI"]["threads_and_load"] == FAST
    trials = [trial["images_per_second"] for trial in results["DALI"]["trials"]]
    assert trials == [fast_rates[0], 100]
    expected = {"images_per_second": 420, "range": [400, 600], "cores": 8, "times_dali": 1.4}
    assert results["nvjpeg"] == expected
