"""A loader never spoils a CUDA graph that another thread is capturing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from fastload._device import graph_capture


@pytest.fixture
def graph(monkeypatch):
    """Stands in for torch's class, which needs a GPU."""

    class Graph:
        began = threading.Event()

        def capture_begin(self, fails=False):
            if fails:
                raise RuntimeError("cannot capture")
            self.began.set()

        def capture_end(self):
            raise RuntimeError("the capture was spoiled")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    graph_capture.watch_captures.__wrapped__()
    return Graph()


def is_clear():
    with graph_capture.between_captures(0) as answer:
        return answer


def test_a_capture_is_seen_from_its_beginning_to_its_end_however_either_goes(graph):
    with pytest.raises(RuntimeError, match="cannot"):
        graph.capture_begin(fails=True)
    assert is_clear()
    graph.capture_begin()
    assert not is_clear()
    with pytest.raises(RuntimeError, match="spoiled"):
        graph.capture_end()
    assert is_clear()


def test_no_capture_begins_while_a_fence_is_recorded(graph):
    with graph_capture.between_captures(0):
        threading.Thread(target=graph.capture_begin).start()
        assert not graph.began.wait(0.1)
    assert graph.began.wait(60)
    with pytest.raises(RuntimeError, match="spoiled"):
        graph.capture_end()


def images(folder, **options):
    dataset = ImageFolder(folder, v1.Compose([v1.CenterCrop(128), v1.ToTensor()]))
    return FastLoader(dataset, 2, sampler=list(range(30)) * 4, **{"num_workers": 2, **options})


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["global", "thread_local"])
@pytest.mark.parametrize(
    "options",
    [
        {"engine": "workers", "pin_memory": True},
        {"engine": "native", "pin_memory": True},
        {"engine": "workers", "device": "cuda"},
        {"engine": "native", "device": "cuda"},
        {"engine": "inline", "device": "cuda", "num_workers": 0},
        {"decode": "cuda"},
        {"decode": "nvjpeg"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_another_thread_may_iterate_during_a_capture(photo_folder, options, mode):
    def take(count):
        return [labels for _, labels in islice(batches, count)]

    batches, total = iter(images(photo_folder, **options)), torch.zeros((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as other:
        labels = other.submit(take, 4).result()
        with torch.cuda.graph(graph, capture_error_mode=mode):
            total += 1
            labels += other.submit(take, 20).result()
        labels += other.submit(take, 100).result()
    graph.replay()
    assert total.item() == 1
    assert torch.cat(labels).tolist() == ImageFolder(photo_folder).targets * 4


@pytest.mark.gpu
@pytest.mark.parametrize("decode", ["cuda", "dali", "nvjpeg"])
def test_a_capture_may_begin_while_a_decoder_has_batches_in_flight(photo_folder, decode):
    if decode == "dali":
        pytest.importorskip("nvidia.dali")
    total, stream = torch.zeros((), device="cuda"), torch.cuda.Stream()
    for _ in images(photo_folder, decode=decode):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):  # Not `torch.cuda.graph`, which first waits for the GPU.
            graph.capture_begin()
            for _ in range(200):
                total += 1
            graph.capture_end()
        graph.replay()
    assert total.item() == 60 * 200
