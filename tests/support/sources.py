"""Small sources for the packer: trees of tiny images, archives of them, and what a pack holds."""

import io
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from fastload import PackedDataset
from fastload._pack.info import describe_pack
from support.pictures import encode

# They came in torchvision 0.23, with rotated and unclamped boxes.
HAS_KEYPOINTS = hasattr(tv_tensors, "KeyPoints")


def tiny(name, size=(12, 8)):
    """An image file whose pixels depend on its name alone, in the format of its ending."""
    pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (*size[::-1], 3))
    return encode(Image.fromarray(pixels.astype(np.uint8)), "PNG" if ".png" in name else "JPEG")


def files_of(images, others=None):
    """Contents by path: an image for each word of `images`, and the texts or bytes of `others`."""
    texts = {n: t.encode() if isinstance(t, str) else t for n, t in (others or {}).items()}
    return {name: tiny(name.rpartition("/")[2]) for name in images.split()} | texts


def tar_of(files, compression="", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}", **options) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def splits_of(pack):
    """Each split's dataset, with all its fields and its label."""
    return {
        split.name or "": PackedDataset(
            pack, split=split.name, fields=["label", *(field.name for field in split.fields)]
        )
        for split in describe_pack(pack).splits
    }


def labels_of(pack):
    """Such as "train/a=cat train/b=dog+fox test/c=", by each image's split and stem."""
    found = []
    for name, dataset in splits_of(pack).items():
        for (path, label), (image, target) in zip(dataset.samples, dataset, strict=True):
            made = Image.open(io.BytesIO(tiny(Path(path).name))).convert("RGB")
            assert image.tobytes() == made.tobytes(), path
            numbers = [label] * (label >= 0)
            if "labels" in target:
                own = target["labels"]
                numbers = (own.nonzero()[:, 0] if own.is_floating_point() else own).tolist()
            text = "+".join(dataset.classes[number] for number in numbers)
            found.append(f"{name}/{Path(path).stem}={text}".removeprefix("/"))
    return " ".join(found)


def contents_of(dataset):
    """Each sample's pixels and label."""
    return [(image.size, image.tobytes(), label) for image, label in dataset]


def every_kind(n):
    """Fields of every kind, for the nth image of 12 by 8 pixels."""
    rng, canvas = np.random.RandomState(n), {"canvas_size": (8, 12)}  # Its numbers never change.
    data = bytes(range(n, n + 60))
    pictures = {
        mode: Image.frombytes(mode, (5, 3), data) for mode in ("RGBA", "P", "1", "F", "CMYK")
    }
    pictures["P"].putpalette(bytes(range(255, 0, -1)))
    return {
        "int": [-(2**63), 2**70, 0][n],
        "float": [-0.0, float("inf"), 0.1][n],
        "mixed": [True, 1, None][n],
        "text": ["", "é\0\n[red]", "\udc80"][n],
        "file_name": "not the image's",
        "bytes": bytes(range(n * 100)),
        "json": {"a": [1, 2.0, None, (n, b"x")], 3: {"$type": np.float32(n)}},
        "scalar": np.float16(n / 3),
        "ragged": rng.random((n, 4)).astype(">f8").T,
        "words": np.array(["a", "bcd"][:n], str),
        "tensor": torch.tensor([n, float("inf")], dtype=torch.bfloat16),
        "boxes": tv_tensors.BoundingBoxes(rng.random((n, 4)), format="XYWH", **canvas),
        **_keypoints(rng.random((n + 1, 2)), canvas),
        "mask": tv_tensors.Mask(rng.randint(0, 255, (8, 12), np.uint8)),
        "masks": tv_tensors.Mask(rng.random((n, 8, 12)) > 0.5),
        "depth": Image.fromarray(rng.randint(0, 65535, (3, 4), np.uint16)),
        **pictures,
    }


def _keypoints(points, canvas):
    return {"points": tv_tensors.KeyPoints(points, **canvas)} if HAS_KEYPOINTS else {}


def assert_same_value(ours, theirs):
    """Equal to any depth, in types and dtypes too."""
    if isinstance(theirs, Image.Image):
        assert (ours.mode, ours.size, ours.tobytes()) == (
            theirs.mode,
            theirs.size,
            theirs.tobytes(),
        )
        assert ours.convert("RGB").tobytes() == theirs.convert("RGB").tobytes()
        return
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_same_value(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same_value(*pair)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert vars(ours) == vars(theirs)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert repr(ours) == repr(theirs)
