"""Random programs of Pillow and torchvision calls, as a dataset that reports all that they did."""

import copy
import hashlib
import io
import pickle
import random
import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from torchvision import io as vision_io
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as f1
from torchvision.transforms.v2 import functional as f2

from support.pictures import MEAN, STD

MODES = [InterpolationMode(name) for name in ("nearest", "nearest-exact", "bilinear", "bicubic")]
BORDERS = ("constant", "edge", "reflect", "symmetric")


def side(r):
    return r.choice([1, 2, 3, r.randint(4, 40), r.randint(4, 40), r.randint(4, 130)])


def size_of(x):
    return x.size if isinstance(x, Image.Image) else (x.shape[-1], x.shape[-2])


def box(r, x):
    """Left, top, right and bottom: mostly inside, and sometimes outside or empty."""
    width, height = size_of(x)
    if r.random() < 0.2:
        left, top = r.randint(-9, width + 2), r.randint(-9, height + 2)
        return left, top, left + r.randint(0, width + 9), top + r.randint(0, height + 9)
    left, top = (r.choice([0, r.randrange(max(1, n))]) for n in (width, height))
    right, bottom = (r.choice([n, r.randint(a, n)]) for a, n in ((left, width), (top, height)))
    return left, top, right, bottom


def place(r, x):
    """The same, as torchvision takes it."""
    left, top, right, bottom = box(r, x)
    return top, left, bottom - top, right - left


def factor(r):
    return r.choice([0.0, 1.0, 1, r.random(), r.random(), 1 + 2 * r.random(), -r.random()])


def fill(r):
    return r.choice([0, 200, (9, 99, 199), None, "teal", 300, -1, 2.5, (7,)])


def padding(r):
    return r.choice([3, 0, [2], (1, 5), [4, 0, 1, 7], (4, 0, 1, 7), -1, 60, (2, 3, 4)])


def matrix(r):
    if r.random() < 0.3:
        return r.uniform(0.3, 2), 0, r.randint(-5, 5), 0, r.uniform(0.3, 2), r.uniform(-5, 5)
    return [r.uniform(-1.3, 1.3) * (9 if i % 3 == 2 else 1) for i in range(6)]


def version(r):
    return r.choice([f1, f2])


def statistics(r):
    return r.choice(
        [
            (MEAN, STD),
            ([0.5], [0.5]),
            (0.3, 0.2),
            (torch.tensor(MEAN), torch.tensor(STD)),
            (MEAN, (1, 0, 1)),
        ]
    )


def stock_step(r, t):
    """One of the transforms of `t`, which is v1 or v2."""
    size = (side(r), side(r))
    return r.choice(
        [
            lambda: t.RandomResizedCrop(size, interpolation=r.choice(MODES)),
            lambda: t.RandomResizedCrop(24, r.choice([(0.08, 1), [0.9, 1.0]]), (r.random(), 1.2)),
            lambda: t.Resize(r.choice([size, size[0]]), r.choice(MODES)),
            lambda: t.CenterCrop(size),
            lambda: t.RandomCrop(size, r.choice([None, 4]), True, 0, r.choice(BORDERS)),
            lambda: t.RandomHorizontalFlip(),
            lambda: t.RandomVerticalFlip(),
            lambda: t.ColorJitter(0.4, 0.4, 0.4, 0.1),
            lambda: t.RandomGrayscale(0.5),
            lambda: t.Grayscale(r.choice([1, 3])),
            lambda: t.RandomRotation(40, r.choice(MODES), r.random() < 0.5),
            lambda: t.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 9, r.choice(MODES), 50),
            lambda: t.RandomPerspective(r.random(), interpolation=r.choice(MODES)),
            lambda: t.AutoAugment(),
            lambda: t.GaussianBlur(3),
            lambda: t.RandAugment(interpolation=r.choice(MODES)),
            lambda: t.TrivialAugmentWide(),
            lambda: t.RandomAutocontrast(),
            lambda: t.RandomEqualize(),
            lambda: t.Pad(3, 9, r.choice(BORDERS)),
            lambda: t.RandomApply([stock_step(r, t)]),
            lambda: t.Lambda(lambda x: x),
        ]
    )()


