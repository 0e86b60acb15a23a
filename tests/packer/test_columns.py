"""Which column is which, what is refused, and what is noted."""

import json
import sys

import pytest
from PIL import Image

from fastload import PackedDataset, pack
from support.awkward import write_tree
from support.sources import files_of, labels_of, splits_of
from support.systems import own_spelling

FOUR = "d/1.jpg d/2.jpg d/3.jpg d/4.jpg"
RIGHT = "1=dog 2=dog 3=cat 4=cat"


@pytest.fixture
def packed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def packed(text, images=FOUR, name="l.csv", **options):
        write_tree(tmp_path, files_of(images, {name: text}))
        return pack("d", "out", labels=name, overwrite=True, **options)

    return packed


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        "id,filename,label\n1,3.jpg,cat\n2,4.jpg,cat\n3,1.jpg,dog\n4,2.jpg,dog\n",
        "index,image_id,label\n1,3,cat\n2,4,cat\n3,1,dog\n4,2,dog\n",
        "1,3.jpg,cat\n2,4.jpg,cat\n3,1.jpg,dog\n4,2.jpg,dog\n",
        "1 3.jpg cat\n2 4.jpg cat\n3 1.jpg dog\n4 2.jpg dog\n",
        "Unnamed: 0,name,kind\n1,3,cat\n2,4,cat\n3,1,dog\n4,2,dog\n",
        "file,width,Class Name\n9.jpg,1,cat\n1.jpg,1,dog\n2.jpg,2,dog\n3.jpg,1,cat\n4.jpg,2,cat\n",
        '"id","kind"\n"1",3,"cat"\n"2",4,"cat"\n"3",1,"dog"\n"4",2,"dog"\n',
        "file,size,label\n,px,-\n1,1,dog\n2,1,dog\n3,1,cat\n4,1,cat\n",
        "file;dog;cat\n1;TRUE;FALSE\n2;TRUE;FALSE\n3;FALSE;TRUE\n4;FALSE;TRUE\n",
        json.dumps({"1.jpg": "dog", "2.jpg": "dog", "3.jpg": "cat", "4.jpg": "cat"}, indent=1),
        json.dumps({"labels": [["1.jpg", "dog"], ["2.jpg", "dog"], ["3.jpg", "cat"], [4, "cat"]]}),
        lines(*({"image": n, "label": "dog" if n < 3 else "cat"} for n in (4, 3, 2, 1))),
    ],
)
def test_the_right_columns_are_found(packed, text):
    summary = packed(text)
    assert labels_of("out") == RIGHT
    expected = [("d/1.jpg", "dog"), ("d/3.jpg", "cat"), ("d/4.jpg", "cat")]
    assert summary.examples == [(own_spelling(path), label) for path, label in expected]


@pytest.mark.parametrize(
    ("text", "option", "value", "labels"),
    [
        ("a,b,label\n1,3,cat\n2,4,cat\n3,1,dog\n4,2,dog\n", "name_column", "b", RIGHT),
        ("2,1\n1,3\n3,4\n4,2\n", "name_column", 2, "1=2 2=4 3=1 4=3"),
        ("file,label,class\n1,a,dog\n2,b,dog\n3,a,cat\n4,b,cat\n", "label_column", "class", RIGHT),
        ("file,url\n1,dog\n2,dog\n3,cat\n4,cat\n", "label_column", "url", RIGHT),
        ("file,x\n1.jpg,0\n2.jpg,1\n3.jpg,2\n4.jpg,3\n", "label_column", 2, "1=0 2=1 3=2 4=3"),
        ("1,a dog on a mat\n2,a cat in a hat\n", "fields", "2", "1= 2="),
        ("file,age\n1,1.5\n2,7.25\n", "fields", "age", "1= 2="),
        ("file,a,b,site\n1,1,0,x\n2,0,1,y\n", "label_column", "a,b", "1=a 2=b"),
        ("file,a,b\n1,1,\n2,,1\n", "label_column", "a,b", "1=a 2=b"),
        ("file,label,split\n1,a,0\n2,b,1\n", "split_column", "none", "1=a 2=b"),
        ("file,label\n1,a\n1,b\n2,b\n", "multi_label", True, "1=a+b 2=b"),
        ("file,label\n1,a;b\n2,b\n3,a\n", "multi_label", False, "1=a;b 2=b 3=a"),
        ("file,label\n1,\"['a', 'b']\"\n2,[]\n", "multi_label", True, "1=a+b 2="),
        ("1,café\n2,thé\n".encode("cp1252"), "encoding", "cp1252", "1=café 2=thé"),
    ],
)
def test_a_doubt_is_refused_with_the_flag_that_decides(packed, text, option, value, labels):
    with pytest.raises(ValueError, match=f"l.csv: .*--{option.replace('_', '-')}"):
        packed(text)
    packed(text, **{option: value})
    assert labels_of("out") == labels


