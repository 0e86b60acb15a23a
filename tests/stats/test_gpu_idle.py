"""`wait_fraction` counts only the waiting during which the GPU had run dry."""

import subprocess
import sys
import time

import pytest
import torch

from fastload import FastLoader

pytestmark = pytest.mark.gpu


def slow_loader(seconds, **options):
    def collate(batch):
        time.sleep(seconds)
        return torch.tensor(batch)

    return FastLoader(range(30), collate_fn=collate, **options)


@pytest.fixture
def step():
    """Queues about that many seconds of GPU work, and returns at once."""
    torch.cuda._sleep(1000)
    torch.cuda.synchronize()
    began = time.perf_counter()
    torch.cuda._sleep(200_000_000)
    torch.cuda.synchronize()
    rate = 200_000_000 / (time.perf_counter() - began)
    return lambda seconds: torch.cuda._sleep(int(seconds * rate))


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(("load", "compute", "low", "high"), [(10, 40, 0, 0.2), (40, 4, 0.6, 1)])
def test_waiting_while_the_gpu_works_is_not_counted(step, device, load, compute, low, high):
    """The host spends nearly all of its time in next(), in both cases."""
    loader = slow_loader(load / 1000, device=device)
    for _ in loader:
        step(compute / 1000)
    torch.cuda.synchronize()
    assert low <= loader.stats().wait_fraction <= high


def test_a_graph_capture_survives_next_and_stats():
    loader, total = slow_loader(0), torch.zeros((), device="cuda")
    batches, graph = iter(loader), torch.cuda.CUDAGraph()
    for _ in range(7):
        next(batches)
    with torch.cuda.graph(graph):
        for _ in range(3):
            next(batches)
            total += 1
        assert loader.stats().batches == 10
    graph.replay()
    assert total.item() == 3


def test_stats_never_initialise_cuda():
    script = (
        "import torch, fastload; loader = fastload.FastLoader(range(20)); list(loader)\n"
        "loader.stats(); assert not torch.cuda.is_initialized()\n"
        "torch.cuda.init(); before = torch._C._cuda_hasPrimaryContext(0); list(loader)\n"
        "loader.stats(); assert torch._C._cuda_hasPrimaryContext(0) == before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pinned_batches_count_as_the_rings(photo_folder):
    from torchvision import datasets, transforms

    crop = transforms.Compose([transforms.CenterCrop(32), transforms.ToTensor()])
    loader = FastLoader(datasets.ImageFolder(photo_folder, crop), 10, pin_memory=True)
    held = list(loader)
    assert loader.stats().ring_bytes_in_use == sum(images.nbytes for images, _ in held)
    del held
    assert loader.stats().ring_bytes_in_use == 0
