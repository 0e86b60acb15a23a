import signal

import pytest

from fastload._platform import interrupts


def test_a_postponement_outlasts_the_last_listener(monkeypatch, default_sigint):
    """An epoch's workers, and with them its listener, end in the middle of a `next()`."""
    monkeypatch.setattr(interrupts, "_listeners", set())
    listener, steps = interrupts.Listener(), []
    with pytest.raises(KeyboardInterrupt), interrupts.Postponement():
        listener.close()
        signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    assert steps == ["finished"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
