import itertools

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader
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


class Boxed:
    """As DETR's batches: only its own `to` knows where its tensor is."""

    def __init__(self, tensor):
        self.read = lambda: tensor

    def to(self, device):
        return Boxed(self.read().to(device))


class Tagged(torch.Tensor):
    def to(self, *arguments, **options):
        moved = super().to(*arguments, **options)
        moved.extra = self.extra.to(moved.device)
        return moved

    def pin_memory(self):
        return self


def tagged(values):
    tensor = torch.zeros(1).as_subclass(Tagged)
    tensor.extra = values
    return tensor


HIDING = {
    "object": (Boxed, lambda batch: batch.read()),
    "object in a dict": (lambda x: {"a": [Boxed(x)], "b": x}, lambda batch: batch["a"][0].read()),
    "subclass": (tagged, lambda batch: batch.extra),
    "coo": (lambda x: x.to_sparse(), lambda batch: batch._values()),
    "csr": (lambda x: x[None].to_sparse_csr(), lambda batch: batch.values()),
    "nested": (lambda x: torch.nested.nested_tensor([x]), lambda batch: batch.unbind()[0]),
    "jagged": (
        lambda x: torch.nested.nested_tensor([x], layout=torch.jagged),
        lambda batch: batch.values(),
    ),
    "packed sequence": (lambda x: pack_sequence([x[None]]), lambda batch: batch.data),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("engine", ["native", "inline"])
@pytest.mark.parametrize("kind", HIDING)
def test_what_hides_its_tensors_outlasts_the_step_that_reads_it(photo_folder, kind, engine):
    wrap, unwrap = HIDING[kind]
    numbers = itertools.count(1)
    loader = FastLoader(
        ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(8), v1.ToTensor()])),
        collate_fn=lambda _: wrap(torch.full((1 << 18,), float(next(numbers)))),
        num_workers=int(engine == "native"),
        engine=engine,
        device="cuda",
    )
    means = []
    for batch in loader:
        torch.cuda._sleep(20_000_000)
        means.append(unwrap(batch).mean())
        del batch
    assert torch.stack(means).tolist() == list(range(1, 31))


def test_an_inline_dataset_draws_in_turn_with_the_training_step():
    def run(kind, **options):
        torch.manual_seed(0)
        loader = kind(range(4), collate_fn=lambda _: torch.rand(()), **options)
        return [(batch.item(), torch.rand(()).item()) for batch in loader]

    assert run(FastLoader, device="cuda") == run(DataLoader)
