"""WebDataset, parquet, COCO and folders of masks, against the libraries that write or read them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from fastload import PackedDataset, pack
from support.awkward import write_tree
from support.pictures import encode, photo
from support.sources import files_of, labels_of, splits_of, tar_of, tiny


def test_webdataset_shards_give_what_the_library_reads(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    for name, keys in {"x-train-000": "ba", "x-train-001": "ac", "x-val-000": "d"}.items():
        with (tmp_path / f"{name}.tar").open("wb") as file, webdataset.TarWriter(file) as shard:
            for key in keys:
                own = {
                    "txt": f"é {name}",
                    "json": {"k": [key]},
                    "npy": np.arange(ord(key) % 5),
                    "pyd": 1,
                }
                shard.write(
                    {
                        "__key__": key,
                        "jpg": tiny(name + key),
                        "cls": ord(key) - 97,
                        "depth.png": photo(1, 5, 4),
                        **own,
                    }
                )
    summary = pack(tmp_path / "x-*.tar", tmp_path / "out")
    assert "no pickle" in summary.notes[0][1]
    ours = splits_of(tmp_path / "out")
    theirs = webdataset.WebDataset(
        f"file:{tmp_path.as_posix()}/x-train-{{000..001}}.tar", shardshuffle=False
    ).decode("pil")
    assert (len(ours["train"]), len(ours["val"])) == (4, 1)
    for (image, target), sample in zip(ours["train"], theirs, strict=True):
        assert image.tobytes() == sample["jpg"].tobytes()
        assert target.pop("depth.png").tobytes() == sample["depth.png"].tobytes()
        assert np.array_equal(target.pop("npy"), sample["npy"])
        assert target == {"label": sample["cls"], "txt": sample["txt"], "json": sample["json"]}


def test_a_shards_missing_file_names_the_sample_and_the_field(tmp_path):
    others = {"a.json": '{"kind": "x"}', "b.json": '{"kind": "y"}', "a.txt": "hi"}
    write_tree(tmp_path, {"0000.tar": tar_of(files_of("a.jpg b.jpg", others))})
    with pytest.raises(ValueError, match=r"0000\.tar/b has no 'txt'.*--fields"):
        pack(tmp_path / "0000.tar", tmp_path / "out")
    pack(tmp_path / "0000.tar", tmp_path / "out", fields="json", label_column="kind")
    assert labels_of(tmp_path / "out") == "a=x b=y"


def test_class_folders_with_captions_beside_stay_class_folders(tmp_path):
    write_tree(
        tmp_path, {"a.tar": tar_of(files_of("x/1.jpg y/2.jpg", {"x/1.txt": "a", "y/2.txt": "b"}))}
    )
    assert "--webdataset" in pack(tmp_path / "a.tar", tmp_path / "out").notes[0][1]
    assert labels_of(tmp_path / "out") == "1=x 2=y"
    pack(tmp_path / "a.tar", tmp_path / "shards", webdataset=True)
    assert [target["txt"] for _, target in splits_of(tmp_path / "shards")[""]] == ["a", "b"]


def test_hugging_faces_parquet_keeps_its_classes_splits_and_columns(tmp_path):
    datasets = pytest.importorskip("datasets")

    names = ["zebra", "ant", "unused"]
    columns = {
        "img": datasets.Image(),
        "label": datasets.ClassLabel(names=names),
        "seg": datasets.Image(),
    }
    features = datasets.Features(columns | {"text": datasets.Value("string")})
    mask = Image.fromarray(np.arange(96, dtype=np.uint8).reshape(8, 12))
    for split, labels in {"train": [1, 0], "test": [-1]}.items():
        images = [{"bytes": tiny(f"{n}.jpg"), "path": f"{n}.jpg"} for n in range(len(labels))]
        rows = {
            "img": images,
            "label": labels,
            "seg": [mask] * len(labels),
            "text": [split] * len(labels),
        }
        table = datasets.Dataset.from_dict(rows, features)
        table.to_parquet(tmp_path / f"d/data/{split}-00000-of-00001.parquet")
        pack(table.remove_columns("seg").rename_column("img", "image"), tmp_path / split)
    (tmp_path / "d/teaser.jpg").write_bytes(tiny("teaser"))
    pack(tmp_path / "d", tmp_path / "out", masks="seg")
    assert labels_of(tmp_path / "out") == "test/0= train/0=ant train/1=zebra"
    train = splits_of(tmp_path / "out")["train"]
    assert (train.classes, train[1][1]["text"]) == (names, "train")
    assert isinstance(train[0][1]["seg"], tv_tensors.Mask)
    assert np.array_equal(train[0][1]["seg"], mask)
    direct = PackedDataset(tmp_path / "train")
    assert (direct.classes, direct.targets) == (names, [1, 0])


def test_parquet_refuses_two_label_columns_damage_and_a_missing_library(tmp_path, monkeypatch):
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table(
            {"image": [tiny("a")], "class": ["x"], "target": pa.array(["y"]).dictionary_encode()}
        ),
        path,
    )
    with pytest.raises(ValueError, match=r"\['class', 'target'\].*--label-column"):
        pack(path, tmp_path / "out")
    assert pack(path, tmp_path / "out", label_column="target").examples[0][1] == "y"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"Cannot read .*a\.parquet"):
        pack(path, tmp_path / "new")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ValueError, match="pip install pyarrow"):
        pack(path, tmp_path / "new")


@pytest.fixture
def coco(tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 90, "height": 60} for n in (1, 2, 3)]
    crowd = {"size": [60, 90], "counts": [100, 900, 4400]}
    objects = [
        {
            "image_id": 2,
            "category_id": 18,
            "bbox": [10.5, 5, 40, 30],
            "segmentation": [[11, 5, 50, 9, 30, 35]],
            "iscrowd": 0,
        },
        {
            "image_id": 1,
            "category_id": 1,
            "bbox": [0, 0, 90, 60],
            "segmentation": crowd,
            "iscrowd": 1,
        },
        {
            "image_id": 2,
            "category_id": 1,
            "bbox": [60, 40, 9, 9],
            "segmentation": [[60, 40, 69, 40, 69, 49]],
            "iscrowd": 0,
        },
    ]
    documents = {
        "instances": {
            "annotations": [each | {"id": n} for n, each in enumerate(objects)],
            "categories": [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}],
        },
        "captions": {
            "annotations": [{"image_id": n, "caption": f"{c}{n}"} for c in "ab" for n in (1, 2, 3)]
        },
    }
    files = {
        f"annotations/{kind}.json": json.dumps(own | {"images": images}).encode()
        for kind, own in documents.items()
    }
    files |= {f"train2017/{n}.jpg": encode(photo(n, 90, 60)) for n in (1, 2, 3)}
    return write_tree(tmp_path / "coco", files | files_of("val2017/9.jpg"))


@pytest.mark.parametrize("size", [None, 25])
def test_coco_detection_equals_torchvisions(coco, tmp_path, size):
    keys = ["boxes", "labels", "masks", "image_id"]
    pack(
        coco / "train2017",
        tmp_path / "out",
        labels=coco / "annotations/instances.json",
        fields="all",
        size=size,
    )
    ours = PackedDataset(tmp_path / "out", fields=keys)
    theirs = CocoDetection(
        coco / "train2017", coco / "annotations/instances.json", transforms=size and v2.Resize(size)
    )
    theirs = wrap_dataset_for_transforms_v2(theirs, target_keys=keys)
    for number in (0, 1):
        (image, target), (their_image, their_target) = ours[number], theirs[number]
        assert image.size == their_image.size == target["boxes"].canvas_size[::-1]
        their_target["boxes"] = their_target["boxes"].float()
        torch.testing.assert_close(target, their_target)
    assert (ours.classes[18], ours.classes[1]) == ("dog", "person")
    assert (ours[2][1]["boxes"].shape, len(ours[2][1]["masks"])) == ((0, 4), 0)


def test_the_summarys_examples_name_the_objects(coco, tmp_path):
    summary = pack(coco / "train2017", tmp_path / "out", labels=coco / "annotations/instances.json")
    assert [text for _, text in summary.examples] == ["person", "dog + person", "no label"]


@pytest.mark.skipif(not hasattr(tv_tensors, "KeyPoints"), reason="needs torchvision 0.23")
def test_coco_key_points_shrink_with_the_image(coco, tmp_path):
    path = coco / "annotations/instances.json"
    path.write_text(path.read_text().replace('"iscrowd": 1', '"keypoints": [10, 20, 2, 0, 0, 0]'))
    pack(coco / "train2017", tmp_path / "out", labels=path, size=30)
    _, target = PackedDataset(tmp_path / "out", fields=["keypoints", "visibility"])[0]
    assert (target["keypoints"].tolist(), target["visibility"].tolist()) == (
        [[[5, 10], [0, 0]]],
        [[2, 0]],
    )


def test_coco_files_merge_and_one_may_be_the_source(coco, tmp_path):
    pack(
        coco / "annotations/captions.json",
        tmp_path / "out",
        labels=coco / "annotations/instances.json",
    )
    _, target = PackedDataset(tmp_path / "out/train2017", fields=["caption", "captions", "labels"])[
        1
    ]
    assert (target["caption"], target["captions"], target["labels"].tolist()) == (
        "a2",
        ["a2", "b2"],
        [18, 1],
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"width": 90',
            '"width": 91',
            r"'boxes' of .*\.jpg is for an image of height and width \[60, 91\]",
        ),
        ('"image_id": 1', '"image_id": 7', "image_id 7"),
        ('"bbox": [0, 0, 90, 60], ', "", "lacks 'bbox'"),
    ],
)
def test_a_wrong_coco_file_is_refused(coco, tmp_path, old, new, message):
    path = coco / "annotations/instances.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        pack(coco / "train2017", tmp_path / "out", labels=path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("mode", ["P", "I;16", "1"])
def test_a_folder_of_masks_keeps_their_values(tmp_path, mode):
    values = np.random.default_rng(0).integers(0, {"P": 21, "I;16": 3000, "1": 2}[mode], (2, 8, 12))
    files = files_of("train/images/1.jpg train/images/1_2.jpg train/images/3.jpg")
    for name, own in zip(["1_mask", "1_2_mask"], values, strict=True):
        image = Image.fromarray(own.astype({"P": np.uint8, "I;16": np.uint16, "1": bool}[mode]))
        if mode == "P":
            image.putpalette(bytes(range(255, 0, -1)))
        files[f"train/masks/{name}.png"] = encode(image, "PNG")
    summary = pack(write_tree(tmp_path / "d", files), tmp_path / "out", masks="masks")
    masks = [target["mask"] for _, target in splits_of(tmp_path / "out")["train"]]
    assert np.array_equal(torch.stack(masks), values)
    assert [(path[-5:], reason) for path, reason in summary.notes] == [
        ("3.jpg", "left out: it has no mask")
    ]


def shard_of(labels):
    """A WebDataset shard with these classes, by key."""
    return tar_of(
        {
            f"{key}.{ending}": data
            for key, label in labels.items()
            for ending, data in (("jpg", tiny(key[-1] + ".jpg")), ("cls", b"%d" % label))
        }
    )


def test_keys_that_come_again_in_a_shard_are_more_samples(tmp_path):
    write_tree(tmp_path, {"s.tar": shard_of({"a": 0, "b": 1}) + shard_of({"b": 2, "a": 3})})
    pack(tmp_path / "s.tar", tmp_path / "out")
    found = [(image.tobytes(), label) for image, label in PackedDataset(tmp_path / "out")]
    pixels = [Image.open(io.BytesIO(tiny(f"{key}.jpg"))).tobytes() for key in "abba"]
    assert found == list(zip(pixels, range(4), strict=True))


def test_split_folders_within_a_shard_make_splits(tmp_path):
    write_tree(tmp_path, {"s.tar": shard_of({"train/a": 0, "train/b": 1, "val/c": 1})})
    pack(tmp_path / "s.tar", tmp_path / "out")
    assert labels_of(tmp_path / "out") == "train/a=0 train/b=1 val/c=1"
    write_tree(tmp_path, {"t.tar": shard_of({"a": 0, "val/c": 1})})
    with pytest.raises(ValueError, match="a folder 'val', but also images in no split's"):
        pack(tmp_path / "t.tar", tmp_path / "mixed")


def test_tars_of_classes_that_pass_for_shards_name_the_flag_that_works(tmp_path):
    tar = tar_of(files_of("1.jpg", {"1.txt": "a pet"}))
    write_tree(tmp_path, {"d/cat.tar": tar, "d/dog.tar": tar})
    assert "--no-webdataset" in pack(tmp_path / "d", tmp_path / "first").notes[0][1]
    pack(tmp_path / "d", tmp_path / "out", webdataset=False)
    assert labels_of(tmp_path / "out") == "1=cat 1=dog"


def write_two_rows(path, **columns):
    images = [{"bytes": tiny(name), "path": name} for name in ("a.jpg", "b.jpg")]
    pq.write_table(pa.table({"image": images, "label": [0, 1], **columns}), path)


@pytest.mark.parametrize(
    ("name", "columns", "labels"),
    [
        ("x", {"is_test": [False, True]}, "test/b=1 train/a=0"),
        ("x", {"split": ["train", "Train"]}, "train/a=0 train/b=1"),
        ("train", {"split": ["train", "val"]}, "train/a=0 val/b=1"),
        ("test", {"is_valid": [False, False]}, "test/a=0 test/b=1"),
    ],
)
def test_a_parquet_column_names_the_splits(tmp_path, name, columns, labels):
    write_two_rows(tmp_path / f"{name}.parquet", **columns)
    pack(tmp_path / f"{name}.parquet", tmp_path / "out")
    assert labels_of(tmp_path / "out") == labels


@pytest.mark.parametrize("columns", [{"subset": ["web", "lab"]}, {"split": ["train", None]}])
def test_a_parquet_column_that_may_not_hold_splits_is_asked_about(tmp_path, columns):
    write_two_rows(path := tmp_path / "test.parquet", **columns)
    with pytest.raises(ValueError, match="--split-column none"):
        pack(path, tmp_path / "out")
    pack(path, tmp_path / "out", split_column="none")
    assert labels_of(tmp_path / "out") == "test/a=0 test/b=1"


def mask_files(names):
    """Each is filled with its place among the names."""
    return {
        f"m/{name}.png": encode(Image.new("L", (12, 8), value), "PNG")
        for value, name in enumerate(names.split())
    }


@pytest.mark.parametrize(
    ("source", "images", "masks", "paired"),
    [
        ("d", "train/1 test/1", "train/1", {"train/1": 0, "test/1": None}),
        ("d", "train/1 val/1", "training/1 validation/1", {"train/1": 0, "val/1": 1}),
        ("d/val", "val/1 val/2", "train/1 val/2", {"val/2": 1}),
        ("d", "x/1 x/2 y/3", "z/1 x/2 y/3", {"x/2": 1, "y/3": 2}),
        ("d", "cat cat_big", "cat_big", {"cat_big": 0}),
    ],
)
def test_an_image_never_gets_anothers_mask(tmp_path, monkeypatch, source, images, masks, paired):
    names = " ".join(f"d/{name}.jpg" for name in images.split())
    monkeypatch.chdir(write_tree(tmp_path, files_of(names, mask_files(masks))))
    pack(source, "out", masks="m", unlabelled=True)
    assert paired == {
        Path(path[2:-4]).as_posix(): int(target["mask"].max()) if "mask" in target else None
        for dataset in splits_of("out").values()
        for (path, _), (_, target) in zip(dataset.samples, dataset, strict=True)
    }


def test_a_mask_that_fits_images_of_two_splits_is_refused(tmp_path):
    write_tree(tmp_path, files_of("d/train/1.jpg d/test/1.jpg", mask_files("1")))
    with pytest.raises(ValueError, match=r"1\.png may be the mask of"):
        pack(tmp_path / "d", tmp_path / "out", masks=tmp_path / "m")
