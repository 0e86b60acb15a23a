"""RandomErasing against torchvision: where, with what, and through the steps after it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from support.draws import assert_same_distribution
from support.native_runs import compile_whole, run_recipe
from support.pictures import MEAN, STD, photo
from support.twins import Input, seed_everything

WHITE = Input(Image.new("RGB", (40, 30), "white"))
TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALIZE = v1.Normalize(MEAN, STD)
# A 4 x 5 patch in a 6 x 7 image has nine places.
SMALL = {"p": 1, "scale": (20 / 42, 20 / 42), "ratio": (1.25, 1.25)}


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), NORMALIZE, v1.RandomErasing(**SMALL)],
        [
            v1.RandomHorizontalFlip(1),
            v1.ToTensor(),
            v1.RandomErasing(**SMALL, value=0.3),
            NORMALIZE,
        ],
        [*TO_FLOAT, v2.RandomErasing(**SMALL, value=(1, -2, 0.1)), v2.ToPureTensor()],
        [*TO_FLOAT, v2.RandomErasing(**SMALL, value=0.7), v2.ToDtype(torch.uint8, scale=True)],
        [*TO_FLOAT, v2.RandomErasing(**SMALL, value=(1e-6, -0.7, 1e5)), v2.ToDtype(torch.float16)],
        [*TO_FLOAT, v2.ToDtype(torch.bfloat16), v2.RandomErasing(**SMALL, value=-0.3)],
        [*TO_FLOAT, v2.ToDtype(torch.float64), v2.RandomErasing(**SMALL, value=0.3)],
        [v2.Grayscale(), *TO_FLOAT[:1], v2.RandomErasing(**SMALL, value=9.7), *TO_FLOAT[1:]],
        [v2.RandomErasing(**SMALL, value=(1, 2, 3)), v2.RandomInvert(1), v1.ToTensor()],
        [v1.RandomHorizontalFlip(1), v1.PILToTensor(), v1.RandomErasing(**SMALL), v1.Pad(1)],
        [
            *TO_FLOAT,
            v2.RandomErasing(**SMALL, value=5),
            v2.RandomCrop((7, 6)),
            v2.CenterCrop((4, 3)),
            v2.RandomHorizontalFlip(1),
            v2.RandomVerticalFlip(1),
            v2.CenterCrop((3, 2)),
        ],
    ],
)
def test_the_same_outcomes_bit_for_bit(steps):
    def outcomes(results):
        return {(each.dtype, each.shape, each.double().numpy().tobytes()) for each in results}

    source, transform = Input(photo(0, 6, 7)), v1.Compose(steps)
    seed_everything()
    theirs = outcomes(source.theirs(transform) for _ in range(100))
    assert outcomes(source.ours(transform, 100)) == theirs
    assert len(theirs) > 1


def test_flips_after_it_move_the_patch():
    steps = [v1.ToTensor(), v1.RandomErasing(1, value="random")]
    flips = [v1.RandomHorizontalFlip(1), v1.RandomVerticalFlip(1)]
    plain, flipped = (WHITE.ours(v1.Compose(each))[0] for each in (steps, steps + flips))
    assert torch.equal(plain.flip(1, 2) == 1, flipped == 1)
    assert not torch.equal(plain == 1, flipped == 1)


def erased_box(result):
    rows, columns = np.nonzero((result[0] != 1).numpy())
    if not rows.size:
        return [-1] * 5
    return [rows.min(), columns.min(), np.ptp(rows), np.ptp(columns), rows.size]


@pytest.mark.parametrize(
    "step", [v1.RandomErasing(), v2.RandomErasing(0.9, (0.4, 1), (0.5, 4), "random")], ids=str
)
def test_draws(step):
    WHITE.assert_same_draws(v1.Compose([v1.ToTensor(), step]), erased_box)


@pytest.mark.parametrize("after", [[], [NORMALIZE], [v2.ToDtype(torch.float16)]], ids=str)
def test_noise(after):
    transform = v1.Compose([v1.ToTensor(), v1.RandomErasing(1, (0.3, 0.3), value="random"), *after])

    def noise(results):
        background = WHITE.theirs(v1.Compose([v1.ToTensor(), *after]))
        return torch.cat([r[:, (r != background).any(dim=0)].T for r in results]).double().numpy()

    seed_everything()
    ours = noise(WHITE.ours(transform, 60))
    assert_same_distribution(ours, noise(WHITE.theirs(transform) for _ in range(60)))
    neighbours = np.corrcoef(np.hstack([ours[1:], ours[:-1]]).T)
    assert np.abs(neighbours - np.eye(6)).max() < 0.04


@pytest.mark.parametrize("value", [(0.1, -3, 7), "random"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_dtype_and_layout_gives_the_cast_of_the_plain_result(dtype, value):
    steps = [v1.ToTensor(), NORMALIZE, v1.RandomErasing(1, value=value)]
    recipe, image = compile_whole(v1.Compose(steps)), photo(0)
    cast = run_recipe(recipe.as_dtype(dtype), image, interleaved=True)
    torch.testing.assert_close(cast, run_recipe(recipe, image).to(dtype), rtol=0, atol=0)


def test_only_erased_levels_can_be_normalised_on_the_gpu():
    erase = v2.RandomErasing()
    assert compile_whole(v1.Compose([erase, v1.ToTensor(), NORMALIZE])).ends_as_levels
    for step in (erase, v2.RandomApply([erase])):
        assert not compile_whole(v1.Compose([v1.ToTensor(), step, NORMALIZE])).ends_as_levels
