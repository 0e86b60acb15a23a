"""The dali engine's graph on DALI's CPU backend."""

import pytest

from support.gpu_decoding import DecoderChecks

pytest.importorskip("nvidia.dali")


class TestDaliOnTheCpu(DecoderChecks):
    @pytest.fixture
    def options(self, monkeypatch):
        monkeypatch.setattr("fastload._loader.loader.check_machine", lambda decode, device: None)
        return {"decode": "dali", "device": "cpu"}
