import pickle
import shutil
import warnings
from pathlib import Path

import pytest
from torch.utils.data import DataLoader
from torchvision.transforms import PILToTensor
from typer.testing import CliRunner

from fastload import BlockShuffleSampler, FastLoader, PackedDataset, pack
from fastload._cli import app
from fastload._pack.verify import verify_pack
from support.awkward import read_tree, stop_at, write_tree
from support.pictures import assert_same_batches
from support.sources import contents_of, files_of, labels_of, names_in, splits_of, tiny
from support.systems import own_spelling

OLD = "1=cat 2=dog"
NEW = f"{OLD} 3=ant 4=dog"


@pytest.fixture(autouse=True)
def _old_pack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path, files_of("old/cat/1.jpg old/dog/2.jpg new/ant/3.jpg new/dog/4.jpg"))
    pack("old", "out", size=32)


def is_sound(path="out"):
    return verify_pack(path, 1, lambda *_: None).damage == []


def test_old_samples_keep_their_numbers_and_new_classes_come_last():
    result = CliRunner().invoke(app, ["pack", "new", "out", "--append"])
    assert "Added 2 images to out, which has 4 images of 3 classes" in result.stdout
    dataset = PackedDataset("out", PILToTensor())
    assert dataset.classes == ["cat", "dog", "ant"]
    assert dataset.samples == [
        (own_spelling("old/cat/1.jpg"), 0),
        (own_spelling("old/dog/2.jpg"), 1),
        (own_spelling("new/ant/3.jpg"), 2),
        (own_spelling("new/dog/4.jpg"), 1),
    ]
    assert labels_of("out") == NEW
    assert is_sound()
    assert_same_batches(FastLoader(dataset, 3, engine="native"), DataLoader(dataset, 3))
    assert pack("old", "out", overwrite=True).samples == 2


def test_a_single_class_is_appended(tmp_path):
    write_tree(tmp_path, files_of("one/bee/5.jpg loose/6.jpg"))
    assert pack("one", "out", append=True).notes == []
    with pytest.raises(ValueError, match="--class-name"):
        pack("loose", "out", append=True)
    pack("loose", "out", append=True, class_name="7")
    assert labels_of("out") == f"{OLD} 5=bee 6=7"


def test_a_lists_numbers_mean_the_classes_of_those_numbers(tmp_path):
    write_tree(tmp_path, files_of("n/10/1.jpg n/2/2.jpg", {"l.txt": "3.jpg 2\n4.jpg 1"}))
    pack("n", "numbers")
    pack("new", "numbers", append=True, labels="l.txt")
    assert (labels_of("numbers"), PackedDataset("numbers").targets) == (
        "1=10 2=2 3=2 4=1",
        [0, 1, 1, 2],
    )


def test_an_open_reader_is_undisturbed():
    before = contents_of(PackedDataset("out"))
    dataset, files = PackedDataset("out"), read_tree(Path("out"))
    pack("new", "out", append=True)
    for reader in dataset, pickle.loads(pickle.dumps(dataset)):
        assert (contents_of(reader), len(reader.samples)) == (before, 2)
    now = read_tree(Path("out"))
    assert [str(name) for name in files if files[name] != now[name]] == ["manifest.json"]


def test_only_what_is_new_or_changed_is_added_again(tmp_path):
    before = read_tree(Path("out"))
    assert pack("old", "out", append=True).added == 0
    assert read_tree(Path("out")) == before
    write_tree(tmp_path, {"old/cat/1.jpg": tiny("changed"), "old/cat/0.jpg": tiny("0.jpg")})
    summary = pack("./old", "out", append=True)
    assert (summary.added, summary.notes) == (
        2,
        [("./old/dog/2.jpg", "left out: it is already in the pack")],
    )
    write_tree(tmp_path, {"old/cat/1.jpg": tiny("again")})
    pack("old", "out", append=True)
    assert PackedDataset("out").samples[-1] == (own_spelling("old/cat/1.jpg#2"), 0)


def test_splits_are_extended_or_made(tmp_path):
    write_tree(tmp_path, files_of("a/train/x/1.jpg a/val/x/2.jpg b/train/w/3.jpg b/test/x/4.jpg"))
    pack("a", "both", size=4, keep_eval=True, raw=True)
    with pytest.raises(ValueError, match=r"both.train"):
        pack("new", "both", append=True)
    pack("b", "both", append=True)
    pack("new", "both/val", append=True)
    found = {
        name: [(image.height, t["label"]) for image, t in own]
        for name, own in splits_of("both").items()
    }
    assert found == {"train": [(4, 0), (4, 1)], "val": [(8, 0), (8, 2), (8, 3)], "test": [(8, 0)]}
    assert is_sound("both")


