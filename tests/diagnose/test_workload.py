import numpy as np
import pytest
from PIL import Image

from fastload._diagnose.bench.workload import prepare_workload
from fastload._diagnose.measure.sample import draw_sample
from fastload._diagnose.measure.synthetic import write_synthetic_folder
from support.systems import link_if_possible


def prepare(tmp_path, min_entries=0):
    (tmp_path / "scratch").mkdir()
    sample = draw_sample(tmp_path / "data", 100)
    return prepare_workload(sample, tmp_path / "scratch", np.asarray, min_entries)


@pytest.mark.parametrize(("min_entries", "entries"), [(0, 3), (7, 7)])
def test_the_three_datasets_hold_the_same_images(tmp_path, min_entries, entries):
    write_synthetic_folder(tmp_path / "data", 3)
    work = prepare(tmp_path, min_entries)
    assert len(work.originals) == len(work.resized) == len(work.packed) == entries
    assert (work.facts.images, work.facts.entries) == (3, entries)
    for index in range(entries):
        (original, label), resized, packed = (
            work.originals[index],
            work.resized[index],
            work.packed[index],
        )
        assert label == resized[1] == packed[1]
        assert (original.shape, packed[0].shape) == ((375, 500, 3), (256, 341, 3))
        assert np.array_equal(resized[0], packed[0])
        shrunk = np.asarray(Image.fromarray(original).resize((341, 256)), int)
        assert np.abs(shrunk - packed[0]).mean() < 6


def test_unreadable_files_are_left_out_for_every_loader(tmp_path):
    write_synthetic_folder(tmp_path / "data", 4)
    (tmp_path / "data/class0/00000.jpg").write_text("not an image")
    cut = tmp_path / "data/class1/00001.jpg"
    cut.write_bytes(cut.read_bytes()[:5000])
    links = link_if_possible(tmp_path / "data/class2/dangling.jpg", "nowhere")
    work = prepare(tmp_path)
    assert (work.facts.images, work.facts.unreadable, work.facts.classes) == (2, 2 + links, 2)
    labels = [[label for _, label in data] for data in (work.originals, work.resized, work.packed)]
    assert labels == [[2, 3]] * 3


def test_a_sample_with_nothing_readable_names_one_of_the_users_files(tmp_path):
    (tmp_path / "data/cat").mkdir(parents=True)
    (tmp_path / "data/cat/1.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"data.cat.1\.jpg"):
        prepare(tmp_path)
