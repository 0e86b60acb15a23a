import functools

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.gpu_decoding import TRAIN, DecoderChecks, assert_close_to_cpu, seeded

pytestmark = pytest.mark.gpu


class OnTheGpu(DecoderChecks):
    def test_gpu_memory_is_flat_across_epochs(self, photo_folder, options):
        dataset = ImageFolder(photo_folder, v1.Compose([v1.RandomResizedCrop(224), v1.ToTensor()]))
        dataset.samples *= 40
        loader, used = seeded(dataset, 64, **options), []
        for _ in range(8):
            for images, _ in loader:
                assert images.is_cuda
            torch.cuda.synchronize()
            used.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
        assert used[-1][0] <= used[2][0]
        assert used[-1][1] <= used[2][1] + 3 * 64 * images[0].nbytes

    def test_a_batch_outlives_its_reference_while_a_stream_still_reads_it(
        self, photo_folder, options
    ):
        dataset = ImageFolder(photo_folder, TRAIN)
        list(seeded(dataset, 1, **options))
        copies = []
        with torch.cuda.stream(torch.cuda.Stream()):
            for images, labels in seeded(dataset, 1, **options):
                torch.cuda._sleep(50_000_000)
                copies.append((images.clone(), labels.clone()))
        torch.cuda.synchronize()
        assert_close_to_cpu(copies, seeded(dataset, 1))


class TestDali(OnTheGpu):
    @pytest.fixture
    def options(self):
        pytest.importorskip("nvidia.dali")
        return {"decode": "dali"}


class TestNvjpeg(OnTheGpu):
    @pytest.fixture
    def options(self):
        return {"decode": "nvjpeg"}


@functools.cache
def cached_apart(function):
    """One cache for all tests, since an nvJPEG handle keeps its GPU memory for good."""
    return functools.cache(function)


class TestNvjpegWithoutJpegHardware(OnTheGpu):
    @pytest.fixture
    def options(self, monkeypatch):
        from fastload._engines.gpu import nvjpeg

        monkeypatch.setattr(nvjpeg, "_ALLOW_HARDWARE", False)
        monkeypatch.setattr(nvjpeg, "_gpu", cached_apart(nvjpeg._gpu.__wrapped__))
        yield {"decode": "nvjpeg"}
        assert not nvjpeg._gpu(torch.device("cuda", torch.cuda.current_device())).uses_hardware
