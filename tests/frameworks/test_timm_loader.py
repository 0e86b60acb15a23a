import pytest
import torch

import fastload
from fastload import FastLoader

timm_data = pytest.importorskip("timm.data")


@pytest.mark.parametrize(
    "options",
    [
        {"use_prefetcher": False},
        {"use_prefetcher": True},
        {"use_prefetcher": False, "use_multi_epochs_loader": True},
    ],
)
def test_create_loader(photos, options):
    def created():
        plain = {"mean": (0, 0, 0), "std": (1, 1, 1), "device": torch.device("cpu")}
        return timm_data.create_loader(photos, (3, 32, 32), 8, num_workers=1, **plain, **options)

    expected = list(created())
    with fastload.patch():
        loader = created()
    assert isinstance(getattr(loader, "loader", loader), FastLoader)
    for ours, theirs in zip([*loader, *loader], expected * 2, strict=True):
        assert torch.equal(ours[0], theirs[0])
        assert torch.equal(ours[1], theirs[1])
