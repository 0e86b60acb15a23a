import numpy as np
import pytest
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

from fastload import PackedDataset, _core, pack
from fastload._packer.jpeg_damage import find_damage
from support.awkward import encode, odd_jpegs, write_tree
from support.pictures import photo


@pytest.mark.parametrize("options", [{"size": 16, "raw": True}, {}, {"size": None}])
def test_odd_but_sound_jpegs_are_kept(tmp_path, options):
    src = write_tree(tmp_path / "src", odd_jpegs())
    assert pack(src, tmp_path / "out", **options).skipped == []
    for (ours, _), (theirs, _) in zip(
        PackedDataset(tmp_path / "out"), ImageFolder(src), strict=True
    ):
        difference = np.asarray(ours, int) - np.asarray(Resize(min(ours.size))(theirs))
        assert np.abs(difference).max() <= (2 if "raw" in options else 0)


@pytest.mark.parametrize("subsampling", [0, 2])
def test_padding_of_any_short_length_and_value_is_sound(subsampling):
    rng = np.random.default_rng(0)
    for length in range(1, 33):
        data = encode(photo(length), subsampling=subsampling)
        junk = bytes(rng.integers(0, 255, length).tolist())
        assert find_damage(data[:-2] + junk + data[-2:]) is None


def test_garbling_that_looks_like_padding_is_mostly_caught():
    rng = np.random.default_rng(0)
    data = encode(photo(0, 320, 240), quality=92)
    verdicts = []
    for start in rng.integers(1000, len(data) - 1000, 300).tolist():
        garbled = data[:start] + bytes(rng.integers(0, 255, 64).tolist()) + data[start + 64 :]
        if "extraneous" in (_core.check_jpeg(garbled) or ""):
            verdicts.append(find_damage(garbled) is not None)
    assert len(verdicts) > 30
    assert np.mean(verdicts) > 0.9


def test_a_zeroed_tail_is_not_padding():
    data = encode(photo(0, 320, 240), quality=92)
    zeroed = data[:-4098] + bytes(40_000) + data[-2:]
    assert "extraneous" in find_damage(zeroed)


def test_padding_does_not_hide_later_damage():
    padded = odd_jpegs()["odd/zeros_after_each_scan.jpg"]
    assert "extraneous" in _core.check_jpeg(padded[:-60])
    assert find_damage(padded[:-60])
    assert find_damage(padded[:-60] + b"\xff\xd9")
