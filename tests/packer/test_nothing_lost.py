"""Inputs that could lose a sample, a split, a name or a value: each is kept, noted or refused."""

import io
import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from typer.testing import CliRunner

from fastload import PackedDataset, pack
from fastload._cli import app
from fastload._packer.inputs import unpacked_archives
from support.awkward import write_tree
from support.sources import files_of, labels_of, splits_of, tar_of, tiny, zip_of

FOUR = "d/1.jpg d/2.jpg d/3.jpg d/4.jpg"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(images="", others=None):
    write_tree(Path.cwd(), files_of(images, others))


def noted(summary, text):
    return [path for path, reason in summary.notes if text in reason]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/", "test/"),
        ("", "val/"),
        ("x\\Train\\a\\", "x\\Test\\a\\"),
        ("train2017/", "val2017/"),
    ],
)
def test_splits_that_only_the_names_have_are_noted(train, test):
    rows = [f"{train}1.jpg,a", f"{train}2.jpg,b", f"{test}3.jpg,a", f"{test}4.jpg,b"]
    write(FOUR, {"l.csv": "\n".join(rows)})
    assert noted(pack("d", "out", labels="l.csv"), "column 'split'") == ["l.csv"]
    assert labels_of("out") == "1=a 2=b 3=a 4=b"
    parted = [f"{row},{'train' if n < 2 else 'test'}" for n, row in enumerate(rows)]
    write("", {"m.csv": "\n".join(["file,label,split", *parted])})
    assert pack("d", "parted", labels="m.csv").notes == []
    assert labels_of("parted") == "test/3=a test/4=b train/1=a train/2=b"


def test_a_class_named_like_a_split_is_not_noted():
    write(FOUR, {"l.csv": "cup/1.jpg,a\ncup/2.jpg,a\ntest_tube/3.jpg,b\ntest_tube/4.jpg,b"})
    assert pack("d", "out", labels="l.csv").notes == []


def test_one_file_is_not_taken_for_two_splits_images():
    write(FOUR, {"l.csv": "train/1.jpg,a\ntrain/2.jpg,b\ntest/1.jpg,a"})
    with pytest.raises(ValueError, match=r"train/1\.jpg and test/1\.jpg are of different splits"):
        pack("d", "out", labels="l.csv")


CAT, OTHER_CAT = files_of("1.jpg"), {"1.jpg": tiny("other")}


@pytest.mark.parametrize(
    ("name", "data", "shown"),
    [
        ("cat.tgz", tar_of(OTHER_CAT, "gz"), "d/cat.tgz/1.jpg"),
        ("cat.zip", zip_of({"cat/1.jpg": tiny("other")}), "d/cat.zip/cat/1.jpg"),
        ("cat/1.jpg", tiny("other"), "d/cat/1.jpg"),
    ],
    ids=["tgz", "zip", "folder"],
)
def test_two_images_of_one_name_are_refused(name, data, shown):
    write("", {"d/cat.tar": tar_of(CAT), "d/dog.tar": tar_of(CAT), f"d/{name}": data})
    with pytest.raises(ValueError, match="one would be lost") as error:
        pack("d", "out")
    assert shown in str(error.value)
    assert "d/cat.tar/1.jpg" in str(error.value)


def test_archives_of_one_class_are_merged_and_copies_packed_once():
    both = zip_of(files_of("1.jpg 2.jpg"))
    write("", {"d/cat.tar": tar_of(CAT), "d/cat.zip": both, "d/dog.tar": tar_of(files_of("3.jpg"))})
    assert noted(pack("d", "out"), "packed once") == ["d/cat.zip/1.jpg"]
    assert labels_of("out") == "1=cat 2=cat 3=dog"


def test_two_label_files_of_one_name_are_refused():
    for n in 1, 2:
        files = files_of(f"{n}.jpg", {"metadata.csv": f"file_name,label\n{n}.jpg,a\n"})
        write("", {f"d/part-{n}.tar": tar_of(files)})
    with pytest.raises(ValueError, match=r"part-1\.tar/metadata\.csv and d/part-2\.tar/metadata"):
        pack("d", "out")


def test_an_archive_beside_its_folder_is_noted_unless_it_is_a_copy(monkeypatch):
    archives = {"d/cat.tar": tar_of(CAT), "d/dog.tar": tar_of(files_of("2.jpg 3.jpg"))}
    write("d/cat/1.jpg d/dog/2.jpg", archives)
    assert noted(pack("d", "out"), "left out") == ["d/dog.tar"]
    monkeypatch.setattr(unpacked_archives, "MAX_COMPARED_BYTES", 0)
    assert noted(pack("d", "large"), "taken for a copy") == ["d/cat.tar", "d/dog.tar"]


def test_a_member_that_a_later_one_replaces_is_noted():
    with tarfile.open("d.tar", "w") as archive:
        for name, data in ("a/1.jpg", tiny("x")), *files_of("a/1.jpg b/2.jpg").items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    assert noted(pack("d.tar", "out"), "an earlier member") == ["d.tar/a/1.jpg"]
    assert labels_of("out") == "1=a 2=b"


