"""Every test in this folder runs on every engine, through the `engine` fixture."""

import pytest
import torch

from support.engines import ENGINES, Engine, numbered_folder


def _case(name):
    marks = [pytest.mark.contract, *[pytest.mark.gpu] * ENGINES[name].is_on_gpu]
    return pytest.param(name, marks=marks)


@pytest.fixture(params=map(_case, ENGINES))
def engine(request, monkeypatch) -> Engine:
    engine = ENGINES[request.param]
    if engine.name == "dali":
        pytest.importorskip("nvidia.dali")
    if not engine.is_on_gpu:
        monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
    torch.manual_seed(0)
    return engine


@pytest.fixture
def folder(tmp_path):
    """Twelve images, each of which is its own class. The test may change them."""
    return numbered_folder(tmp_path / "images", 12)
