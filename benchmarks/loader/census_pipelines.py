"""The pipelines of census.py: the shapes that public training code gives its input.

PIPELINES maps a name to `fn(image_root, workdir) -> (dataset, loader_options)`. `image_root` is an
ImageFolder of JPEGs, and is only read. `workdir` takes what has to be derived from it, such as
masks. Each imports its own optional libraries. The datasets hold closures, so workers must fork.
"""

import io
import json
import os
import random
import tarfile
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset, default_collate, random_split
from torchvision import datasets as D
from torchvision import transforms as T
from torchvision.transforms import functional as F

from benchmarks.loader.census_data import (
    arrow,
    caption,
    coco_file,
    derived,
    fake_cifar,
    frame,
    listing,
    masks,
    rgb,
)

PIPELINES = {}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = T.InterpolationMode.BICUBIC


def pipeline(fn):
    PIPELINES[fn.__name__] = fn
    return fn


def options(batch_size=32, **more):
    return {"batch_size": batch_size, "shuffle": True, **more}


def finish(mean=MEAN, std=STD):
    return [T.ToTensor(), T.Normalize(mean, std)]


def tokens(text):
    ids = [zlib.crc32(word.encode()) % 49000 for word in text.split()][:77]
    return torch.tensor(ids + [0] * (77 - len(ids)))


class Custom(Dataset):
    """A user's own Dataset: a length and a __getitem__."""

    def __init__(self, length, get):
        self.length, self.get = length, get

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get(index)


class Views:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, image):
        return [transform(image) for transform in self.transforms]


class PillowBlur:
    def __init__(self, p=1.0):
        self.p = p

    def __call__(self, image):
        if random.random() >= self.p:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class PillowSolarize:
    def __call__(self, image):
        return ImageOps.solarize(image) if random.random() < 0.2 else image


def colour(*strengths):
    return [T.RandomApply([T.ColorJitter(*strengths)], 0.8), T.RandomGrayscale(0.2)]


# Supervised classification


@pipeline
def examples_imagenet(root, workdir):
    """pytorch/examples, imagenet/main.py: ImageFolder with a crop and a flip."""
    return D.ImageFolder(
        root, T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *finish()])
    ), options()


@pipeline
def torchvision_classification(root, workdir):
    """A preset object around a Compose, and MixUp in the collate.

    After pytorch/vision, references/classification.
    """
    from torchvision.transforms import v2

    class Preset:
        def __init__(self):
            self.transforms = T.Compose(
                [
                    T.RandomResizedCrop(176),
                    T.RandomHorizontalFlip(),
                    T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR),
                    T.PILToTensor(),
                    T.ConvertImageDtype(torch.float),
                    T.Normalize(MEAN, STD),
                    T.RandomErasing(0.1),
                ]
            )

        def __call__(self, image):
            return self.transforms(image)

    data = D.ImageFolder(root, Preset())
    n = len(data.classes)
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=n), v2.CutMix(num_classes=n)])
    return data, options(collate_fn=lambda batch: mix(*default_collate(batch)))


@pipeline
def timm_train(root, workdir):
    """Its dataset, RandAugment and the prefetcher's fast_collate.

    After huggingface/pytorch-image-models, train.py.
    """
    from timm.data import create_dataset, create_transform
    from timm.data.loader import fast_collate

    data = create_dataset("", str(root), is_training=True)
    data.transform = create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="random",
        use_prefetcher=True,
    )
    return data, options(collate_fn=fast_collate)


@pipeline
def mae_finetune(root, workdir):
    """facebookresearch/mae and deit, fine-tuning: ImageFolder with timm's create_transform."""
    from timm.data import create_transform

    transform = create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    return D.ImageFolder(root, transform), options()


@pipeline
def cifar(root, workdir):
    """kuangliu/pytorch-cifar: CIFAR10 with a padded crop and a flip."""
    steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *finish()]
    return fake_cifar(root, T.Compose(steps)), options(128)


@pipeline
def lightning_transfer(root, workdir):
    """A split ImageFolder, squashed and flipped.

    After Lightning-AI/pytorch-lightning, the fine-tuning example.
    """
    data = D.ImageFolder(
        root, T.Compose([T.Resize((224, 224)), T.RandomHorizontalFlip(), *finish()])
    )
    return random_split(data, [0.8, 0.2], torch.Generator().manual_seed(0))[0], options()


@pipeline
def food101(root, workdir):
    """pytorch/vision: Food101 with a stock Compose. Flowers102 and StanfordCars load alike."""
    base = Path(workdir, "food-101")
    (base / "meta").mkdir(parents=True, exist_ok=True)
    index = {}
    for i, (path, label) in enumerate(listing(root)):
        link = base / "images" / f"dish{label}" / f"{i}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(os.path.abspath(path))
        index.setdefault(f"dish{label}", []).append(f"dish{label}/{i}")
    (base / "meta" / "train.json").write_text(json.dumps(index))
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *finish()]
    return D.Food101(workdir, transform=T.Compose(steps)), options()


