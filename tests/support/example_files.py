"""Small stand-ins for the datasets and scripts that the manual's examples name."""

import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastload
from support.pictures import encode, photo
from support.sources import tar_of

CLASSES = ("cat", "dog", "fox")
SCRIPT = """
import argparse, os
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
transform = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
loader = DataLoader(datasets.ImageFolder("imagenet/train", transform), 8, shuffle=True)
for epoch in range(parser.parse_args().epochs):
    assert sum(len(labels) for images, labels in loader) == 24
assert hasattr(loader, "explain") == ("FASTLOAD_RUN" in os.environ)
"""
MODULE = """
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

train_transform = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
dataset = datasets.ImageFolder("imagenet/train", train_transform)


def make_loader():
    return DataLoader(dataset, 2, shuffle=True)
"""


@cache
def _jpeg(number):
    """The first is large enough for a default pack to shrink it."""
    return encode(photo(number, *((96, 72) if number else (320, 280))))


def _images(pattern, count=6):
    return {pattern.format(n=n, label=CLASSES[n % 3]): _jpeg(n) for n in range(count)}


def _lines(pattern, numbers, heading=None):
    rows = [pattern.format(n=n, label=CLASSES[n % 3]) for n in numbers]
    return "".join(f"{row}\n" for row in filter(None, [heading, *rows]))


def _size(number):
    return Image.open(io.BytesIO(_jpeg(number))).size


def _imagenet():
    return _images("imagenet/train/{label}/{n}.jpg", 24) | _images("imagenet/val/{label}/v{n}.jpg")


def _photos():
    row = "{n}.jpg,{label},{label} outdoors,A photo of a {label} in a garden."
    table = _lines(row, range(12), "filename,label,tags,caption")
    return _images("photos/{n}.jpg", 12) | {"labels.csv": table}


def _coco():
    images = [
        {"id": n, "file_name": f"{n}.jpg", "width": _size(n)[0], "height": _size(n)[1]}
        for n in range(6)
    ]
    boxes = [
        {"id": n, "image_id": n % 6, "category_id": 1 + n % 3, "bbox": [n, 5, 40, 30], "iscrowd": 0}
        for n in range(9)
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES, 1)]
    text = json.dumps({"images": images, "annotations": boxes, "categories": categories})
    names = ("coco/annotations/instances_train2017.json", "instances.json")
    return _images("coco/train2017/{n}.jpg") | dict.fromkeys(names, text)


def _voc():
    masks = {
        f"VOC2012/SegmentationClass/{n}.png": encode(
            Image.fromarray(np.full(_size(n)[::-1], n, np.uint8)), "PNG"
        )
        for n in range(6)
    }
    lists = {"train.txt": _lines("{n}", range(4)), "val.txt": _lines("{n}", (4, 5))}
    return _images("VOC2012/JPEGImages/{n}.jpg") | masks | lists


def _parquet():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.table({"image": [_jpeg(n) for n in range(3)], "label": [0, 1, 2]})
    parquet.write_table(table, buffer := io.BytesIO())
    return {"hub-download/data/train-00000-of-00001.parquet": buffer.getvalue()}


def _script():
    return _imagenet() | {"train.py": SCRIPT, "package/__init__.py": "", "package/train.py": SCRIPT}


# A word in an example, and the contents by path of the files that it calls for.
FILES = {
    "imagenet": _imagenet,
    "photos": _photos,
    "coco/": _coco,
    "VOC2012": _voc,
    "hub-download": _parquet,
    "train.py": _script,
    "package.train": _script,
    "my_data:": lambda: _imagenet() | {"my_data.py": MODULE},
    "src/my_data.py": lambda: _imagenet() | {"src/my_data.py": MODULE},
    "more/": lambda: _images("more/{label}/more{n}.jpg"),
    "zebras/": lambda: _images("zebras/zebra{n}.jpg"),
    "dogs-vs-cats": lambda: _images("dogs-vs-cats/train/{label}.{n}.jpg"),
    "ILSVRC2012_img_train.tar": lambda: {
        "ILSVRC2012_img_train.tar": tar_of(
            {f"n0{n}.tar": tar_of({f"n0{n}_1.JPEG": _jpeg(n)}) for n in range(3)}
        )
    },
    "shards/": lambda: {
        f"shards/train-{n:04}.tar": tar_of({f"{n}.jpg": _jpeg(n), f"{n}.cls": b"%d" % (n % 2)})
        for n in range(4)
    },
    "ILSVRC/": lambda: (
        _images("ILSVRC/train/{label}/{n}.jpg")
        | _images("ILSVRC/val/v{n}.jpg")
        | {"LOC_val_solution.csv": _lines("v{n},{label}", range(6), "ImageId,label")}
    ),
    "cifar/": lambda: (
        _images("cifar/train/{n}.jpg")
        | _images("cifar/test/{n}.jpg")
        | {"trainLabels.csv": _lines("{n},{label}", range(6), "id,label")}
    ),
    "food-101": lambda: (
        _images("food-101/images/{label}/{n}.jpg")
        | {"food-101/meta/train.txt": _lines("{label}/{n}", range(3))}
        | {"food-101/meta/test.txt": _lines("{label}/{n}", range(3, 6))}
    ),
}
# The packs that an example may read without making them, and the arguments that make them.
PACKS = {
    "out.lmdb": ("imagenet", {}),
    "coco.lmdb": ("coco/train2017", {"labels": "instances.json"}),
}


def supply_files(text):
    """Write into the current folder what `text` names, unless it is there already."""
    for word, files in FILES.items():
        for name, contents in files().items() if word in text else ():
            if not (path := Path(name)).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def supply_pack(name):
    source, options = PACKS[name]
    if not Path(name).exists():
        supply_files(source)
        fastload.pack(source, name, **options)
