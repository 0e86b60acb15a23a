from collections import Counter

import pytest

from fastload._diagnose.measure.sample import draw_sample


def make_folder(root, classes, each, size=1):
    for label in range(classes):
        (root / f"c{label:02}").mkdir(parents=True)
        for number in range(each):
            (root / f"c{label:02}" / f"{number}.jpg").write_bytes(bytes(size))


def test_a_large_folder_gives_each_class_its_share(tmp_path):
    make_folder(tmp_path, classes=10, each=30)
    sample = draw_sample(tmp_path, 40)
    assert (len(set(sample.files)), sample.total, sample.split) == (40, 300, None)
    assert Counter(label for _, label in sample.files) == dict.fromkeys(range(10), 4)
    assert all(file.parent.name == f"c{label:02}" for file, label in sample.files)


def test_a_small_folder_is_taken_whole_by_absolute_paths(tmp_path, monkeypatch):
    make_folder(tmp_path / "data", classes=2, each=3)
    monkeypatch.chdir(tmp_path)
    sample = draw_sample((tmp_path / "data").relative_to(tmp_path), 100)
    assert {file for file, _ in sample.files} == set(tmp_path.rglob("*.jpg"))


def test_the_training_split_is_chosen_even_if_smaller(tmp_path):
    make_folder(tmp_path / "train", classes=2, each=2)
    make_folder(tmp_path / "val", classes=2, each=5)
    sample = draw_sample(tmp_path, 100)
    assert sample.split == "train"
    assert {file for file, _ in sample.files} == set((tmp_path / "train").rglob("*.jpg"))


def test_huge_images_are_bounded_by_bytes(tmp_path):
    make_folder(tmp_path, classes=4, each=10, size=100)
    sample = draw_sample(tmp_path, 40, most_bytes=1000)
    assert len(sample.files) == 10
    assert len({label for _, label in sample.files}) > 1


def test_a_folder_without_images_is_refused(tmp_path):
    (tmp_path / "cat").mkdir()
    with pytest.raises(ValueError, match="no images"):
        draw_sample(tmp_path, 10)