def stock_pipeline(r, x):
    t = r.choice([v1, v2])
    steps = [stock_step(r, t) for _ in range(r.randint(0, 3))]
    to_float = r.choice(
        [
            t.ConvertImageDtype(r.choice([torch.float32, torch.float16])),
            v2.ToDtype(torch.float32, scale=True),
            v2.ToDtype({tv_tensors.Image: torch.float32, "others": torch.float64}, scale=True),
        ]
    )
    if isinstance(x, Image.Image):
        steps.insert(
            r.randint(0, len(steps)), r.choice([v1.ToTensor(), t.PILToTensor(), v2.ToImage()])
        )
    ending = [
        to_float,
        t.Normalize(*r.choice([(MEAN, STD), ([0.5], [0.25])]), inplace=r.random() < 0.3),
        t.RandomErasing(0.7, value=r.choice([0, "random"]), inplace=r.random() < 0.3),
        v2.ToPureTensor(),
        t.RandomHorizontalFlip(),
    ]
    return t.Compose(steps + [step for step in ending if r.random() < 0.6])(x)


def through_file(r, path):
    with Path(path).open("rb") as file:
        return Image.open(file).convert(r.choice(["RGB", "L"]))


def loaded_from_bytes(_r, path):
    file = io.BytesIO(Path(path).read_bytes())
    image = Image.open(file)
    image.load()
    image.info["file position"] = file.tell()
    return image


def drafted(r, path):
    image = Image.open(path)
    image.draft(r.choice(["RGB", "L"]), (side(r), side(r)))
    return image


def from_array(r, _path):
    shape = (side(r), side(r), *r.choice([(3,), (3,), ()]))
    pixels = np.random.default_rng(r.randrange(99)).integers(0, 256, shape, np.uint8)
    image = Image.fromarray(pixels[:, ::-1] if r.random() < 0.3 else pixels)
    pixels[0] = 0
    return image


def read_mode(r):
    # Not GRAY_ALPHA, which leaves part of a PNG's tensor unwritten.
    return vision_io.ImageReadMode[r.choice(["UNCHANGED", "GRAY", "RGB", "RGB", "RGB"])]


SOURCES = [
    *[lambda r, path: Image.open(path).convert("RGB")] * 3,
    lambda r, path: Image.open(path),
    lambda r, path: ImageOps.exif_transpose(Image.open(path)),
    lambda r, path: vision_io.decode_image(path, read_mode(r), r.random() < 0.1),
    lambda r, path: vision_io.read_image(path, read_mode(r)),
    lambda r, path: vision_io.decode_jpeg(vision_io.read_file(path), read_mode(r)),
    through_file,
    loaded_from_bytes,
    drafted,
    from_array,
]

