"""AutoAugment, RandAugment, TrivialAugmentWide, containers and presets against torchvision."""

import pytest
import torch
from torchvision import datasets, models
from torchvision import transforms as v1
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from fastload import FastLoader
from support.native_runs import compile_whole
from support.pictures import MEAN, STD, assert_same_batches, photo
from support.twins import Input, fingerprint, seed_everything

IMAGE = photo(0, 45, 38).point(lambda level: 20 + level * 3 // 4)


def assert_same_outcomes(source, transform, count, tolerance):
    """Each result of one side is also a result of the other."""
    seed_everything()
    ours = torch.stack(source.ours(transform, count)).unique(dim=0).flatten(1).float()
    theirs = torch.stack([source.theirs(transform) for _ in range(count)]).unique(dim=0)
    distances = torch.cdist(ours, theirs.flatten(1).float(), p=float("inf"))
    assert distances.amin(dim=0).max() <= tolerance
    assert distances.amin(dim=1).max() <= tolerance
    assert len(ours) > 10


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    ("source", "mode", "fill", "knows_size"),
    [
        (Input(IMAGE), "nearest", None, False),
        (Input(IMAGE), "bicubic", (1, 2, 3), True),
        (Input(IMAGE.convert("L")), "bilinear", 128, False),
        (Input(IMAGE, is_tensor=True), "bilinear", None, False),
        (Input(IMAGE, is_tensor=True), "nearest", 50, True),
        (Input(IMAGE.convert("L"), is_tensor=True), "bilinear", 50, True),
    ],
)
def test_every_operation_of_rand_augment(version, source, mode, fill, knows_size):
    step = version.RandAugment(1, 11, interpolation=InterpolationMode(mode), fill=fill)
    transform = version.Compose([*[version.CenterCrop((30, 41))] * knows_size, step])
    tolerance = int(
        (source.is_tensor and mode != "nearest") or source.may_round_otherwise(transform)
    )
    assert_same_outcomes(source, transform, 250, tolerance)


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(("bins", "magnitude"), [(31, 9), (31, 30), (10, 3), (10, 6)])
def test_shifts_that_come_to_a_whole_number_of_pixels(version, bins, magnitude):
    """The longest shift is 150/331 of the side."""
    step = version.RandAugment(1, magnitude, bins)
    assert_same_outcomes(Input(photo(1, 331, 6)), step, 250, tolerance=0)


@pytest.mark.parametrize("version", [v1, v2])
def test_every_operation_and_magnitude_of_trivial_augment(version):
    assert_same_outcomes(Input(IMAGE), version.TrivialAugmentWide(3), 900, tolerance=0)


@pytest.mark.parametrize(
    "step",
    [
        v1.RandAugment(),
        v2.RandAugment(3, 20),
        v1.TrivialAugmentWide(),
        v2.TrivialAugmentWide(),
        v1.AutoAugment(),
        v2.AutoAugment(AutoAugmentPolicy.CIFAR10),
        v1.AutoAugment(AutoAugmentPolicy.SVHN),
        v1.RandomApply(torch.nn.ModuleList([v1.RandomInvert(0.5), v1.Pad(2)]), 0.3),
        v2.RandomApply([v2.Compose([v2.RandomApply([v2.Grayscale(3)])]), v2.Pad(1)], 0.8),
        v1.RandomChoice([v1.RandomInvert(1), v1.Pad(2), v1.Grayscale(3)], [5, 0, 2]),
        v2.RandomChoice([v2.CenterCrop(9), v2.CenterCrop(12), v2.Identity()]),
        v2.RandomOrder([v2.Pad(2), v2.RandomInvert(1), v2.CenterCrop(40)]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_draws(step):
    Input(IMAGE).assert_same_draws(step, fingerprint)


@pytest.mark.parametrize(
    ("step", "size"),
    [
        (v1.RandomApply([v1.ColorJitter(1)]), (8, 8)),
        (v1.RandomApply([v1.Pad(1)]), None),
        (v1.RandomApply([v1.Pad(1)], p=1), (10, 10)),
        (v1.RandomApply([v1.Pad(1), v1.RandomCrop(8)]), (8, 8)),
        (v2.RandomChoice([v2.Resize((4, 5)), v2.CenterCrop((4, 5))]), (5, 4)),
        (v2.RandomChoice([v2.Resize((4, 5)), v2.Identity()]), None),
        (v2.RandomOrder([v2.Pad(1), v2.CenterCrop(8)]), None),
        (v2.RandomOrder([v2.RandomInvert(), v2.CenterCrop(8)]), (8, 8)),
        (v2.RandomRotation(10, expand=True), None),
    ],
)
def test_the_size_is_known_only_if_every_image_has_it(step, size):
    assert compile_whole(v1.Compose([v1.CenterCrop(8), step])).size == size


@pytest.mark.parametrize("is_tensor", [False, True])
@pytest.mark.parametrize(
    "weights", [models.ResNet50_Weights.IMAGENET1K_V2, models.Swin_T_Weights.IMAGENET1K_V1], ids=str
)
def test_presets(weights, is_tensor):
    source, preset = Input(photo(0, 400, 300), is_tensor), weights.transforms()
    if is_tensor:  # Presets resize with v1, which converts to floats and back.
        scale = torch.tensor(STD)[:, None, None] * 255
        difference = (source.ours(preset)[0] - source.theirs(preset)) * scale
        assert difference.abs().max() < 1.001
        assert difference.count_nonzero() <= 0.01 * difference.numel()
    else:
        source.assert_equal(preset)


def test_a_whole_recipe_runs_natively_and_alike_on_any_number_of_threads(photo_folder):
    steps = [v2.RandomResizedCrop(32), v2.TrivialAugmentWide(), v2.GaussianBlur(5), v1.ToTensor()]
    steps += [v2.Normalize(MEAN, STD), v2.RandomErasing(value=100)]
    dataset = datasets.ImageFolder(photo_folder, v2.Compose(steps))

    def epoch(threads):
        torch.manual_seed(0)
        return list(FastLoader(dataset, batch_size=30, num_workers=threads, engine="native"))

    assert_same_batches(epoch(1), epoch(2))
    # One image's patch must not stay on its thread's canvas for the next.
    assert 5 < (epoch(1)[0][0] == 100).flatten(1).any(dim=1).sum() < 25
