"""Threads that share an inline iterator share its timer."""

from fastload._stats import stage_timer


def test_another_thread_may_start_a_batch_while_this_ones_is_being_timed(monkeypatch):
    timer = stage_timer.StageTimer()
    timer.start()

    def read_clocks_as_another_thread_starts():
        monkeypatch.undo()
        monkeypatch.setattr(stage_timer, "_WORTH_ASKING", float("inf"))
        timer.start()
        return 0.0, 0.0  # Behind the first reading, as another thread's clocks may be.

    monkeypatch.setattr(stage_timer, "running_and_queued", read_clocks_as_another_thread_starts)
    timer.samples_fetched()
    assert timer.take()["transform"] == 0
