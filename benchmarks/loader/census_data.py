"""Derives the inputs of the census's pipelines, such as masks and captions, from an ImageFolder."""

import json
import os
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision import datasets as D


def listing(root):
    return D.ImageFolder(root).samples


def caption(path):
    return "a photo of " + Path(path).stem.replace("_", " ")


def rgb(path):
    return Image.open(path).convert("RGB")


def derived(root, workdir, kind, suffix, make):
    """One file for each source image, written by make(image, path) unless it is there already."""
    folder = Path(workdir, kind)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for i, (source, _) in enumerate(listing(root)):
        paths.append(str(folder / f"{i:06}{suffix}"))
        if not os.path.exists(paths[-1]):
            make(rgb(source), paths[-1])
    return paths


def masks(root, workdir):
    def make(image, path):
        coarse = image.convert("L").resize((12, 12)).point(lambda v: v // 64)
        coarse.resize(image.size, Image.NEAREST).save(path)

    return derived(root, workdir, "masks", ".png", make)


def coco_file(root, workdir):
    images, notes = [], []
    for i, (path, label) in enumerate(listing(root)):
        with Image.open(path) as image:
            w, h = image.size
        images.append({"id": i, "file_name": os.path.relpath(path, root), "width": w, "height": h})
        for k in range(5):
            box = [w * k / 10, h * k / 12, w / 3, h / 3]
            notes.append(
                {
                    "id": 5 * i + k,
                    "image_id": i,
                    "category_id": label,
                    "bbox": box,
                    "area": w * h / 9,
                    "iscrowd": 0,
                    "caption": caption(path),
                }
            )
    Path(workdir).mkdir(parents=True, exist_ok=True)
    path = Path(workdir, "coco.json")
    path.write_text(json.dumps({"images": images, "annotations": notes}))
    return str(path)


def frame(root):
    import pandas

    return pandas.DataFrame(listing(root), columns=["path", "label"])


def arrow(root):
    import datasets
    import pyarrow

    rows = listing(root)
    features = datasets.Features(
        image=datasets.Image(), label=datasets.Value("int64"), text=datasets.Value("string")
    )
    table = pyarrow.table(
        {
            "image": [{"bytes": Path(p).read_bytes(), "path": None} for p, _ in rows],
            "label": [y for _, y in rows],
            "text": [caption(p) for p, _ in rows],
        },
        schema=features.arrow_schema,
    )
    return datasets.Dataset(table, datasets.DatasetInfo(features=features), fingerprint="census")


def tiny(root, side):
    rows = listing(root)
    pixels = np.stack([np.asarray(rgb(p).resize((side, side))) for p, _ in rows])
    return pixels, [y for _, y in rows]


def fake_cifar(root, transform, repeat=8):
    pixels, labels = tiny(root, 32)
    data = D.CIFAR10.__new__(D.CIFAR10)  # the constructor insists on the real archive's checksums
    D.VisionDataset.__init__(data, str(root), transform=transform)
    data.train, data.data, data.targets = True, np.concatenate([pixels] * repeat), labels * repeat
    return data
