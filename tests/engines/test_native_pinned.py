import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.pictures import assert_same_batches

pytestmark = pytest.mark.gpu

AUGMENT = v1.Compose([v1.RandomResizedCrop(224), v1.ToTensor()])


def loader(folder, **options):
    generator = torch.Generator().manual_seed(0)
    dataset = ImageFolder(folder, AUGMENT)
    return FastLoader(dataset, 2, num_workers=2, generator=generator, engine="native", **options)


def test_batches_are_pinned_and_unchanged(photo_folder):
    batches = list(loader(photo_folder, pin_memory=True))
    assert all(images.is_pinned() and labels.is_pinned() for images, labels in batches)
    assert_same_batches(batches, loader(photo_folder))


def test_a_dropped_batch_waits_for_its_copy_on_a_side_stream(photo_folder):
    side, copies = torch.cuda.Stream(), []
    list(loader(photo_folder, pin_memory=True))  # Allocating would wait for the GPU, and hide it.
    with torch.cuda.stream(side):
        targets = torch.empty(15, 2, 3, 224, 224, device="cuda")
        torch.cuda._sleep(2_000_000_000)
    for target, (images, _) in zip(targets, loader(photo_folder, pin_memory=True), strict=True):
        with torch.cuda.stream(side):
            copies.append(target.copy_(images, non_blocking=True))
    torch.cuda.synchronize()
    assert_same_batches([copy.cpu() for copy in copies], [x for x, _ in loader(photo_folder)])
