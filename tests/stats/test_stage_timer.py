"""Threads that share an inline iterator share its timer."""

from concurrent.futures import ThreadPoolExecutor

from fastload._stats.stage_timer import StageTimer


def test_another_threads_batch_does_not_reach_this_ones_sums():
    timer = StageTimer()

    def time_a_batch():
        timer.start()
        sum(range(100_000))
        timer.samples_fetched()
        timer.stop()

    with ThreadPoolExecutor(1) as other:
        other.submit(time_a_batch).result()
        assert timer.take() == {"read": 0, "transform": 0, "copy": 0}
        assert other.submit(timer.take).result()["transform"] > 0
