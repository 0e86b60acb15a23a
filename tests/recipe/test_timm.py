"""timm's transforms against timm."""

import numpy as np
import pytest
import torch
from PIL import Image

from support.pictures import photo
from support.twins import Input, coordinates, fingerprint, seed_everything

data = pytest.importorskip("timm.data")
policies, steps = data.auto_augment, data.transforms

IMAGE = photo(0, 45, 38).point(lambda level: 20 + level * 3 // 4)
WARPS = ("Rotate", "Shear", "Translate")


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("magnitude", [0, 3.7, 14])
@pytest.mark.parametrize("name", sorted(set(policies.NAME_TO_OP) - {"GaussianBlurRand"}))
def test_every_operation(name, magnitude, mode):
    source = Input(IMAGE.convert(mode))
    options = {"img_mean": (124, 116, 104)[: source.channels], "translate_const": 21}
    op = policies.AugmentOp(name, 1, magnitude, {**options, "magnitude_max": 12})
    seed_everything()
    # The sign and the interpolation are drawn, which makes up to four outcomes.
    count = 40 if name.startswith(WARPS) else 14
    ours = torch.stack(source.ours(op, count)).flatten(1).float()
    theirs = torch.stack([source.theirs(op) for _ in range(count)]).flatten(1).float()
    distances = torch.cdist(ours, theirs, p=float("inf"))
    assert max(distances.amin(0).max(), distances.amin(1).max()) == 0


@pytest.mark.parametrize(
    "step",
    [
        policies.rand_augment_transform("rand-m9-mstd0.5-inc1", {}),
        policies.rand_augment_transform("rand-m7-n3-p0.8-mstd101", {}),
        policies.rand_augment_transform("rand-m6-n4-p1-tweights", {}),
        policies.auto_augment_transform("originalr-mstd0.5", {"translate_const": 9}),
        policies.auto_augment_transform("v0", {"translate_const": 9}),
        policies.auto_augment_transform("3a", {"translate_const": 9}),
        policies.AugmentOp("Brightness", 0.7, 8, {"magnitude_std": 2}),
        policies.AugmentOp("GaussianBlurRand", 1, 8),
        steps.RandomCropOrPad((44, 40), padding_mode="reflect"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_draws(step):
    Input(IMAGE).assert_same_draws(step, fingerprint)


def test_random_crop_draws_its_place_and_its_interpolation():
    locate = steps.RandomResizedCropAndInterpolation(64, interpolation="nearest")
    Input(coordinates(60, 40)).assert_same_draws(
        locate, lambda r: r[:2, ::63, ::63].flatten().tolist()
    )
    # Only bicubic overshoots.
    stripes = Image.fromarray(np.tile(np.uint8([50, 50, 200, 200]), (12, 3)))
    either = steps.RandomResizedCropAndInterpolation(30, (1, 1), (1, 1), "random")
    Input(stripes).assert_same_draws(either, lambda result: [int(result.max() > 205)])


def test_resize_keep_ratio_draws():
    step = steps.ResizeKeepRatio(
        (30, 50), 0.3, random_scale_prob=0.5, random_scale_area=True, random_aspect_prob=0.7
    )
    Input(IMAGE).assert_same_draws(step, lambda result: list(result.shape))


@pytest.mark.parametrize(("mode", "most"), [("const", 1), ("rand", 1), ("pixel", 3)])
def test_erasing_draws(mode, most):
    def measure(result):
        erased = result[:, result[0] != 1]
        first = erased[:, 0].tolist() if erased.numel() else [9] * 3
        return [erased.shape[1], len(erased.unique()), *first, first[0] - first[1]]

    erase = data.random_erasing.RandomErasing(0.8, mode=mode, max_count=most, device="cpu")
    transform = steps.transforms.Compose([steps.MaybeToTensor(), erase])
    Input(Image.new("RGB", (30, 20), "white")).assert_same_draws(transform, measure)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"crop_mode": "squash", "crop_border_pixels": 7},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"input_size": (3, 48, 80)},
        {"use_prefetcher": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [(131, 90), (77, 140)])
def test_evaluation(options, size):
    source, transform = (
        Input(photo(1, *size)),
        data.create_transform(**{"input_size": 64, **options}),
    )
    source.assert_equal(transform)


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"},
        {"color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.2, "vflip": 0.5},
        {"train_crop_mode": "rkrc", "interpolation": "random", "use_prefetcher": True},
    ],
    ids=str,
)
def test_training(options):
    transform = data.create_transform(24, is_training=True, **options)
    assert Input(IMAGE).compile(transform).recipe.size == (24, 24)
    Input(IMAGE).assert_same_draws(transform, lambda r: fingerprint(r * 1.0 * 50), count=700)


def test_what_stays_in_python_is_named():
    def obstacle(step):
        return Input(IMAGE).compile(step).obstacle

    own = policies.AugmentOp("Rotate")
    own.aug_fn = lambda image, *_, **__: image
    assert obstacle(policies.RandAugment([own])) == "RandAugment has its own aug_fn for Rotate"
    mixed = data.create_transform(24, is_training=True, auto_augment="augmix-m5")
    assert obstacle(mixed) == "AugMixAugment has no native form"
    assert "img_mean=128" in obstacle(policies.AugmentOp("Rotate", hparams={"img_mean": 128}))
