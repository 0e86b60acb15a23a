import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.placing import PlacementChecks

pytestmark = pytest.mark.gpu


class TestOnTheGpu(PlacementChecks):
    @pytest.fixture
    def device(self):
        return "cuda"


@pytest.mark.parametrize("engine", ["native", "workers", "inline"])
def test_batches_are_ready_on_the_callers_stream_and_last_until_it_has_read_them(
    photo_folder, engine
):
    dataset = ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(700), v1.ToTensor()]))
    options = {"num_workers": int(engine != "inline"), "engine": engine}
    expected = torch.stack([images.sum() for images, _ in FastLoader(dataset, 2, **options)])
    for delay in (0, 50_000_000):
        with torch.cuda.stream(torch.cuda.Stream()):
            sums = []
            for images, _ in FastLoader(dataset, 2, device="cuda", **options):
                torch.cuda._sleep(delay)
                sums.append(images.sum())
            torch.testing.assert_close(torch.stack(sums).cpu(), expected, rtol=1e-4, atol=0)


def test_a_dataset_that_is_already_on_the_gpu():
    values = torch.arange(12.0, device="cuda").view(6, 2)
    batches = list(FastLoader(values, 2, device="cuda", dtype=torch.float16))
    assert torch.equal(torch.cat(batches), values.half())
