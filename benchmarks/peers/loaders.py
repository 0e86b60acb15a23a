"""Each contender's loader, as an endless stream of (images, labels) tensors.

A peer is imported inside its function, because each runs in an environment of its own.
"""

import itertools
import random
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import io
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.common.imagenet import MEAN, SIZE, STD, Batches, training_transform
from benchmarks.peers.job import Job

_LEVEL_MEAN, _LEVEL_STD = 255 * np.array(MEAN), 255 * np.array(STD)
# A TAR cannot list an image twice without holding it twice, so its epoch is shorter.
_TAR_BATCHES = 64


def _endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _shuffled(kind: type[DataLoader], dataset: Dataset, job: Job) -> Batches:
    repeated = Subset(dataset, job.epoch())
    return _endless(
        kind(repeated, job.batch_size, True, num_workers=job.cores, persistent_workers=True)
    )


def _folder(job: Job, transform: Any, **options: Any) -> ImageFolder:
    return ImageFolder(job.files[0].parent.parent, transform, **options)


def fastloader(job: Job) -> Batches:
    from fastload import FastLoader, PackedDataset

    transform = training_transform(job.raw)
    dataset = PackedDataset(job.pack, transform) if job.pack else _folder(job, transform)
    return _shuffled(FastLoader, dataset, job)


def stock(job: Job) -> Batches:
    return _shuffled(DataLoader, _folder(job, training_transform()), job)


def _decode_jpeg(path: str) -> torch.Tensor:
    return io.decode_jpeg(io.read_file(path), io.ImageReadMode.RGB)


def stock_v2(job: Job) -> Batches:
    """torchvision's advice: tensors in place of Pillow, and uint8 until after the resize."""
    steps = [
        v2.RandomResizedCrop(SIZE, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    return _shuffled(DataLoader, _folder(job, v2.Compose(steps), loader=_decode_jpeg), job)


def dali(job: Job) -> Batches:
    """The operators of DALI's ResNet-50 example. DLPack spares the PyTorch plugin's copy."""
    from nvidia.dali import Pipeline, fn, types

    numbers = job.epoch()
    pipeline = Pipeline(job.batch_size, job.cores, device_id=None, exec_dynamic=True)
    with pipeline:
        jpegs, labels = fn.readers.file(
            files=[str(job.files[n]) for n in numbers], labels=numbers, shuffle_after_epoch=True
        )
        crops = fn.decoders.image_random_crop(
            jpegs, device="cpu", random_area=(0.08, 1.0), num_attempts=10, adjust_orientation=False
        )
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=(SIZE, SIZE), antialias=True),
            mirror=fn.random.coin_flip(),
            mean=_LEVEL_MEAN.tolist(),
            std=_LEVEL_STD.tolist(),
            dtype=types.FLOAT,
            output_layout="CHW",
        )
        pipeline.set_outputs(images, labels)
    while True:
        images, labels = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
        yield images, labels.view(-1)


def _write_beton(job: Job) -> str:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.rgb_image import IMAGE_MODES
    from ffcv.writer import DatasetWriter

    def store_unchanged(row: Any, file: Any, allocate: Any) -> None:
        # FFCV's writer would encode the image again, and then the bytes would differ.
        row["mode"] = IMAGE_MODES["jpg"]
        row["width"], row["height"] = Image.open(file).size
        row["data_ptr"], storage = allocate(file.stat().st_size)
        storage[:] = np.fromfile(file, np.uint8)

    field = RGBImageField("raw" if job.raw else "jpg")
    if not job.raw:
        field.encode = store_unchanged
    samples = [(np.array(Image.open(f)) if job.raw else f, n) for n, f in enumerate(job.files)]
    path = str(job.scratch / "images.beton")
    writer = DatasetWriter(path, {"image": field, "label": IntField()}, 1 << 25, num_workers=1)
    writer.from_indexed_dataset(samples)
    return path


def ffcv(job: Job) -> Batches:
    """The pipeline of FFCV's ImageNet example, with its tuning guide's choices for data in RAM."""
    from ffcv import transforms as ops
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    image = [RandomResizedCropRGBImageDecoder((SIZE, SIZE)), ops.RandomHorizontalFlip()]
    if not job.raw:
        image.append(ops.NormalizeImage(_LEVEL_MEAN, _LEVEL_STD, np.float32))
    pipelines = {
        "image": [*image, ops.ToTensor(), ops.ToTorchImage()],
        "label": [IntDecoder(), ops.ToTensor(), ops.Squeeze()],
    }
    loader = Loader(
        _write_beton(job),
        job.batch_size,
        num_workers=job.cores,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=job.epoch(),
        pipelines=pipelines,
    )
    return _endless(loader)


def turboloader(job: Job) -> Batches:
    """Its fused path. `pin_memory` turns on its ring of reused buffers, with or without a GPU."""
    import turboloader as turbo

    numbers = torch.tensor(job.epoch(_TAR_BATCHES * job.batch_size))
    path = job.scratch / "images.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
        for entry, number in enumerate(numbers.tolist()):
            archive.add(job.files[number], f"{entry:07}.jpg")
    loader = turbo.DataLoader(
        str(path),
        batch_size=job.batch_size,
        num_workers=job.cores,
        shuffle=True,
        image_size=SIZE,
        output_format="pytorch",
        transform=turbo.ImageNetNormalize(),
        train_aug=True,
        pin_memory=True,
        prefetch_batches=1,
    )
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for images, meta in loader:
            yield torch.as_tensor(images), numbers[torch.as_tensor(meta["indices"])]


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """RandomResizedCrop's draw in plain Python. torchvision's own would hold the GIL for longer."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        w, h = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
        if 0 < w <= width and 0 < h <= height:
            return w, h, random.randint(0, width - w), random.randint(0, height - h)
    w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    return w, h, (width - w) // 2, (height - h) // 2


def spdl(job: Job) -> Batches:
    """SPDL's threads over torchvision's kernels, which beat its own FFmpeg ones at this work."""
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    paths = [str(file) for file in job.files]
    scale = torch.tensor(1 / _LEVEL_STD, dtype=torch.float32).view(3, 1, 1)
    shift = torch.tensor(-_LEVEL_MEAN / _LEVEL_STD, dtype=torch.float32).view(3, 1, 1)
    # Reused, as the other peers' buffers are: fresh ones would cost a page fault every 4 KB.
    ring = itertools.cycle(torch.empty(job.cores + 6, job.batch_size, 3, SIZE, SIZE).unbind())

    # A task for each batch: with one for each image, the event loop left cores idle.
    def load(numbers: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        batch = next(ring)
        for slot, number in zip(batch, numbers, strict=True):
            image = _decode_jpeg(paths[number])
            w, h, left, top = _random_box(image.shape[2], image.shape[1])
            crop = v2.functional.resized_crop(image, top, left, h, w, [SIZE, SIZE], antialias=True)
            slot.copy_(crop.flip(2) if random.random() < 0.5 else crop).mul_(scale).add_(shift)
        return batch, torch.tensor(numbers)

    epoch = torch.tensor(job.epoch())
    pipeline = (
        PipelineBuilder()
        .add_source(_endless(epoch[torch.randperm(len(epoch))].view(-1, job.batch_size).tolist()))
        .pipe(load, concurrency=job.cores)
        .add_sink(2)
        .build(num_threads=job.cores)
    )
    with pipeline.auto_stop():
        # It drops batches that fail, so without a limit a fault would be an endless wait.
        yield from pipeline.get_iterator(timeout=120)
