"""Bytes sent to a GPU become the very values that the CPU would have written."""

import pytest
import torch
from torchvision import transforms as v1

from fastload._device.placement import Levels, Placement
from fastload._engines.native.buffer_layout import _conversion
from support.native_runs import compile_whole
from support.pictures import MEAN, STD


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_level_converts_as_the_transform_does(device, memory_format, dtype):
    normalize = v1.Normalize(MEAN, STD)
    recipe = compile_whole(v1.Compose([v1.ToTensor(), normalize]))
    pixels = torch.arange(2 * 3 * 256).remainder(257).to(torch.uint8).view(2, 3, 8, 32)
    placement = Placement(torch.device(device), dtype, memory_format)
    images = placement.place(Levels(pixels, *_conversion(recipe, dtype)))
    assert images.is_contiguous(memory_format=placement.image_format)
    assert torch.equal(images.cpu(), normalize(pixels / 255).to(dtype))