def test_a_refusal_shows_the_first_rows(packed):
    with pytest.raises(ValueError, match="It begins: file, a, b / 1, x, y / 2, z, w"):
        packed("file,a,b\n1,x,y\n2,z,w\n")


def test_ids_need_not_keep_their_zeros_but_an_exact_name_wins(packed):
    packed("1,a\n2,b\n10,a\n", "d/001.jpg d/002.jpg d/2.jpg d/010.jpg")
    assert labels_of("out") == "001=a 010=a 2=b"


@pytest.mark.parametrize("head", ["split", "Data Set", "is_test"])
def test_a_column_of_splits_makes_splits(packed, head):
    train, test = ("0", "1") if head == "is_test" else ("train", "test")
    summary = packed(f"file,{head},label\n1,{train},b\n2,{test},a\n3,{train},a\n4,{test},b\n")
    assert labels_of("out") == "test/2=a test/4=b train/1=b train/3=a"
    assert [split.originals for split in summary.splits] == [True, False]


def test_a_slip_in_a_splits_spelling_makes_no_split(packed):
    packed("file,label,split\n1,a,Train.\n2,a,train\n3,b,train\n4,b,val\n")
    assert labels_of("out") == "train/1=a train/2=a train/3=b val/4=b"


def test_a_split_cannot_lead_out_of_the_pack(packed):
    with pytest.raises(ValueError, match="cannot name a split"):
        packed("file,label,split\n1,a,../x\n2,b,train\n", split_column="split")


def test_other_columns_become_fields_of_their_own_type(packed):
    text = 'file,label,n,x,code,text\n1,a,3,1.0,007,"one,\ntwo"\n2,b,-4,2,12,1.0\n'
    packed(text, fields="all")
    targets = [target for _, target in splits_of("out")[""]]
    assert repr(targets) == repr(
        [
            {"label": 0, "n": 3, "x": 1.0, "code": "007", "text": "one,\ntwo"},
            {"label": 1, "n": -4, "x": 2.0, "code": "12", "text": "1.0"},
        ]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x\n1,1.5\n2,\n", "line 3, the field 'x' has no number"),
        ("file;x\n1;1,5\n", "line 2, the field 'x' is '1,5'"),
        ("file,x\n1,one, two\n", "line 2 has more cells"),
        (lines({"file": "1.jpg", "x": 1}, {"file": "2.jpg"}), "line 2, the field 'x' is missing"),
        ("file,y\n1,1\n", "no column 'x'"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_field_is_named_with_its_line(packed, text, message):
    with pytest.raises(ValueError, match=message):
        packed(text, fields="x")


def test_several_rows_of_an_image_make_lists(packed):
    packed("image,caption\n1.jpg,a\n2.jpg,b\n1.jpg,c\n")
    assert [target["caption"] for _, target in splits_of("out")[""]] == [["a", "c"], ["b"]]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("file,author\n1,a\n2,a\n3,b\n4,b", "'author' is taken for the labels"),
        ("file,category,breed\n1,a,x\n2,a,y\n3,b,z\n4,b,z", "the labels are 'category'"),
        ("1,a|b\n2,c\n3,c\n4,c", "'a|b' is taken for one class"),
        (
            "file,label,set\n1,a,1\n2,a,2\n3,b,1\n4,b,2",
            "if 'set' parts the images into splits, pass --split-column",
        ),
        ("1,a\n2,a\n3,a\n4,a\n", "the only class"),
        ("1.jpg,0\n2.jpg,1\n3.jpg,2\n4.jpg,3\n", "each image is a class of its own"),
    ],
)
def test_an_allowed_reading_that_is_often_wrong_is_noted(packed, text, note):
    assert [reason.partition(";")[0] for _, reason in packed(text).notes] == [note]


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv"])
def test_hugging_faces_metadata_is_read_unasked(tmp_path, name):
    rows = [{"file_name": "images/a.jpg", "text": "hi", "n": 2, "depth_file_name": "images/z.png"}]
    text = (
        lines(*rows) if "json" in name else ",".join(rows[0]) + "\nimages/a.jpg,hi,2,images/z.png\n"
    )
    src = write_tree(
        tmp_path / "d", files_of("train/images/a.jpg train/images/z.png", {f"train/{name}": text})
    )
    pack(src, tmp_path / "out")
    ((_, target),) = splits_of(tmp_path / "out")["train"]
    assert target.pop("depth").tobytes() == Image.open(src / "train/images/z.png").tobytes()
    assert target == {"label": -1, "text": "hi", "n": 2}