# Each is given the generator, its operand, and another value of the same kind.
DEFERRED_ON_IMAGES = [
    lambda r, x, y: x.convert(r.choice(["RGB", "L", "L", "HSV", "RGBA", None, "no such mode"])),
    lambda r, x, y: x.copy(),
    lambda r, x, y: x.crop(box(r, x)),
    lambda r, x, y: x.crop([each + 0.4 for each in box(r, x)]),
    lambda r, x, y: x.resize((side(r), side(r)), r.randrange(6)),
    lambda r, x, y: x.resize([np.int64(side(r)), r.choice([x.height, 0, 2.0])]),
    lambda r, x, y: x.resize((side(r), side(r)), r.randrange(6), box(r, x), r.choice([None, 2.0])),
    lambda r, x, y: x.transpose(r.randint(-1, 7)),
    lambda r, x, y: x.rotate(
        r.choice([90, 180, r.uniform(-99, 99)]), r.randrange(4), r.random() < 0.5, fillcolor=fill(r)
    ),
    lambda r, x, y: x.transform((side(r), side(r)), Image.AFFINE, matrix(r), r.choice([0, 2, 3])),
    lambda r, x, y: x.point(lambda level: level * 1.7 % r.choice([256, 256, 400])),
    lambda r, x, y: x.point([r.randrange(256) for _ in range(r.choice([256, 768]))]),
    lambda r, x, y: x.filter(ImageFilter.GaussianBlur(r.choice([r.uniform(0, 3), 0, 9, (1, 2)]))),
    lambda r, x, y: x.filter(r.choice([ImageFilter.SMOOTH, ImageFilter.SHARPEN])),
    *(
        lambda r, x, y, kind=kind: getattr(ImageEnhance, kind)(x).enhance(factor(r))
        for kind in ("Brightness", "Color", "Contrast", "Sharpness")
    ),
    lambda r, x, y: ImageEnhance.Contrast(x).degenerate,
    lambda r, x, y: Image.blend(x, y, factor(r)),
    lambda r, x, y: r.choice([ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert])(x),
    lambda r, x, y: r.choice([ImageOps.flip, ImageOps.mirror, ImageOps.grayscale])(x),
    lambda r, x, y: r.choice([ImageOps.autocontrast, ImageOps.posterize, ImageOps.solarize])(x, 5),
    lambda r, x, y: ImageOps.expand(x, padding(r), fill(r)),
    lambda r, x, y: r.choice([ImageOps.fit, ImageOps.pad, ImageOps.contain])(x, (side(r), 9)),
    lambda r, x, y: version(r).pad(x, padding(r), fill(r), r.choice(BORDERS)),
    lambda r, x, y: version(r).adjust_hue(x, r.choice([r.uniform(-0.5, 0.5), 0.0, 0.7])),
    lambda r, x, y: version(r).adjust_gamma(x, r.uniform(0.3, 2)),
    lambda r, x, y: version(r).rgb_to_grayscale(x, r.randint(1, 3)),
    lambda r, x, y: r.choice([f1.to_tensor, f1.pil_to_tensor, f2.to_image, tv_tensors.Image])(x),
    lambda r, x, y: f1.normalize(f1.to_tensor(x), *statistics(r)),
    *[lambda r, x, y: stock_pipeline(r, x)] * 4,
]
OTHERS_ON_IMAGES = [
    lambda r, x, y: np.array(x),
    lambda r, x, y: (x.getpixel((0, 0)), x.getextrema(), ImageStat.Stat(x).sum),
    lambda r, x, y: x.load()[0, 0],
    lambda r, x, y: x.load().__setitem__((0, 0), 77),
    lambda r, x, y: x.putpixel((0, 0), 77),
    lambda r, x, y: x.paste(y, (1, 2)),
    lambda r, x, y: x.putalpha(99),
    lambda r, x, y: x.thumbnail((side(r), side(r))),
    lambda r, x, y: x.info.update(note=r.random()),
    lambda r, x, y: x.close(),
    lambda r, x, y: x._new(x.im),
    lambda r, x, y: (x == y, x.split()[0]),
    lambda r, x, y: ImageDraw.Draw(x).line((0, 0, 9, 30), "white"),
    lambda r, x, y: ImageChops.add(x, y),
    lambda r, x, y: r.choice([copy.copy, copy.deepcopy])(x),
    lambda r, x, y: pickle.loads(pickle.dumps(x)),
]
DEFERRED_ON_TENSORS = [
    lambda r, x, y: version(r).crop(x, *place(r, x)),
    lambda r, x, y: version(r).center_crop(x, r.choice([side(r), [side(r)], (side(r), side(r))])),
    lambda r, x, y: version(r).resize(
        x, [side(r), side(r)], r.choice(MODES), antialias=r.random() < 0.8
    ),
    lambda r, x, y: f2.resize(
        x, side(r), r.choice([*MODES, 2, 3, 4, "bilinear"]), r.choice([None, 50])
    ),
    lambda r, x, y: f2.resized_crop(x, *place(r, x), [side(r), side(r)], r.choice(MODES)),
    lambda r, x, y: version(r).hflip(x),
    lambda r, x, y: version(r).vflip(x),
    lambda r, x, y: version(r).pad(x, padding(r), fill(r), r.choice(BORDERS)),
    lambda r, x, y: version(r).convert_image_dtype(
        x, r.choice([torch.float32, torch.uint8, torch.int16])
    ),
    lambda r, x, y: f2.to_dtype(
        x, r.choice([torch.float32, torch.bfloat16, torch.float64]), r.random() < 0.7
    ),
    lambda r, x, y: version(r).normalize(x, *statistics(r), inplace=r.random() < 0.4),
    lambda r, x, y: version(r).erase(x, *place(r, x), torch.tensor(3), r.random() < 0.4),
    *(
        lambda r, x, y, name=name: getattr(version(r), name)(x, factor(r))
        for name in (
            "adjust_brightness",
            "adjust_contrast",
            "adjust_saturation",
            "adjust_sharpness",
        )
    ),
    lambda r, x, y: version(r).adjust_hue(x, r.uniform(-0.5, 0.5)),
    lambda r, x, y: getattr(version(r), r.choice(["autocontrast", "equalize"]))(x),
    lambda r, x, y: f2.to_image(x),
    *[lambda r, x, y: stock_pipeline(r, x)] * 4,
]
OTHERS_ON_TENSORS = [
    lambda r, x, y: x.add_(1),
    lambda r, x, y: x.__setitem__((..., 0), 5),
    lambda r, x, y: x.numpy().__setitem__((..., -1), 6),
    lambda r, x, y: x[:, 1:],
    lambda r, x, y: x + y,
    lambda r, x, y: torch.stack([x, y]).sum(),
    lambda r, x, y: torch.cat(tensors=(x, x), dim=1),
    lambda r, x, y: (x.shape, x.size(), x.size(-1), x.ndim, x.dim(), x.dtype, x.device, len(x)),
    lambda r, x, y: (x.stride(), x.is_contiguous(), x.requires_grad, x.is_leaf),
    lambda r, x, y: r.choice([np.asarray, torch.as_tensor, torch.from_dlpack, tv_tensors.Mask])(x),
    lambda r, x, y: x.as_subclass(r.choice([torch.Tensor, tv_tensors.Image])),
    lambda r, x, y: f1.to_pil_image(x),
    lambda r, x, y: r.choice([copy.copy, copy.deepcopy])(x),
    lambda r, x, y: pickle.loads(pickle.dumps(x)),
    lambda r, x, y: setattr(x, "note", 1),
]


