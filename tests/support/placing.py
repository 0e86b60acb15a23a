"""Checks of `device`, `dtype` and `memory_format` that hold on the CPU and on a GPU alike."""

import dataclasses
from collections import OrderedDict, namedtuple

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.pictures import MEAN, STD

Pair = namedtuple("Pair", "left right")
NORMALISED = [v1.CenterCrop((32, 40)), v1.ToTensor(), v1.Normalize(MEAN, STD)]


@dataclasses.dataclass(frozen=True)
class Box:
    values: torch.Tensor
    name: str


def nested_batch(numbers):
    values = torch.tensor(numbers, dtype=torch.float32)
    return OrderedDict(
        pair=Pair(values.expand(2, 3, 4, -1), values + 1000.5),
        more=[Box(values[None], "box"), (values.long()[None], "text", None)],
        sequences=pack_sequence([values[:, None]]),
    )


class FailsAtFour:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 4:
            raise KeyError("four")
        return index


class PlacementChecks:
    """A subclass gives the `device` fixture."""

    @pytest.mark.parametrize("engine", ["native", "workers", "inline"])
    @pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
    @pytest.mark.parametrize("memory_format", [None, torch.channels_last])
    def test_images_arrive_as_asked(self, photo_folder, device, engine, dtype, memory_format):
        dataset = ImageFolder(photo_folder, v1.Compose(NORMALISED))
        options = {"device": device, "dtype": dtype, "memory_format": memory_format}
        ours = FastLoader(dataset, 8, num_workers=int(engine != "inline"), engine=engine, **options)
        assert len(iter(ours)) == 4
        for (images, labels), expected in zip(ours, DataLoader(dataset, 8), strict=True):
            wanted = expected[0].to(device, dtype, memory_format=memory_format)
            torch.testing.assert_close(images, wanted, check_stride=True)
            torch.testing.assert_close(labels, expected[1].to(device))

    @pytest.mark.parametrize(
        "other",
        [
            [v1.CenterCrop((32, 40)), v1.ToTensor()],
            [v1.ToTensor(), v1.Resize((32, 40)), v1.Normalize(MEAN, STD)],
        ],
    )
    def test_members_of_a_concatenation_keep_their_own_values(self, photo_folder, device, other):
        dataset = ConcatDataset(
            [ImageFolder(photo_folder, v1.Compose(s)) for s in (NORMALISED, other)]
        )
        loader = FastLoader(dataset, 60, engine="native", device=device, dtype=torch.float16)
        expected = next(iter(DataLoader(dataset, 60)))[0].to(device, torch.float16)
        torch.testing.assert_close(next(iter(loader))[0], expected, rtol=0, atol=3e-3)

    def test_bytes_stay_bytes(self, photo_folder, device):
        dataset = ImageFolder(photo_folder, v1.Compose([v1.CenterCrop(32), v1.PILToTensor()]))
        images, _ = next(iter(FastLoader(dataset, 4, device=device, dtype=torch.float16)))
        torch.testing.assert_close(images, next(iter(DataLoader(dataset, 4)))[0].to(device))

    def test_nested_batches_keep_their_shape(self, device):
        options = {"device": device, "dtype": torch.bfloat16, "memory_format": torch.channels_last}
        batch = next(iter(FastLoader(range(5), 5, collate_fn=nested_batch, **options)))
        (images, targets), (box, (counts, *others)), sequences = batch.values()
        assert (type(batch), type(batch["pair"]), box.name) == (OrderedDict, Pair, "box")
        assert others == ["text", None]
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert targets.tolist() == [1000.5, 1001.5, 1002.5, 1003.5, 1004.5]
        tensors = (images, box.values, sequences.data, counts)
        assert [each.dtype for each in tensors] == [torch.bfloat16] * 3 + [torch.int64]
        assert {each.device.type for each in (*tensors, targets)} == {device}
        assert sequences.batch_sizes.device.type == "cpu"

    def test_an_error_comes_at_its_own_batch(self, device):
        batches = iter(FastLoader(FailsAtFour(), 2, device=device))
        assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
        with pytest.raises(KeyError, match="four"):
            next(batches)
        assert [batch.tolist() for batch in batches] == [[6, 7]]