def test_class_folders_pack_as_imagefolder_whatever_lies_beside_them(tmp_path):
    others = {"metadata.csv": "file_name,label\na/1.jpg,x\n", "__MACOSX/a/._1.jpg": "", "x.zip": ""}
    summary = pack(
        write_tree(tmp_path / "d", files_of("a/1.jpg b/2.jpg", others)), tmp_path / "out"
    )
    assert labels_of(tmp_path / "out") == "1=a 2=b"
    assert PackedDataset(tmp_path / "out").classes == ["a", "b"]
    assert {path.rpartition("/")[2] for path, _ in summary.notes} == {
        "metadata.csv",
        "__MACOSX",
        "x.zip",
    }


@pytest.mark.parametrize(
    ("name", "keeps"),
    [
        ("ILSVRC2012_img_val", True),
        ("val2017", True),
        ("test_256", True),
        ("cars_test", True),
        ("test_tubes", False),
        ("trainval", False),
        ("valley", False),
    ],
)
def test_a_folder_packed_alone_is_for_evaluation_by_its_name(tmp_path, name, keeps):
    src = write_tree(tmp_path / name, files_of("a/1.jpg b/2.jpg"))
    assert pack(src, tmp_path / "out").splits[0].originals == keeps


def test_a_flag_that_would_be_ignored_is_refused(plain_tree, tmp_path):
    with pytest.raises(ValueError, match="--label-column does not apply"):
        pack(plain_tree, tmp_path / "out", label_column="x")


def test_a_missing_library_says_what_to_install(packed, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(ValueError, match=r"pip install scipy.*\[matlab\]"):
        packed(b"MATLAB 5.0")


def test_a_row_for_each_label_keeps_labels_of_several_words_whole(packed):
    packed("file,label\n1,black bear\n1,tree\n2,polar bear\n", multi_label=True)
    assert labels_of("out") == "1=black bear+tree 2=polar bear"


def test_json_of_names_by_split_makes_splits_and_not_classes(packed):
    text = json.dumps({"train": ["cat/1.jpg", "dog/2.jpg"], "test": ["dog/3.jpg"]})
    packed(text, "d/cat/1.jpg d/dog/2.jpg d/dog/3.jpg")
    assert labels_of("out") == "test/3=dog train/1=cat train/2=dog"


def test_lists_in_folders_named_for_splits_make_those_splits(tmp_path):
    lists = {"train/l.csv": "1.jpg,dog\n3.jpg,cat\n", "test/l.csv": "2.jpg,dog\n4.jpg,cat\n"}
    write_tree(tmp_path, files_of(FOUR, lists))
    pack(tmp_path / "d", tmp_path / "out", labels=[tmp_path / name for name in lists])
    assert labels_of(tmp_path / "out") == "test/2=dog test/4=cat train/1=dog train/3=cat"


def test_a_test_list_that_is_merged_with_another_is_noted(tmp_path):
    lists = {"l.csv": "1.jpg,dog\n3.jpg,cat\n", "test.csv": "2.jpg,dog\n4.jpg,cat\n"}
    write_tree(tmp_path, files_of(FOUR, lists))
    summary = pack(tmp_path / "d", tmp_path / "out", labels=[tmp_path / name for name in lists])
    ((path, reason),) = summary.notes
    assert path.endswith("test.csv")
    assert "packed with the other lists'" in reason


@pytest.mark.parametrize(
    "captions", [['"Hi" he said', '"half a quote', "a, b", 'say "no"'], ["1.50", "2", "1e5", "7"]]
)
def test_captions_between_tabs_come_back_as_written(packed, captions):
    rows = "".join(f"{n}.jpg\t{text}\tcat\n" for n, text in enumerate(captions, 1))
    packed("file\tcaption\tlabel\n" + rows, fields="caption")
    assert [target["caption"] for _, target in splits_of("out")[""]] == captions


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("file,a,b\n1,1,0\n2,-1,1\n3,0,1\n", None, "both 0 and -1"),
        ("file,crane,crane\n1,1,0\n2,0,1\n", None, "2 columns are headed 'crane'"),
        ("file,label,v,v\n1,cat,5,6\n2,dog,7,8\n", "all", "2 columns are headed 'v'"),
        (f"file,label,v\n1,cat,{2**53 + 1}\n2,dog,nan\n", "v", "line 2.*a float would round"),
        ('file,caption\n1.jpg,"a dog\n2.jpg,a cat\n', None, "Close the quote"),
        ('{"1.jpg": "cat", "2.jpg": "dog", "1.jpg": "dog"}', None, "'1.jpg' two values"),
    ],
)
def test_a_table_that_would_lose_something_is_refused(packed, text, fields, message):
    with pytest.raises(ValueError, match=message):
        packed(text, fields=fields)
