"""Fields, from a Python dataset through a pack to the batches."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2
from typer.testing import CliRunner

from fastload import FastLoader, PackedDataset, pack
from fastload._cli import app
from fastload._pack import values
from support.pictures import encode, photo
from support.sources import HAS_KEYPOINTS, assert_same_value, every_kind, tiny

PLAIN = ["label", "caption", "score", "vector", "meta"]
CROP = transforms.Compose([transforms.CenterCrop(16), transforms.PILToTensor()])


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def sample(n):
    boxes = torch.tensor([[4.0, 6, 50 + n, 40], [30, 10, 80, 55]])[: n % 3]
    mask = torch.zeros(60, 90, dtype=torch.uint8)
    mask[45:, 60 + n :] = 3
    return {
        "image": encode(photo(n, 90, 60)),
        "label": "abc"[n % 3],
        "caption": f"caption {n}",
        "score": n / 7,
        "vector": np.full(3, n, np.float32),
        "meta": {"id": n},
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(60, 90)),
        "mask": tv_tensors.Mask(mask),
    }


@pytest.fixture
def rich(tmp_path):
    return Path(pack(map(sample, range(12)), tmp_path / "rich", size=40, shard_size=256 << 10).path)


def test_every_kind_of_value_comes_back_exactly(tmp_path):
    given = [every_kind(n) for n in range(3)]
    pack(({"image": tiny("a"), **fields} for fields in given), tmp_path / "out")
    dataset = pickle.loads(pickle.dumps(PackedDataset(tmp_path / "out", fields=list(given[0]))))
    assert_same_value([target for _, target in dataset], given)
    assert PackedDataset(tmp_path / "out")[0][1] == -1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("aé\0$") | st.binary(),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "$type", "float", 1]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True)
@given(JSON)
def test_any_nested_value_survives(value):
    assert repr(values.decode(values.encode(value))) == repr(value)


def test_every_form_of_image_gives_its_pixels(tmp_path):
    image, path = photo(0, 20, 10), tmp_path / "a.png"
    image.save(path)
    array = np.array(image)
    forms = [
        image,
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        array,
        torch.from_numpy(array).permute(2, 0, 1),
    ]
    pack([(form, np.int64(n)) for n, form in enumerate(forms)], tmp_path / "out")
    dataset = PackedDataset(tmp_path / "out")
    assert [(found.tobytes(), label) for found, label in dataset] == [
        (image.tobytes(), n) for n in range(7)
    ]
    assert len(dataset.samples) == 7
    assert json.loads((tmp_path / "out/manifest.json").read_text())["version"] == 1


def test_an_opened_jpeg_keeps_its_bytes_unless_it_was_changed(tmp_path):
    data = encode(photo(0))
    drawn = Image.open(io.BytesIO(data))
    drawn.putpixel((0, 0), (1, 2, 3))
    pack([{"image": Image.open(io.BytesIO(data))}, {"image": drawn}], tmp_path / "out")
    dataset = PackedDataset(tmp_path / "out")
    assert (dataset._reader.read(0), dataset[1][0].tobytes()) == (data, drawn.tobytes())


def test_a_dataset_may_reuse_its_buffers_and_never_raise_index_error(tmp_path):
    class Reusing:
        pixels, vector = np.zeros((4, 5, 3), np.uint8), np.zeros(2)

        def __len__(self):
            return 30

        def __getitem__(self, index):
            self.pixels[:], self.vector[:] = index, index
            return {"image": self.pixels, "vector": self.vector}

    pack(Reusing(), tmp_path / "out")
    found = [
        (image.getpixel((0, 0))[0], t["vector"][0])
        for image, t in PackedDataset(tmp_path / "out", fields=["vector"])
    ]
    assert found == [(n, n) for n in range(30)]


def test_an_unreadable_image_takes_its_fields_with_it(tmp_path):
    samples = [{"image": b"no" if n == 1 else tiny(str(n)), "n": n} for n in range(3)]
    assert [path for path, _ in pack(samples, tmp_path / "out").skipped] == ["sample-00000001"]
    assert [target for _, target in PackedDataset(tmp_path / "out", fields=["n"])] == [
        {"n": 0},
        {"n": 2},
    ]
    with pytest.raises(ValueError, match=r"sample-00000001.*--strict"):
        pack(samples, tmp_path / "strict", strict=True)


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"caption": ...}, "'caption' is missing from sample 1"),
        ({"label": ...}, "'label' is missing from sample 1"),
        ({"image": ...}, "Sample 1 has no field 'image'"),
        ({"more": 1}, "'more' is missing from sample 0"),
        ({"meta": {"a": {1}}}, "'meta' of sample 1 holds a set"),
        ({"meta": LOOP}, "'meta' of sample 1 is nested deeper"),
        ({"meta": {"a": sample(1)["mask"]}}, "'meta' of sample 1 has a Mask inside"),
        ({"vector": np.array([None])}, "'vector' of sample 1 is an array of object"),
        ({"label": 0.5}, "'label' of sample 1 is 0.5"),
        ({"label": 1}, "Some labels are numbers"),
        ({"image": torch.zeros(3, 4, 4)}, "'image' of sample 1 is a float32 array"),
        ({"mask": torch.zeros(60, 90)}, "'mask' of sample 1 is of the kind 'tensor'"),
        ({"mask": tv_tensors.Mask(torch.zeros(6, 9))}, "'mask' of sample 1 is for an image of"),
    ],
)
def test_a_bad_value_names_its_sample_and_field(tmp_path, change, message):
    bad = {name: value for name, value in (sample(1) | change).items() if value is not ...}
    with pytest.raises(ValueError, match=message):
        pack([sample(0), bad], tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_what_lies_on_the_image_shrinks_as_under_resize(tmp_path):
    canvas, rng = {"canvas_size": (61, 97)}, torch.Generator().manual_seed(0)
    boxes = torch.tensor([[20, 15, 41, 33], [30, 20, 37, 29]])
    unclamped = {"clamping_mode": None} if HAS_KEYPOINTS else {}
    given = {
        name: tv_tensors.BoundingBoxes(boxes * 1.0, format=name, **unclamped, **canvas)
        for name in ("XYXY", "XYWH", "CXCYWH")
    }
    given |= {
        "whole": tv_tensors.BoundingBoxes(boxes, format="XYXY", **canvas),
        "masks": tv_tensors.Mask(torch.randint(0, 999, (2, 61, 97), generator=rng)),
        "plain": boxes,
    }
    if HAS_KEYPOINTS:
        turned = [[40.0, 30, 20, 10, 30]]
        given["turned"] = tv_tensors.BoundingBoxes(turned, format="CXCYWHR", **canvas)
        given["points"] = tv_tensors.KeyPoints(torch.rand(2, 3, 2, generator=rng) * 60, **canvas)
    pack([{"image": photo(0, 97, 61), **given}], tmp_path / "out", size=23)
    image, target = PackedDataset(tmp_path / "out", fields=list(given))[0]
    their_image, theirs = v2.Resize(23)(photo(0, 97, 61), given)
    assert image.size == their_image.size
    assert_same_value(target, theirs)


@pytest.mark.skipif(not HAS_KEYPOINTS, reason="this torchvision cannot write such fields")
def test_a_torchvision_without_keypoints_reads_upright_boxes_and_refuses_the_rest(
    tmp_path, monkeypatch
):
    canvas, box = {"canvas_size": (61, 97)}, [[1.0, 2, 30, 40]]
    given = {
        "boxes": tv_tensors.BoundingBoxes(box, format="XYXY", **canvas),
        "free": tv_tensors.BoundingBoxes(box, format="XYXY", clamping_mode=None, **canvas),
        "points": tv_tensors.KeyPoints([[1.0, 2]], **canvas),
    }
    pack([{"image": photo(0, 97, 61), **given}], tmp_path / "out", size=None)
    monkeypatch.delattr(tv_tensors, "KeyPoints")
    assert PackedDataset(tmp_path / "out", fields=["boxes"])[0][1]["boxes"].tolist() == box
    for name in "free", "points":
        with pytest.raises(ImportError, match=r"torchvision 0\.23 or later"):
            PackedDataset(tmp_path / "out", fields=[name])[0]


def test_boxes_on_an_image_that_exif_turns_are_not_guessed(tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    with pytest.raises(ValueError, match=r"'boxes' of sample 0 may lie.*--apply-exif"):
        pack(
            [sample(1) | {"image": encode(photo(0, 90, 60), exif=exif)}],
            tmp_path / "out",
            apply_exif=True,
        )


@pytest.mark.parametrize("workers", [0, 1])
def test_plain_fields_stay_native_and_collate_as_in_dataloader(rich, workers):
    filtered = PackedDataset(rich, CROP, fields=PLAIN)
    filtered.samples = [(path, label + 10) for path, label in filtered.samples[::-2]]
    dataset = ConcatDataset([Subset(PackedDataset(rich, CROP, fields=PLAIN), [7, 0, 3]), filtered])
    loader = FastLoader(dataset, 4, num_workers=workers)
    assert loader.explain().engine == "native"
    batches = list(loader)
    assert_same_value(batches, list(DataLoader(dataset, 4)))
    assert batches[0][1]["caption"] == ["caption 7", "caption 0", "caption 3", "caption 11"]
    assert batches[0][1]["label"].tolist() == [1, 0, 0, 12]


def test_fields_reach_the_gpu_engine(rich, monkeypatch):
    pytest.importorskip("nvidia.dali")
    monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
    resize = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    dataset = PackedDataset(rich, resize, fields=PLAIN)
    ours = [target for _, target in FastLoader(dataset, 5, decode="dali", device="cpu")]
    assert_same_value(ours, [target for _, target in DataLoader(dataset, 5)])


def test_an_edit_to_the_fields_reaches_the_next_batch(rich):
    dataset = PackedDataset(rich, CROP, fields=["score"])
    batches = iter(FastLoader(dataset, 2))
    assert list(next(batches)[1]) == ["score"]
    dataset.fields.append("caption")
    assert list(next(batches)[1]) == ["score", "caption"]
    dataset.transform, dataset.transforms = None, lambda image, target: (CROP(image), 5)
    assert next(batches)[1].tolist() == [5, 5]


def test_joint_transforms_give_dataloaders_batches(rich):
    joint = v2.Compose([v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(), v2.ToImage()])
    dataset = PackedDataset(rich, fields=["boxes", "mask", "caption"], transforms=joint)
    found = []
    for kind in FastLoader, DataLoader:
        torch.manual_seed(0)
        found.append(list(kind(dataset, 4, collate_fn=list)))
    assert_same_value(*found)
    assert found[0][0][1][1]["boxes"].canvas_size == (16, 16)


def test_a_subclass_may_still_use_the_names_for_itself(rich):
    dataset = PackedDataset(rich)
    dataset.transforms = dataset.fields = "mine"
    assert dataset[1][1] == 1


def test_wrong_arguments_say_what_to_pass(rich):
    with pytest.raises(ValueError, match=r"no field 'captoin'.*'caption'"):
        PackedDataset(rich, fields=["captoin"])
    with pytest.raises(TypeError, match=r"fields=\['caption'\]"):
        PackedDataset(rich, fields="caption")
    with pytest.raises(ValueError, match="not both"):
        PackedDataset(rich, CROP, transforms=CROP)


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_a_damaged_value_is_one_bad_sample(rich, held, monkeypatch):
    monkeypatch.setattr("fastload._pack.fields._HELD_BYTES", held)
    assert cli("verify", rich).exit_code == 0
    file = rich / "field-0.bin"
    file.write_bytes(file.read_bytes().replace(b"caption 5", b"caption 6"))
    named = "field 'caption' of sample-00000005"
    result = cli("verify", rich)
    assert (result.exit_code, named in result.stdout, "Faults: 1." in result.stdout) == (
        1,
        True,
        True,
    )
    dataset = PackedDataset(rich, CROP, fields=["caption"])
    with pytest.raises(OSError, match=named):
        list(FastLoader(dataset, 4))
    with pytest.warns(UserWarning, match=named):
        batches = list(FastLoader(dataset, 4, on_error="skip"))
    assert batches[1][1]["caption"] == [f"caption {n}" for n in (4, 6, 6, 7)]
    assert torch.equal(batches[1][0][1], dataset[6][0])


@pytest.mark.parametrize("name", ["field-1.idx", "field-1.bin"])
def test_a_missing_file_of_a_field_is_found(rich, name):
    (rich / name).unlink()
    assert name in cli("verify", rich).stdout
    with pytest.raises(OSError, match=name):
        PackedDataset(rich, fields=["score"])[0]


def test_info_lists_the_fields_and_its_preview_draws_them(tmp_path):
    pack([sample(1) | {"image": Image.new("RGB", (90, 60))}], tmp_path / "out")
    result = cli("info", tmp_path / "out", "--preview", tmp_path / "sheet.png")
    assert "caption: str" in result.stdout and "boxes: boxes" in result.stdout
    sheet = Image.open(tmp_path / "sheet.png")

    def at(x, y):  # The tile is 160 by 107, centred in a square at (8, 38).
        return sheet.getpixel((8 + round(x * 160 / 90), 64 + round(y * 107 / 60)))

    assert (at(25, 20), at(4, 20), at(75, 52)) == ((0, 0, 0), (255, 40, 40), (20, 55, 127))