def digest(data):
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def facts(value):
    """All that a program could learn of a value, as plain data."""
    if isinstance(value, torch.Tensor):
        layout = value.stride(), value.storage_offset(), value.dtype, value.shape
        data = value.contiguous().as_subclass(torch.Tensor).reshape(-1).view(torch.uint8).numpy()
        return type(value).__name__, layout, digest(data.tobytes()), vars(value)
    if isinstance(value, Image.Image):
        state = value.mode, value.size, value.info, value.format, bool(value.readonly)
        return type(value).__name__, state, digest(value.tobytes())
    if isinstance(value, np.ndarray):
        return value.shape, value.strides, value.flags.writeable, digest(value.tobytes())
    return [facts(each) for each in value] if type(value) is tuple else repr(value)


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        # The rest of a message may hold an address, or whichever bad index a thread came to first.
        return f"{type(error).__name__}: {re.split(r'[-0-9<]', str(error))[0]}"


class Programs(torch.utils.data.Dataset):
    """Each program comes several times, since a line of code defers only from its second run."""

    def __init__(self, files, seeds, repeats=4):
        self.files = [str(file) for file in files]
        self.seeds = [seed for seed in seeds for _ in range(repeats)]

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        r = random.Random(self.seeds[index])
        values = [
            attempt(r.choice(SOURCES), r, r.choice(self.files)) for _ in range(r.choice([1, 1, 2]))
        ]
        for _ in range(r.randint(1, 8)):
            operands = [v for v in values if isinstance(v, Image.Image | torch.Tensor)]
            if not (operands := [v for v in operands if isinstance(v, Image.Image) or v.ndim == 3]):
                break
            x = operands[-1] if r.random() < 0.7 else r.choice(operands)
            is_image, is_deferred = isinstance(x, Image.Image), r.random() < 0.82
            y = r.choice([v for v in operands if isinstance(v, Image.Image) == is_image])
            if is_image:
                steps = DEFERRED_ON_IMAGES if is_deferred else OTHERS_ON_IMAGES
            else:
                steps = DEFERRED_ON_TENSORS if is_deferred else OTHERS_ON_TENSORS
            values.append(attempt(r.choice(steps), r, x, y))
        same = [[a is b for b in values if not isinstance(b, str)] for a in values]
        order = r.sample(range(len(values)), len(values))
        return (
            self.seeds[index],
            same,
            {at: attempt(facts, values[at]) for at in order},
            torch.rand(1).item(),
        )
