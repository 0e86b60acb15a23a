import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastload import PackedDataset, pack
from fastload._packer.inputs.splits import read_source
from support.awkward import encode, picture, write_tree

IMAGES = "a.jpg|b c.JPEG|d,e.png|é.jpg"
NAMED = {"a.jpg": "sea lion", "b c.JPEG": "cat", "d,e.png": "cat", "é.jpg": "sea lion"}


def read(root, images, text, name="labels.csv", **options):
    write_tree(root / "src", dict.fromkeys(images.split("|"), b""))
    (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    options = {"splits": None, "unlabelled": False} | options
    return read_source(str(root / "src"), labels=[str(root / name)], **options)


def labelled(source, split=0):
    split = source.splits[split]
    return {file: source.classes[n] for file, n in zip(split.files, split.labels, strict=True)}


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg sea lion\nb c.JPEG cat\nd,e.png cat\né.jpg sea lion",
        'id,label\r\na,sea lion\r\nb c,cat\r\n\r\n"d,e",cat\r\né,sea lion\r\n,\r\n',
        "\ufeffa.jpg;sea lion\nb c.JPEG ; cat\nd,e.png;cat\ne\u0301.jpg;sea lion\n",
        "file\tclass\ra.jpg\tsea lion\rb c.jpeg\tcat\rd,e\tcat\ré\tsea lion".encode("utf-16"),
        "sep=;\nMy labels\n\nlabel;file\nsea lion;a\ncat;b c\ncat;d,e\nsea lion;é\n# end\n",
        ',id,breed\n0,a,sea lion\n1,b c,cat\n2,"d,e",cat\n3,é,sea lion\n4,a,sea lion',
        "id|size|Label\n./a.jpg|1|sea lion\n/data/b c.JPEG|2|cat\nC:\\x\\d,e.png|3|cat\n"
        "é|4|sea lion",
        '"a.jpg"  "sea lion"\n"b c.JPEG"  "cat"\n"d,e.png"  "cat"\n"é.jpg"  "sea lion"',
    ],
)
def test_every_way_to_save_a_list_gives_the_same_labels(tmp_path, text):
    source = read(tmp_path, IMAGES, text)
    assert (source.classes, labelled(source), source.findings) == (["cat", "sea lion"], NAMED, [])


def test_numbers_are_the_labels_themselves(tmp_path):
    src = write_tree(tmp_path / "src", {f"{i}.jpg": encode(picture(i)) for i in range(3)})
    (tmp_path / "val.txt").write_text("2.jpg 0\n0.jpg 10\n1.jpg 2.0\n")
    pack(src, tmp_path / "out", labels=tmp_path / "val.txt")
    packed = PackedDataset(tmp_path / "out")
    assert (packed.targets, len(packed.classes), packed.classes[10]) == ([10, 2, 0], 11, "10")


@pytest.mark.parametrize(
    "text",
    [
        "v1.JPEG 2\nv2.JPEG 0\n",
        "ImageId,PredictionString\n"
        "v2,n00000001 8 1 49 27 n00000001 1 2 3 4 \nv1,n00000003 0 0 9 9 \n",
        "v1.JPEG\tn00000003\t0\t32\t44\t62\nv2.JPEG\tn00000001\t1\t2\t3\t4\n",
    ],
)
def test_imagenets_lists_label_val_with_trains_classes(tmp_path, text):
    train = "|".join(f"train/n0000000{i}/t{i}.JPEG" for i in (1, 2, 3))
    source = read(tmp_path, f"{train}|val/v1.JPEG|val/v2.JPEG", text)
    assert source.classes == ["n00000001", "n00000002", "n00000003"]
    assert [split.labels.tolist() for split in source.splits] == [[0, 1, 2], [2, 0]]


def test_kaggles_ids_do_not_label_the_test_split(tmp_path):
    images, text = "train/1.png|train/2.png|test/1.png", "id,label\n1,frog\n2,truck\n"
    with pytest.raises(ValueError, match="each of the splits"):
        read(tmp_path, images, text, unlabelled=True)
    with pytest.raises(ValueError, match="test/ holds images but no class folders"):
        read(tmp_path, images, text, "trainLabels.csv")
    source = read(tmp_path, images, text, "trainLabels.csv", unlabelled=True)
    assert [split.labels.tolist() for split in source.splits] == [[-1], [0, 1]]


@pytest.mark.parametrize(
    "text",
    ["id,label\n2,0\n0,1\n1,2\n", "label,id\n0,2\n1,0\n2,1\n", ",id,label\n0,2,0\n1,0,1\n2,1,2\n"],
)
def test_numeric_ids_are_told_from_labels_and_row_numbers(tmp_path, text):
    assert read(tmp_path, "0.png|1.png|2.png", text).splits[0].labels.tolist() == [1, 2, 0]


