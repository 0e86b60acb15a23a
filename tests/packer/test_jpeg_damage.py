import numpy as np
import pytest
from PIL import Image, ImageFile
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

from fastload import PackedDataset, _core, pack
from fastload._packer.jpeg_damage import find_damage
from support.awkward import encode, odd_jpegs, read_tree, write_tree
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


@pytest.mark.parametrize("size", [16, None])
def test_long_padding_is_kept_with_a_note(tmp_path, size):
    data, rng = encode(photo(0)), np.random.default_rng(0)
    files = {
        f"{count}/1.jpg": data[:-2] + bytes(rng.integers(0, 255, count).tolist()) + data[-2:]
        for count in (0, 65, 1400)
    }
    summary = pack(write_tree(tmp_path / "src", files), tmp_path / "out", size=size, raw=bool(size))
    assert [reason[:14] for _, reason in summary.notes] == ["kept as padded"] * 2
    images = [image.tobytes() for image, _ in PackedDataset(tmp_path / "out")]
    assert images == images[:1] * 3


@pytest.mark.parametrize("by_flag", [True, False])
@pytest.mark.parametrize("size", [256, None])
def test_cut_files_that_pillow_is_set_to_load_are_kept(tmp_path, monkeypatch, by_flag, size):
    files = {f"{kind}/1.{kind}": encode(photo(0), kind)[:2000] for kind in ("jpeg", "png", "bmp")}
    src = write_tree(tmp_path / "src", files)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        expected = [image.tobytes() for image, _ in ImageFolder(src)]
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", not by_flag)
        pack(src, tmp_path / "out", load_truncated=by_flag, size=size)
        assert ImageFile.LOAD_TRUNCATED_IMAGES is not by_flag
    assert [image.tobytes() for image, _ in PackedDataset(tmp_path / "out")] == expected


def test_the_limit_of_pixels_is_pillows_unless_given(tmp_path, monkeypatch):
    files = {"a/1.jpg": encode(photo(0, 10, 10)), "a/2.jpg": encode(photo(0, 20, 20))}
    src = write_tree(tmp_path / "src", files | {"a/3.png": encode(photo(0, 20, 20), "PNG")})
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for limit, count in ("auto", 1), (399, 1), (400, 3), (None, 3):
        assert pack(src, tmp_path / str(limit), max_pixels=limit).samples == count
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("size", [256, None])
def test_loading_cut_files_changes_nothing_for_sound_ones(awkward_tree, tmp_path, size):
    for flag in True, False:
        pack(awkward_tree, tmp_path / str(flag), load_truncated=flag, size=size)
    assert read_tree(tmp_path / "True") == read_tree(tmp_path / "False")
