"""An error costs its own batch, or with `on_error="skip"` its own sample."""

from pathlib import Path

import pytest
from PIL import Image

from support.engines import CROP, epoch_of, numbered, numbers_in, path_of

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


def refuse_four(label):
    if label == 4:
        raise KeyError("no fours")
    return label


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (Path.unlink, FileNotFoundError),
        (lambda path: path.write_bytes(b""), Image.UnidentifiedImageError),
        (truncate, OSError),
        (None, KeyError),
    ],
    ids=["missing", "empty", "truncated", "target_transform"],
)
def test_an_error_names_its_file_and_uses_up_its_own_batch(engine, folder, damage, error):
    dataset = numbered(folder, None if damage else refuse_four)
    if damage:
        damage(path_of(folder, 4))
    loader, resumed = engine(dataset, 3), engine(dataset, 3)
    batches = iter(loader)
    assert numbers_in(next(batches)) == [0, 1, 2]
    with pytest.raises(error, match=r"image_04\.jpg"):
        next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert epoch_of(batches) == epoch_of(resumed) == [[6, 7, 8], [9, 10, 11]]


def test_a_bad_index_and_a_failing_sampler_come_at_their_own_turn(engine, folder):
    def indices():
        yield from (0, 12, 1)
        raise KeyError("the sampler broke")

    batches = iter(engine(numbered(folder), sampler=indices()))
    assert numbers_in(next(batches)) == [0]
    with pytest.raises(IndexError, match="out of range"):
        next(batches)
    assert numbers_in(next(batches)) == [1]
    with pytest.raises(KeyError, match="the sampler broke"):
        next(batches)
    assert list(batches) == []


@pytest.mark.parametrize("has_bmp", [False, True])
def test_skipping_repeats_the_next_good_sample_with_its_label(engine, folder, has_bmp):
    if has_bmp:  # Then another thread repairs each batch, ahead of its turn.
        Image.open(path_of(folder, 9)).save(path_of(folder, 9).with_suffix(".bmp"))
        path_of(folder, 9).unlink()
    dataset = numbered(folder, refuse_four)
    path_of(folder, 0).unlink()
    path_of(folder, 1).write_bytes(b"not an image")
    truncate(path_of(folder, 7))
    loader = engine(dataset, 4, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped a bad sample") as caught:
        assert epoch_of(loader) == [[2, 2, 2, 3], [5, 5, 6, 5], [8, 9, 10, 11]]
    messages = " ".join(str(each.message) for each in caught)
    assert [number for number in range(12) if f"image_{number:02}" in messages] == [0, 1, 4, 7]
    assert loader.stats().skipped == 4


def test_a_batch_with_no_good_sample_raises_even_when_skipping(engine, folder):
    dataset = numbered(folder)
    path_of(folder, 0).unlink()
    batches = iter(engine(dataset, 2, sampler=[0, 0, 1, 2], on_error="skip"))
    with pytest.raises(FileNotFoundError, match=r"image_00\.jpg"):
        next(batches)
    assert epoch_of(batches) == [[1, 2]]


@pytest.mark.filterwarnings("ignore:Skipped")
def test_timms_dataset_gives_the_next_sample_for_an_unreadable_one(engine, folder):
    dataset = pytest.importorskip("timm.data").ImageDataset(str(folder), transform=CROP)
    path_of(folder, 3).write_bytes(b"")
    assert epoch_of(engine(dataset, 4, sampler=range(8))) == [[0, 1, 2, 4], [4, 5, 6, 7]]