def test_folders_tell_like_names_apart(tmp_path):
    source = read(tmp_path, "x/1.jpg|y/1.jpg|y/2.gif", "src/y/1 a\nx/1.jpg b\nz/1.jpg a\n2.gif b")
    assert labelled(source) == {"x/1.jpg": "b", "y/1.jpg": "a", "y/2.gif": "b"}
    assert [(f.kind, f.path) for f in source.findings] == [("skipped", "z/1.jpg")]


def test_a_missing_file_does_not_label_its_namesake_in_another_split(tmp_path):
    source = read(
        tmp_path, "train/1.jpg|test/2.jpg", "train/1.jpg 0\ntrain/2.jpg 1", unlabelled=True
    )
    assert [split.labels.tolist() for split in source.splits] == [[-1], [0]]


def test_what_does_not_match_is_reported(tmp_path):
    source = read(tmp_path, "a.jpg|b.jpg|c.jpg|d.jpg", "gone,cat\na,cat\nb,\nd,dog\nlost,bird\n")
    assert labelled(source) == {"a.jpg": "cat", "d.jpg": "dog"}
    assert [(f.kind, f.path.rpartition("/")[2]) for f in source.findings] == [
        ("note", "b.jpg"),
        ("note", "c.jpg"),
        ("skipped", "gone"),
        ("skipped", "lost"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names an image"),
        ("a.jpg\nb.jpg\n", "no label, and they have no class folders"),
        ("a.jpg,1\nb.jpg,1\na.jpg,2", "line 3 labels a.jpg '2', but line 1"),
        ("id,cat,dog\na,0,2\nb,1,0", "which column"),
        ('a,1\nb,"1,200"', "line 2 has the label '1,200'"),
        ("a.jpg 1\nb.jpg 0 5", "line 2 has the label '0 5'"),
        ('a,x\nb,"y\nc.jpg,z', "holds a line break"),
        ("a,1\nc,1", "may be c.jpg or c.png"),
        ("a,caf\xe9".encode("latin-1"), "line 1 is not UTF-8"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "a.jpg|b.jpg|c.jpg|c.png", text)


def test_a_spreadsheets_numbers_and_gaps_change_no_label(tmp_path):
    source = read(tmp_path, "1.png|2.png|3.png|4.png", "1.0,10.0\n2.0,NaN\n3.0,2.0\n4,#N/A")
    assert (source.splits[0].files, source.splits[0].labels.tolist()) == (
        ["1.png", "3.png"],
        [10, 2],
    )


def test_labels_that_look_like_slips_are_noted(tmp_path):
    source = read(tmp_path, "a.jpg|b.jpg|c.jpg|d.jpg", "a,Frog\nb,frog.\nc,é\nd,e\u0301")
    assert source.classes == ["Frog", "frog.", "é"]
    assert [f.path for f in source.findings] == ["frog."]


PIECES = [*',;\t| "\n\n\r\0#/\\.-0179é²٣', "a", "a.jpg", "b c", "label", "n01234567", "9" * 5000]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.binary())
def test_any_file_gives_labels_or_a_value_error(tmp_path, text):
    try:
        source = read(tmp_path, IMAGES, text)
    except ValueError as error:
        assert "labels.csv" in str(error)
    else:
        assert labelled(source).keys() <= NAMED.keys()


def test_a_list_may_name_loose_files_that_imagefolder_ignores(tmp_path):
    source = read(tmp_path, "a.gif|b.jfif|c.jpg", "a.gif,x\nb,y\nc,x")
    assert labelled(source) == {"a.gif": "x", "b.jfif": "y", "c.jpg": "x"}


def test_a_number_means_the_folder_of_that_number(tmp_path):
    images = "train/01/t.jpg|train/02/u.jpg|train/03/v.jpg|val/a.jpg|val/b.jpg"
    assert labelled(read(tmp_path, images, "a,1\nb,2"), 1) == {"a.jpg": "01", "b.jpg": "02"}


@pytest.mark.parametrize("empty", ["", "NaN"])
def test_a_split_with_only_empty_labels_is_unlabelled(tmp_path, empty):
    images = "train/a.jpg|train/b.jpg|test/c.jpg|test/d.jpg"
    text = f"id,label\na,1\nb,0\nc,{empty}\nd,{empty}\n"
    with pytest.raises(ValueError, match=r"test/ holds images but no class.*--unlabelled"):
        read(tmp_path, images, text)
    source = read(tmp_path, images, text, unlabelled=True)
    assert [(s.files, s.labels.tolist(), s.labelled) for s in source.splits] == [
        (["c.jpg", "d.jpg"], [-1, -1], False),
        (["a.jpg", "b.jpg"], [1, 0], True),
    ]
    assert source.findings == []


def test_a_list_of_only_nan_makes_no_class(tmp_path):
    source = read(tmp_path, "a.jpg|b.jpg", "a,NaN\nb,NaN\n", unlabelled=True)
    assert (source.classes, source.splits[0].labels.tolist()) == ([], [-1, -1])
