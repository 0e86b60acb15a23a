import os

import pytest
from torchvision.datasets.folder import IMG_EXTENSIONS, ImageFolder

from fastload._packer.inputs.scan import EXTENSIONS
from fastload._packer.inputs.splits import read_source
from support.awkward import write_tree
from support.systems import needs_links, needs_posix_files


def scan(root, paths, splits=None, unlabelled=False):
    write_tree(root, dict.fromkeys(paths.split(), b""))
    return read_source(str(root), splits=splits, unlabelled=unlabelled)


def test_extensions_are_torchvisions():
    assert set(EXTENSIONS) == set(IMG_EXTENSIONS)


@needs_posix_files
def test_order_is_imagefolders(tmp_path):
    paths = (
        "c/a/b/1.jpg c/a-b/1.jpg c/a/1.jpg c/z.jpg c/B.PNG c/a.b/1.jpg c/a0/1.jpg c/.hid/1.jpg "
        "c/dir.jpg/1.jpg c/no.gif c-d/10.jpg c-d/9.jpg C/.dot.jpg"
    )
    root = write_tree(tmp_path / "root", {os.fsdecode(b"c/\xff.jpg"): b"", "c/\ue000.jpg": b""})
    (root / "link").symlink_to(root / "c" / "a")
    source = scan(root, paths)
    folder = ImageFolder(str(root))
    (split,) = source.splits
    assert source.classes == folder.classes
    assert [split.root + name for name in split.files] == [path for path, _ in folder.samples]
    assert split.labels.tolist() == folder.targets


@pytest.mark.parametrize(
    ("paths", "splits", "classes"),
    [
        ("train/a/1.jpg train/b/1.jpg val/a/1.jpg", "train val", "a b"),
        ("Train/a/1.jpg TEST/a/1.jpg Valid/a/1.jpg", "TEST Train Valid", "a"),
        ("train/a/1.jpg train/b/1.jpg notes/x.txt", "train", "a b"),
        ("seg_train/a/1.jpg seg_test/a/1.jpg", "seg_test seg_train", "a"),
        ("train2017/a/1.jpg val2017/a/1.jpg", "train2017 val2017", "a"),
        ("train/a/1.jpg val/a/1.jpg extra/a/1.jpg plots/1.png", "extra train val", "a"),
        ("train/a/x/1.jpg validation/a/y/1.jpg", "train validation", "a"),
        ("train/train/a/1.jpg train/train/b/1.jpg test/test/a/1.jpg", "test train", "a b"),
        ("trainset/a/1.jpg trainset/b/1.jpg TestSet/a/1.jpg", "TestSet trainset", "a b"),
        ("TRAININGDATA/a/1.jpg myValImages/a/1.jpg", "TRAININGDATA myValImages", "a"),
        ("trainer/a/1.jpg valley/a/1.jpg", "", "trainer valley"),
        ("TestTube/1.jpg BulletTrain/1.jpg", "", "BulletTrain TestTube"),
        ("car/1.jpg plane/1.jpg train/1.jpg", "", "car plane train"),
        ("car/1.jpg train/1.jpg", "", "car train"),
        ("car/x/1.jpg plane/x/1.jpg train/x/1.jpg", "", "car plane train"),
        ("car/1.jpg test/1.jpg train/1.jpg", "", "car test train"),
        ("test_tube/1.jpg train_station/1.jpg", "", "test_tube train_station"),
        ("a/x/1.jpg a/y/1.jpg b/x/1.jpg", "", "a b"),
    ],
)
def test_splits_are_told_from_classes(tmp_path, paths, splits, classes):
    source = scan(tmp_path, paths)
    assert [split.name for split in source.splits] == (splits.split() or [""])
    assert source.classes == classes.split()


def test_the_guess_can_be_overruled(tmp_path):
    assert scan(tmp_path / "1", "fold1/a/1.jpg fold2/b/1.jpg", splits=True).classes == ["a", "b"]
    assert scan(tmp_path / "2", "train/1.jpg test/1.jpg", splits=False).classes == ["test", "train"]


def test_splits_share_one_class_list(tmp_path):
    source = scan(tmp_path, "train/a/1.jpg train/c/1.jpg val/b/1.jpg val/c/1.jpg")
    assert source.classes == ["a", "b", "c"]
    assert [split.labels.tolist() for split in source.splits] == [[0, 2], [1, 2]]
    assert [split.for_evaluation for split in source.splits] == [False, True]
    assert {note.path for note in source.findings} == {
        (tmp_path / name).as_posix() for name in ("train/b", "val/a")
    }


@pytest.mark.parametrize("val", ["val/1.jpg", "val/images/1.jpg"])
def test_a_split_without_classes_needs_consent_and_shifts_no_label(tmp_path, val):
    paths = f"train/m/1.jpg train/n/1.jpg {val}"
    with pytest.raises(ValueError, match=r"val/ holds images but no class folders.*--unlabelled"):
        scan(tmp_path, paths)
    source = scan(tmp_path, paths, unlabelled=True)
    assert source.classes == ["m", "n"]
    assert [split.labels.tolist() for split in source.splits] == [[0, 1], [-1]]


@pytest.mark.parametrize(
    "paths",
    [
        "train/1.jpg val/1.jpg",
        "trainset/1.jpg TestSet/1.jpg",
        "train_images/1.jpg test_images/1.jpg",
        "train/train/1.jpg test1/test1/1.jpg",
        "ILSVRC2012_img_train/a/1.jpg ILSVRC2012_img_val/1.jpg",
    ],
)
def test_flat_splits_never_become_two_classes(tmp_path, paths):
    with pytest.raises(ValueError, match="no class folders"):
        scan(tmp_path, paths)


@needs_links
def test_whatever_is_left_out_is_noted(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    source = scan(tmp_path, "a/1.jpg a/._1.jpg b/x.txt c/1.jpg .git/1.jpg loose.jpg")
    assert source.classes == ["a", "b", "c"]
    assert source.splits[0].files == ["a/1.jpg", "c/1.jpg"]
    noted = {os.path.relpath(note.path, tmp_path) for note in source.findings}
    assert noted == {".git", "a/._1.jpg", "a/up", "b", "loose.jpg"}


def test_a_joined_name_marks_a_split_for_evaluation(tmp_path):
    source = scan(tmp_path, "trainset/a/1.jpg TestSet/a/1.jpg valdata/a/1.jpg")
    assert [split.name for split in source.splits if split.for_evaluation] == ["TestSet", "valdata"]


def test_classes_that_hold_the_same_folders_get_a_note(tmp_path):
    paths = "fold1/a/1.jpg fold1/b/1.jpg fold2/a/1.jpg fold2/b/1.jpg"
    (note,) = scan(tmp_path, paths).findings
    assert "each holds a and b; if they are splits, pass --splits" in note.reason
    assert scan(tmp_path, paths, splits=False).findings == []