def test_fields_are_appended_and_must_agree():
    pack([{"image": tiny("a"), "label": 1, "a": 1, "b": "x"}], "rich")
    pack([{"b": "y", "a": 2.5, "label": 3, "image": tiny("b")}], "rich", append=True)
    before = read_tree(Path("rich"))
    with pytest.raises(ValueError, match=r"have the fields \['a', 'b'\]"):
        pack([{"image": tiny("c"), "label": 0, "a": 1}], "rich", append=True)
    assert read_tree(Path("rich")) == before
    assert [t for _, t in splits_of("rich")[""]] == [
        {"label": 1, "a": 1, "b": "x"},
        {"label": 3, "a": 2.5, "b": "y"},
    ]
    assert is_sound("rich")


@pytest.mark.parametrize(
    ("src", "dst", "options", "message"),
    [
        ("new", "out", {"size": 64}, "packed with size=32"),
        ("new", "out", {"overwrite": True}, "only one"),
        ("new", "nowhere", {}, "no pack at nowhere"),
        ("new", "out/val", {}, "has no splits"),
        ("val", "out", {}, "for evaluation"),
        ("new/ant", "out", {"unlabelled": True}, "the new samples have none"),
        ([(tiny("a"), 2)], "out", {}, "Give the labels as names"),
        ([(b"bad", 1)], "out", {}, "No image can be read"),
    ],
)
def test_a_refused_append_changes_nothing(tmp_path, src, dst, options, message):
    shutil.copytree("new", "val")
    before = read_tree(tmp_path), names_in("out")
    with pytest.raises((ValueError, OSError), match=message):
        pack(src, dst, append=True, **options)
    assert (read_tree(tmp_path), names_in("out")) == before


def test_a_stopped_append_resumes_or_gives_way_to_another():
    with pytest.raises(KeyboardInterrupt):
        pack("new", "out", append=True, shard_size=1 << 16, progress=stop_at(2))
    shutil.copytree("out", "other")
    assert labels_of("out") == OLD
    assert pack("new", "out", append=True, shard_size=1 << 16).resumed == 1
    assert labels_of("out") == NEW
    pack("new/ant", "other", append=True, class_name="dog")
    assert (labels_of("other"), is_sound("other")) == (f"{OLD} 3=dog", True)


@pytest.mark.parametrize("append", [True, False])
def test_a_kill_at_any_step_is_finished_by_the_same_command(monkeypatch, append):
    """Each state that a kill could leave is copied as it arises."""
    samples, states = [(tiny("3.jpg"), "ant"), (tiny("4.jpg"), "dog")], []
    if not append:
        shutil.rmtree("out")

    def copying(original):
        def step(*arguments, **options):
            states.append(shutil.copytree("out", f"state{len(states)}"))
            return original(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for owner, name in (Path, "replace"), (Path, "unlink"), (shutil, "rmtree"):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        pack(samples, "out", append=append)
    whole, sizes = contents_of(PackedDataset("out")), set()
    for state in states:
        if append:
            found = contents_of(PackedDataset(state))
            assert found in (whole[:2], whole)
            sizes.add(len(found))
        shutil.rmtree("out")
        Path(state).rename("out")
        pack(samples, "out", append=append)
        assert contents_of(PackedDataset("out")) == whole
        assert not Path("out/.fastload-unfinished").exists()
    assert len(states) > 6 and sizes == ({2, 4} if append else set())


@pytest.mark.parametrize(("classes", "warns"), [("z", True), ("ab", True), ("abcd", False)])
def test_block_shuffling_warns_if_classes_lie_together(classes, warns):
    pack([(tiny("a"), name) for name in "abcd" * 20], "mixed")
    pack([(tiny("a"), name) for name in (classes * 40)[:40]], "mixed", append=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sampler = BlockShuffleSampler(PackedDataset("mixed"))
    assert any("lying together" in str(each.message) for each in caught) == warns
    assert sorted(sampler) == list(range(120))


def test_a_new_class_that_resembles_an_old_one_is_noted(tmp_path):
    write_tree(tmp_path, files_of("more/Cat/3.jpg more/ant/4.jpg"))
    summary = pack("more", "out", append=True)
    assert summary.notes == [("Cat", "a new class, though it resembles the pack's 'cat'")]


def test_multi_label_vectors_may_not_grow_longer_than_the_old_ones(tmp_path):
    lists = {"old.csv": "file,a,b\n1,1,1\n2,0,1\n", "new.csv": "file,a,b,c\n3,1,0,1\n4,0,0,1\n"}
    write_tree(tmp_path, files_of("", lists))
    pack("old", "tags", labels="old.csv")
    with pytest.raises(ValueError, match="Give it the same classes"):
        pack("new", "tags", labels="new.csv", append=True)
