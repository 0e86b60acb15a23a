"""The DALI decoder's graph on DALI's CPU backend."""

import pytest

from support.gpu_decoding import DecoderChecks

pytest.importorskip("nvidia.dali")


class TestDaliOnTheCpu(DecoderChecks):
    @pytest.fixture
    def options(self, monkeypatch):
        monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
        return {"decode": "dali", "device": "cpu"}