@pipeline
def kaggle_albumentations(root, workdir):
    """Cv2.imread, cvtColor and albumentations.

    After Kaggle's SIIM-ISIC melanoma winners, with fewer steps.
    """
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    table = frame(root)
    transform = A.Compose(
        [
            A.RandomResizedCrop((256, 256)),
            A.Transpose(),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.Affine(scale=(0.9, 1.1), rotate=(-15, 15), p=0.5),
            A.HueSaturationValue(),
            A.RandomBrightnessContrast(),
            A.CoarseDropout(),
            A.Normalize(),
        ],
        seed=0,
    )

    def get(i):
        row = table.iloc[i]
        pixels = transform(image=cv2.cvtColor(cv2.imread(row.path), cv2.COLOR_BGR2RGB))["image"]
        return torch.from_numpy(pixels.transpose(2, 0, 1)), torch.tensor(row.label)

    return Custom(len(table), get), options()


@pipeline
def tutorial_decode_image(root, workdir):
    """A CSV, torchvision.io and v2 transforms.

    After pytorch/tutorials, the custom dataset of "Learn the Basics".
    """
    from torchvision import io as tvio
    from torchvision.transforms import v2

    table = frame(root)
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    return Custom(
        len(table),
        lambda i: (transform(tvio.decode_image(table.iloc[i, 0], mode="RGB")), table.iloc[i, 1]),
    ), options()


@pipeline
def hf_image_classification(root, workdir):
    """Datasets.Image, set_transform and a dict collate.

    After huggingface/transformers, run_image_classification.py.
    """
    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *finish()])

    def prepare(rows):
        rows["pixel_values"] = [transform(image.convert("RGB")) for image in rows["image"]]
        return rows

    def collate(rows):
        return {
            "pixel_values": torch.stack([r["pixel_values"] for r in rows]),
            "labels": torch.tensor([r["label"] for r in rows]),
        }

    return arrow(root).with_transform(prepare), options(collate_fn=collate)


@pipeline
def fastai_datablock(root, workdir):
    """An eager load, a cast to its own Image subclass, crop and resize.

    After fastai/fastai, a DataBlock's item side.
    """
    rows = listing(root)

    class Typed(Image.Image):
        pass

    def get(i):
        opened = Image.open(rows[i][0])
        opened.load()
        image = opened._new(opened.im).convert("RGB")
        image.__class__ = Typed
        side = min(image.size)
        x, y = (random.randint(0, n - side) for n in image.size)
        image = image.crop((x, y, x + side, y + side)).resize((224, 224), Image.BILINEAR)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1), rows[i][1]

    return Custom(len(rows), get), options()


@pipeline
def ultralytics_classify(root, workdir):
    """Cv2.imread, Image.fromarray, a stock Compose and a dict.

    After ultralytics/ultralytics, ClassificationDataset.
    """
    import cv2

    cv2.setNumThreads(0)
    rows = listing(root)
    transform = T.Compose(
        [
            T.RandomResizedCrop(224, (0.5, 1.0)),
            T.RandomHorizontalFlip(),
            T.RandAugment(interpolation=T.InterpolationMode.BILINEAR),
            *finish((0, 0, 0), (1, 1, 1)),
            T.RandomErasing(0.4, inplace=True),
        ]
    )

    def get(i):
        image = Image.fromarray(cv2.cvtColor(cv2.imread(rows[i][0]), cv2.COLOR_BGR2RGB))
        return {"img": transform(image), "cls": rows[i][1]}

    return Custom(len(rows), get), options()


# Self-supervised learning


@pipeline
def mae_pretrain(root, workdir):
    """facebookresearch/mae, pre-training: ImageFolder with a bicubic crop and a flip."""
    steps = [
        T.RandomResizedCrop(224, (0.2, 1.0), interpolation=BICUBIC),
        T.RandomHorizontalFlip(),
        *finish(),
    ]
    return D.ImageFolder(root, T.Compose(steps)), options()


@pipeline
def moco_v2(root, workdir):
    """ImageFolder, two views of one Compose, and a blur class over ImageFilter.

    After facebookresearch/moco.
    """
    view = T.Compose(
        [
            T.RandomResizedCrop(224, (0.2, 1.0)),
            *colour(0.4, 0.4, 0.4, 0.1),
            T.RandomApply([PillowBlur()], 0.5),
            T.RandomHorizontalFlip(),
            *finish(),
        ]
    )
    return D.ImageFolder(root, Views(view, view)), options()


