import pytest
import torch

from fastload import FastLoader
from support.placing import PlacementChecks


class TestOnTheCpu(PlacementChecks):
    @pytest.fixture
    def device(self):
        return "cpu"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "gpu"}, ValueError, "device='gpu' is not a device"),
        ({"device": "cuda:99"}, RuntimeError, "device='cuda:99' needs a GPU.*device='cpu'"),
        ({"dtype": torch.int8}, ValueError, "dtype must be one of"),
        ({"memory_format": "NHWC"}, ValueError, "memory_format must be one of"),
    ],
)
def test_bad_keywords_fail_at_once(options, error, message):
    with pytest.raises(error, match=message):
        FastLoader(range(4), **options)
