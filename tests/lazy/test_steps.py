"""Each source and step is really deferred: a sample costs one run of the core, from the JPEG."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.io import decode_image, decode_jpeg, read_file, read_image
from torchvision.transforms import functional as f1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as f2

from fastload import FastLoader, PackedDataset, pack
from fastload._recipe.rounding import torch_fuses
from fastload._torch_private.vision import v2_resizes_bytes
from support.deferring import Custom, assert_as_dataloader
from support.kernels import IS_PILLOW_SIMD
from support.pictures import MEAN, STD, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|TorchCodec)")
FINISH = [v1.Resize((24, 24)), v1.ToTensor(), v1.Normalize(MEAN, STD)]
TRAIN = v1.Compose([v1.RandomResizedCrop(56), v1.RandomHorizontalFlip(1), *FINISH[1:]])
TRAIN_OPS = ["crop", "resize", "horizontal_flip"]


def rgb(path):
    return Image.open(path).convert("RGB")


def runs_for_last_samples(runs, get, items):
    """The first samples also pay for comparing steps with the library, and for learning."""
    counts = []

    def counted(item):
        counts.append(len(runs))
        return get(item)

    assert_as_dataloader(Custom(counted, items))
    return runs[counts[-4] :]


def assert_fused(runs, get, items, ops, decodes=True):
    last = runs_for_last_samples(runs, get, items)
    assert [(run.decodes, run.ops) for run in last] == [(decodes, ops)] * 4


def test_functions_that_were_imported_by_name_are_deferred(runs, files):
    equalize, to_tensor = ImageOps.equalize, f1.to_tensor

    def get(path):
        return to_tensor(equalize(rgb(path).resize((30, 40))))

    assert_fused(runs, get, files, ["resize", "equalize"])


ON_IMAGES = {
    "grey": (lambda x: x.convert("L").convert("RGB"), ["grey"]),
    "crop": (lambda x: x.crop((2, 3, 40, 50)), ["crop"]),
    "crop outside": (lambda x: x.crop((-2, 3, 40, 50)), ["crop", "pad"]),
    **{
        f"resize {code}": (lambda x, c=code: x.resize((30, 40), c), ["resize"]) for code in range(6)
    },
    "quarter turn": (lambda x: x.rotate(90, expand=True), ["horizontal_flip", "transpose"]),
    **{f"rotate {code}": (lambda x, c=code: x.rotate(20, c), ["affine"]) for code in (0, 2, 3)},
    "brightness": (lambda x: ImageEnhance.Brightness(x).enhance(1.2), ["brightness"]),
    "contrast": (lambda x: ImageEnhance.Contrast(x).enhance(1.2), ["contrast"]),
    "colour": (lambda x: ImageEnhance.Color(x).enhance(1.2), ["saturation"]),
    "sharpness": (lambda x: ImageEnhance.Sharpness(x).enhance(1.2), ["sharpness"]),
    "autocontrast": (lambda x: ImageOps.autocontrast(x), ["autocontrast"]),
    "equalize": (lambda x: ImageOps.equalize(x), ["equalize"]),
    "solarize": (ImageOps.solarize, ["look_up"]),
    "posterize": (lambda x: ImageOps.posterize(x, 3), ["look_up"]),
    "invert": (ImageOps.invert, ["look_up"]),
    "flip": (ImageOps.flip, ["vertical_flip"]),
    "expand": (lambda x: ImageOps.expand(x, 3, "teal"), ["pad"]),
    "upright": (ImageOps.exif_transpose, []),
    "blur": (lambda x: x.filter(ImageFilter.GaussianBlur(1.3)), ["box_blur"]),
    **{
        f"{name} {version.__name__}": case
        for version in (v1, v2)
        for name, case in {
            "hue": (version.ColorJitter(hue=0.2), ["hue"]),
            "grey": (version.Grayscale(3), ["grey"]),
            "pad": (version.Pad(3, 9), ["pad"]),
            "reflect": (version.Pad(3, padding_mode="reflect"), ["pad"]),
            "perspective": (version.RandomPerspective(0.2, p=1), ["perspective"]),
            "affine": (version.RandomAffine((5, 9), shear=9), ["affine"]),
        }.items()
    },
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_a_step_on_an_image(runs, files, name):
    step, ops = ON_IMAGES[name]
    if IS_PILLOW_SIMD and ops in (["grey"], ["saturation"]):
        pytest.skip("Pillow-SIMD's grey is its own, so that step is left to it")
    transform = v1.Compose([lambda image: step(image), *FINISH])
    assert_fused(runs, lambda path: transform(rgb(path)), files, [*ops, "resize"])


def in_a_with_block(path):
    with Path(path).open("rb") as file, Image.open(file) as image:
        image.load()
        return image.convert("RGB")


SOURCES = {
    "path": rgb,
    "unconverted": Image.open,
    "file": in_a_with_block,
    "bytes": lambda path: rgb(io.BytesIO(Path(path).read_bytes())),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_of_images(runs, files, name):
    assert_fused(runs, lambda path: {"image": TRAIN(SOURCES[name](path))}, files, TRAIN_OPS)


def test_an_array(runs, files):
    arrays = [np.array(rgb(path)) for path in files]
    assert_fused(runs, lambda array: TRAIN(Image.fromarray(array)), arrays, TRAIN_OPS, False)


def test_another_format_is_taken_over_at_its_resize(runs, tmp_path):
    paths = sorted(write_folder(tmp_path, 12, suffix="bmp").glob("*/*"))
    assert_fused(runs, lambda path: TRAIN(rgb(path)), paths, TRAIN_OPS[1:], False)


@pytest.mark.parametrize("raw", [False, True])
def test_a_pack(runs, photo_folder, tmp_path, raw):
    pack(photo_folder, tmp_path / "pack", raw=raw)
    packed = PackedDataset(tmp_path / "pack", TRAIN)
    assert_fused(runs, packed.__getitem__, range(12), TRAIN_OPS, decodes=not raw)


@pytest.mark.skipif(not v2_resizes_bytes("bilinear"), reason="this v2 resizes through floats")
@pytest.mark.parametrize(
    "read", [decode_image, read_image, lambda path: decode_jpeg(read_file(path), "RGB")]
)
def test_a_source_of_tensors(runs, files, read):
    steps = [v2.RandomResizedCrop(56), v2.RandomHorizontalFlip(1)]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)])
    assert_fused(runs, lambda path: transform(read(path)), files, TRAIN_OPS)


def by_functions(f, to_tensor):
    def transform(image):
        x = to_tensor(f.hflip(f.resized_crop(image, 1, 2, 40, 50, [24, 24])))
        return f.normalize(f.convert_image_dtype(x, torch.float32), MEAN, STD)

    return transform


ON_TENSORS = {
    "v1 functions": (by_functions(f1, lambda x: f1.to_tensor(x)), TRAIN_OPS),
    "v1 functions, bytes": (by_functions(f1, lambda x: f1.pil_to_tensor(x)), TRAIN_OPS),
    "v2 functions": (by_functions(f2, lambda x: f2.to_image(x)), TRAIN_OPS),
    "v2 on an Image": (
        v2.Compose(
            [
                v2.ToImage(),
                v2.Resize(40, v2.InterpolationMode("bicubic" if torch_fuses() else "bilinear")),
                v2.CenterCrop(32),
                v2.RandomVerticalFlip(1),
                v2.Pad(2),
                v2.ToDtype({tv_tensors.Image: torch.float16, "others": None}, scale=True),
                v2.Normalize(MEAN, STD, inplace=True),
                v2.ToPureTensor(),
            ]
        ),
        ["resize", "crop", "vertical_flip", "pad"],
    ),
    "erasing": (v1.Compose([*FINISH, v1.RandomErasing(1, value="random")]), ["resize"]),
    "timm": (timm.data.create_transform(24), ["resize", "crop"]),
}


@pytest.mark.parametrize("name", ON_TENSORS)
def test_steps_on_tensors(runs, files, name):
    transform, ops = ON_TENSORS[name]
    assert_fused(runs, lambda path: transform(rgb(path)), files, ops)


def test_timms_training_recipe(runs, files):
    transform = timm.data.create_transform(24, True, auto_augment="rand-m9-mstd0.5", re_prob=0.5)
    last = runs_for_last_samples(runs, lambda path: transform(rgb(path)), files * 4)
    assert [run.decodes for run in last] == [True] * 4


def test_a_crop_is_drawn_with_one_tensor_for_all_its_tries(files):
    crop = v1.RandomResizedCrop(24, (0.99, 1), (5, 6))  # Every try fails.
    dataset = Custom(lambda path: f1.to_tensor(crop(rgb(path))), files)
    assert_as_dataloader(dataset)
    with torch.profiler.profile() as profile:
        list(FastLoader(dataset, 4))
    calls = {event.key: event.count for event in profile.key_averages()}
    assert calls["aten::uniform_"] == 20 * len(files) > 4 * calls["aten::empty"]


def test_several_views_share_one_decode(runs, files):
    def views(path):
        image = rgb(path)
        return [TRAIN(image) for _ in range(3)]

    last = runs_for_last_samples(runs, views, files)
    assert [run[:2] for run in last] == [(True, []), *[(False, TRAIN_OPS)] * 3] * 4


def test_an_image_with_its_mask(runs, files):
    joint = v2.Compose([v2.RandomResizedCrop(24), v2.ToImage(), v2.ToDtype(torch.float32, True)])

    def pair(path):
        image = rgb(path)
        rows = torch.arange(image.height, dtype=torch.uint8)[:, None]
        return joint(image, tv_tensors.Mask(rows.expand(-1, image.width)))

    assert_fused(runs, pair, files, ["crop", "resize"])


def assert_each_image_decoded_once(runs, dataset, batch_size, count):
    assert_as_dataloader(dataset, batch_size)
    runs.clear()
    options = {"num_workers": 1, "collate_fn": lambda _: runs}
    *_, in_worker = FastLoader(dataset, batch_size, **options)
    assert [run[:2] for run in in_worker] == [(True, TRAIN_OPS)] * count


def test_hugging_face_datasets(runs, files):
    datasets = pytest.importorskip("datasets")
    rows = {"image": [{"bytes": Path(path).read_bytes(), "path": None} for path in files]}
    table = datasets.Dataset.from_dict(rows, datasets.Features(image=datasets.Image()))
    dataset = table.with_transform(
        lambda rows: {"x": [TRAIN(i.convert("RGB")) for i in rows["image"]]}
    )
    assert_each_image_decoded_once(runs, dataset, 4, len(files))


def test_webdataset(runs, files, tmp_path):
    wds = pytest.importorskip("webdataset")
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        for number, path in enumerate(files):
            tar.add(path, f"{number}.jpg")
    shards = wds.WebDataset(f"file:{tmp_path.as_posix()}/0.tar", shardshuffle=False)
    dataset = shards.decode("pil").to_tuple("jpg").map_tuple(TRAIN).batched(4)
    assert_each_image_decoded_once(runs, dataset, None, len(files))