@pytest.mark.parametrize(("last", "classes"), [(1, ["dog", "cat"]), (2, ["0", "1", "2"])])
def test_class_names_are_never_dropped_without_a_note(last, classes):
    told = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}}}}
    table = pa.table({"image": [tiny("1"), tiny("2")], "label": [0, last]})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(told)}), "d.parquet")
    assert len(noted(pack("d.parquet", "out"), "the label 2 has none")) == last - 1
    dataset = PackedDataset("out")
    assert (dataset.classes, list(dataset.targets)) == (classes, [0, last])


@pytest.mark.parametrize(
    "options", [{"labels": "d/metadata.csv"}, {}, {"labels_from": r"^[123]\.(jpg)"}]
)
def test_an_image_is_left_out_for_its_own_reason(options):
    table = "file_name,label\n1.jpg,a\n2.jpg,b\n3.jpg,a\n"
    write(f"{FOUR} m/1.png m/2.png m/4.png", {"d/metadata.csv": table})
    summary = pack("d", "out", masks="m", **options)
    assert noted(summary, "it has no mask") == ["d/3.jpg"]
    assert noted(summary, "no label is listed") == ["d/4.jpg"]


HALVES = "a" + chr(0xD83D) + chr(0xDE00)


def test_values_like_unpacks_own_marks_pack_again():
    kinds = ("image_file", "mask_file", "str_pieces", "float", "bytes", "tuple", "dict", "array")
    fields = {kind: {"$type": kind, "file_name": "x.png", "items": ["a"]} for kind in kinds}
    fields |= {"within": [{**fields}], "$type": "float", "_$type": 1, "text": HALVES}
    fields["lone"] = [HALVES[::-1], "\N{GRINNING FACE}"]
    pack([{"image": tiny("1"), **fields}], "first")
    assert CliRunner().invoke(app, ["unpack", "first", "files"]).exit_code == 0
    pack("files", "again")
    assert PackedDataset("again", fields=list(fields))[0][1] == fields


@pytest.mark.parametrize(
    "fields",
    [{"x": [HALVES]}, {"x": {HALVES: 1}}, {"x": {1: (HALVES,)}}, {"label": HALVES}, {HALVES: 1}],
)
def test_surrogate_halves_that_json_would_join_are_refused(fields):
    with pytest.raises(ValueError, match=r"field '.+' of sample 0 .* surrogate halves"):
        pack([{"image": tiny("1"), **fields}], "out")


@pytest.mark.parametrize(
    ("name", "options", "field"),
    [("Flickr8k.token.txt", {}, "caption"), ("tokens.txt", {"fields": ["2"]}, "2")],
)
def test_flickr8ks_numbered_captions(name, options, field):
    captions = {
        image: [f'" Dog " {image[0]} runs , jumps and barks {n} times .' for n in range(5)]
        for image in ("9.jpg", "1.jpg", "1.jpg.1", "2.jpg")
    }
    rows = [f"{image}#{n}\t{own[n]}\n" for image, own in captions.items() for n in range(5)]
    write("d/1.jpg d/2.jpg", {name: "".join(rows)})
    if options:
        with pytest.raises(ValueError, match="--fields 2"):
            pack("d", "out", labels=name)
    assert len(pack("d", "out", labels=name, **options).skipped) == 10
    found = [target[field] for _, target in PackedDataset("out", fields=[field])]
    assert found == [captions["1.jpg"], captions["2.jpg"]]


def test_the_fixes_for_several_files_an_image_work():
    images = "d/a-1_green.png d/a-1_red.png d/b-2_green.png d/b-2_red.png"
    write(images, {"l.csv": "Id,Target\na-1,2 0\nb-2,1\n"})
    with pytest.raises(ValueError, match=r"whole name in each row, as in a-1_green\.png.*red_file"):
        pack("d", "out", labels="l.csv")
    write("", {"m.csv": "Id,Target\na-1_green.png,2 0\nb-2_green.png,1\n"})
    pack("d", "out", labels="m.csv", multi_label=True)
    assert labels_of("out") == "a-1_green=0+2 b-2_green=1"
    rows = "a-1_green.png,a-1_red.png,2 0\nb-2_green.png,b-2_red.png,1\n"
    write("", {"d/metadata.csv": "file_name,red_file_name,Target\n" + rows})
    assert noted(pack("d", "both", multi_label=True, label_column="Target"), "left out") == []
    assert labels_of("both") == labels_of("out")
    assert splits_of("both")[""][1][1]["red"].tobytes() == (Image.open("d/b-2_red.png").tobytes())


def test_info_names_no_source_for_a_python_dataset():
    pack([(tiny("1"), 0)], "out")
    assert "Images: 1\n" in CliRunner().invoke(app, ["info", "out"]).output