@pipeline
def simclr_cifar(root, workdir):
    """sthalles/SimCLR: CIFAR10, a generator of two views, and its own blur by convolution."""

    def blur(image):
        taps = torch.exp(-(torch.arange(-1.0, 2.0) ** 2) / (2 * np.random.uniform(0.1, 2.0) ** 2))
        taps = taps / taps.sum()
        x = torch.nn.functional.pad(F.to_tensor(image)[None], (1, 1, 1, 1), "reflect")
        for shape in ((1, 1, 3, 1), (1, 1, 1, 3)):
            x = torch.nn.functional.conv2d(x, taps.view(shape).repeat(3, 1, 1, 1), groups=3)
        return F.to_pil_image(x[0])

    view = T.Compose(
        [
            T.RandomResizedCrop(32),
            T.RandomHorizontalFlip(),
            *colour(0.8, 0.8, 0.8, 0.2),
            blur,
            T.ToTensor(),
        ]
    )
    return fake_cifar(root, Views(view, view), repeat=2), options(64)


def multi_crop(blur, solarize):
    def view(side, scale, *extra):
        return T.Compose(
            [
                T.RandomResizedCrop(side, scale, interpolation=BICUBIC),
                T.RandomHorizontalFlip(),
                *colour(0.4, 0.4, 0.2, 0.1),
                *extra,
                *finish(),
            ]
        )

    return Views(
        view(224, (0.4, 1.0), blur(1.0)),
        view(224, (0.4, 1.0), blur(0.1), solarize),
        *[view(96, (0.05, 0.4), blur(0.5))] * 8,
    )


@pipeline
def dino(root, workdir):
    """ImageFolder, 2 global and 8 local views, with Pillow's blur and solarize.

    After facebookresearch/dino.
    """
    return D.ImageFolder(root, multi_crop(PillowBlur, PillowSolarize())), options(16)


# Images with text, and generation


def clip_transform():
    return T.Compose(
        [
            T.RandomResizedCrop(224, (0.9, 1.0), interpolation=BICUBIC),
            lambda image: image.convert("RGB"),
            *finish(),
        ]
    )


@pipeline
def open_clip_csv(root, workdir):
    """Image.open unconverted, a crop, a function to RGB, and tokens.

    After mlfoundations/open_clip, CsvDataset.
    """
    paths, transform = [p for p, _ in listing(root)], clip_transform()
    return Custom(
        len(paths), lambda i: (transform(Image.open(paths[i])), tokens(caption(paths[i])))
    ), options()


@pipeline
def open_clip_webdataset(root, workdir):
    """Tar shards, decode("pilrgb"), and batches made in the dataset.

    After webdataset/webdataset as open_clip uses it.
    """
    import webdataset as wds

    Path(workdir).mkdir(parents=True, exist_ok=True)
    rows, shards = listing(root), [str(Path(workdir, f"shard{k}.tar")) for k in range(2)]
    for k, shard in enumerate(shards):
        with tarfile.open(shard, "w") as tar:
            for i, (path, _) in list(enumerate(rows))[k::2]:
                for suffix, body in (
                    ("jpg", Path(path).read_bytes()),
                    ("txt", caption(path).encode()),
                ):
                    member = tarfile.TarInfo(f"{i:06}.{suffix}")
                    member.size = len(body)
                    tar.addfile(member, io.BytesIO(body))
    data = wds.DataPipeline(
        wds.SimpleShardList(shards),
        wds.split_by_worker,
        wds.tarfile_to_samples(),
        wds.decode("pilrgb"),
        wds.to_tuple("jpg", "txt"),
        wds.map_tuple(clip_transform(), tokens),
        wds.batched(32),
    )
    return data, {"batch_size": None}


