import signal
import tempfile

import pytest

from fastload._diagnose.measure.scratch import scratch_folder
from support.systems import IS_WINDOWS, needs_signals

HANG_UP = signal.SIGBREAK if IS_WINDOWS else signal.SIGHUP


@pytest.mark.parametrize(
    ("number", "error"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit), (HANG_UP, SystemExit)],
)
def test_a_signal_removes_the_folder(number, error):
    default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    inherited = signal.signal(number, default)
    try:
        with pytest.raises(error), scratch_folder() as folder:
            (folder / "file").touch()
            signal.raise_signal(number)
        assert signal.getsignal(number) == default
    finally:
        signal.signal(number, inherited)
    assert not folder.exists()


def test_it_is_never_inside_the_users_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with pytest.raises(ValueError, match="set TMPDIR"), scratch_folder(outside=tmp_path):
        pass
    assert not list((tmp_path / "tmp").iterdir())


@needs_signals
def test_dying_workers_cannot_interrupt_the_clean_up():
    def complain(*_):
        raise RuntimeError("a worker was killed")

    before = signal.signal(signal.SIGCHLD, complain)
    try:
        with pytest.raises(SystemExit), scratch_folder():
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                signal.raise_signal(signal.SIGCHLD)
    finally:
        signal.signal(signal.SIGCHLD, before)
