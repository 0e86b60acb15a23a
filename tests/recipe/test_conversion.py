import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from support.native_runs import run_natively
from support.pictures import MEAN, STD, photo

CHAINS = [
    [v1.ToTensor()],
    [v1.PILToTensor()],
    [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    [v1.ToTensor(), v1.Normalize(0.5, 0.5, inplace=True)],
    [v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))],
    [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Normalize([0.1], [3])],
    [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomHorizontalFlip(1)],
    [v1.PILToTensor(), v1.ConvertImageDtype(torch.float64), v1.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([124, 116, 104], [58, 57, 57])],
    [v2.PILToTensor(), v2.ToDtype(torch.float16, scale=True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), v2.ToPureTensor()],
    [v2.ToImage(), v2.ToDtype(torch.int16, scale=True)],
    [v2.ToDtype(torch.float32, scale=True), v2.ToImage()],  # No effect on a PIL image.
]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [5, 64, 99])
@pytest.mark.parametrize("steps", CHAINS, ids=range(len(CHAINS)))
def test_values_equal_torchvisions_bit_for_bit(steps, width, interleaved):
    transform, image = v1.Compose(steps), photo(0, width, 40)
    ours = run_natively(transform, image, interleaved=interleaved)
    torch.testing.assert_close(ours, transform(image).as_subclass(torch.Tensor), rtol=0, atol=0)