@pipeline
def dit(root, workdir):
    """ImageFolder, and a Lambda that halves, resizes and crops through NumPy.

    After facebookresearch/DiT.
    """

    def square(image, side=256):
        while min(image.size) >= 2 * side:
            image = image.resize((image.width // 2, image.height // 2), Image.BOX)
        factor = side / min(image.size)
        pixels = np.array(
            image.resize((round(image.width * factor), round(image.height * factor)), Image.BICUBIC)
        )
        top, left = ((n - side) // 2 for n in pixels.shape[:2])
        return Image.fromarray(pixels[top : top + side, left : left + side])

    steps = [T.Lambda(square), T.RandomHorizontalFlip(), *finish([0.5] * 3, [0.5] * 3)]
    return D.ImageFolder(root, T.Compose(steps)), options()


@pipeline
def basicsr(root, workdir):
    """PNG bytes, cv2.imdecode, floats, and a shared patch.

    After XPixelGroup/BasicSR, paired super-resolution.
    """
    import cv2

    cv2.setNumThreads(0)
    sharp, small = (
        derived(
            root,
            workdir,
            f"sr{n}",
            ".png",
            lambda image, path, n=n: image.resize((n, n)).save(path, compress_level=1),
        )
        for n in (480, 120)
    )

    def get(i):
        x, y, flip, turn = (
            random.randint(0, 88),
            random.randint(0, 88),
            random.random() < 0.5,
            random.random() < 0.5,
        )
        sample = {}
        for key, path, k in (("gt", sharp[i], 4), ("lq", small[i], 1)):
            pixels = cv2.imdecode(
                np.frombuffer(Path(path).read_bytes(), np.uint8), cv2.IMREAD_COLOR
            )
            patch = (pixels.astype(np.float32) / 255)[y * k : (y + 32) * k, x * k : (x + 32) * k]
            patch = cv2.flip(patch, 1) if flip else patch
            patch = cv2.cvtColor(patch.transpose(1, 0, 2) if turn else patch, cv2.COLOR_BGR2RGB)
            sample[key] = torch.from_numpy(patch.transpose(2, 0, 1))
        return sample

    return Custom(len(sharp), get), options(16)


# Segmentation and detection


@pipeline
def torchvision_segmentation(root, workdir):
    """A JPEG and a PNG mask, resized, flipped and cropped together.

    After pytorch/vision, references/segmentation.
    """
    rows, labels = listing(root), masks(root, workdir)

    def get(i):
        side, flip = random.randint(260, 1040), random.random() < 0.5
        image = F.resize(rgb(rows[i][0]), side)
        mask = F.resize(Image.open(labels[i]), side, T.InterpolationMode.NEAREST)
        if flip:
            image, mask = F.hflip(image), F.hflip(mask)
        if min(image.size) < 480:
            border = [0, 0, *(max(0, 480 - n) for n in image.size)]
            image, mask = F.pad(image, border), F.pad(mask, border, 255)
        box = T.RandomCrop.get_params(image, (480, 480))
        x = F.convert_image_dtype(F.pil_to_tensor(F.crop(image, *box)))
        return F.normalize(x, MEAN, STD), torch.as_tensor(
            np.array(F.crop(mask, *box)), dtype=torch.int64
        )

    return Custom(len(rows), get), options(8)


@pipeline
def torchvision_detection(root, workdir):
    """CocoDetection wrapped for v2, a flip, and ragged tuples.

    After pytorch/vision, references/detection.
    """
    from torchvision.transforms import v2

    transform = v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float, scale=True),
            v2.SanitizeBoundingBoxes(),
            v2.ToPureTensor(),
        ]
    )
    data = D.CocoDetection(root, coco_file(root, workdir), transforms=transform)
    data = D.wrap_dataset_for_transforms_v2(data, target_keys=("boxes", "labels", "image_id"))
    return data, options(2, collate_fn=lambda rows: tuple(zip(*rows)))


@pipeline
def ultralytics_detect(root, workdir):
    """Cv2.imread with a buffer of recent images, mosaic, warpAffine and HSV tables.

    After ultralytics/ultralytics, YOLO.
    """
    import cv2

    cv2.setNumThreads(0)
    rows, recent = listing(root), []

    def get(i):
        pixels = cv2.imread(rows[i][0])
        factor = 640 / max(pixels.shape[:2])
        recent.append(cv2.resize(pixels, None, fx=factor, fy=factor)[:640, :640])
        del recent[:-64]
        canvas = np.full((1280, 1280, 3), 114, np.uint8)
        for k, tile in enumerate([recent[-1], *random.choices(recent, k=3)]):
            top, left = k // 2 * 640, k % 2 * 640
            canvas[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        zoom = random.uniform(0.5, 1.5)
        matrix = np.array([[zoom, 0, 320 - 640 * zoom], [0, zoom, 320 - 640 * zoom]])
        image = cv2.warpAffine(canvas, matrix, (640, 640), borderValue=(114,) * 3)
        planes = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
        tables = [(np.arange(256) * random.uniform(0.7, 1.0)).astype(np.uint8) for _ in planes]
        image = cv2.cvtColor(
            cv2.merge([cv2.LUT(p, t) for p, t in zip(planes, tables)]), cv2.COLOR_HSV2BGR
        )
        image = np.ascontiguousarray(image.transpose(2, 0, 1)[::-1])
        return {"img": torch.from_numpy(image), "boxes": torch.rand(random.randint(1, 9), 4)}

    def collate(batch):
        return {
            "img": torch.stack([r["img"] for r in batch]),
            "boxes": torch.cat([r["boxes"] for r in batch]),
        }

    return Custom(len(rows), get), options(16, collate_fn=collate)


# Not one of the census: the Dataset that most people write first.


def hand_written(root, workdir):
    rows = listing(root)
    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *finish()])

    def get(i):
        path, label = rows[i]
        return {"image": transform(Image.open(path).convert("RGB")), "label": label}

    return Custom(len(rows), get), options()
