"""Checks that every decoder must pass. DALI's run on its CPU backend too, so that CI sees them."""

import pytest
import torch
from torch.utils.data import ConcatDataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode

from fastload import FastLoader, PackedDataset, pack
from support.pictures import MEAN, STD, assert_same_batches, encode, photo

BICUBIC = InterpolationMode.BICUBIC
GEOMETRIES = {
    "train": [v1.RandomResizedCrop((56, 72)), v1.RandomHorizontalFlip()],
    "eval": [v1.Resize(80, BICUBIC), v1.CenterCrop(64)],
    "flip first": [v1.RandomHorizontalFlip(), v1.Resize(70), v1.RandomCrop((50, 61))],
    "crop only": [v1.RandomCrop(48), v1.RandomHorizontalFlip()],
    "padded": [v1.CenterCrop(100)],
}
TRAIN = v1.Compose([*GEOMETRIES["train"], v1.PILToTensor()])


def seeded(dataset, batch_size=8, **options):
    generator = torch.Generator().manual_seed(0)
    return FastLoader(dataset, batch_size, True, generator=generator, **options)


def assert_close_to_cpu(ours, theirs, level=1.0):
    """Same order and labels, and every image within a mean of one level."""
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 0
    for (images, labels), (cpu_images, cpu_labels) in zip(ours, theirs, strict=True):
        assert torch.equal(labels.cpu(), cpu_labels)
        assert (images.dtype, images.shape) == (cpu_images.dtype, cpu_images.shape)
        assert images.stride() == cpu_images.stride()
        difference = (images.cpu().float() - cpu_images.float()).abs() / level
        assert difference.mean((1, 2, 3)).max() <= 1


class DecoderChecks:
    """A subclass gives the `options` fixture: FastLoader's keywords for its decoder."""

    @pytest.fixture(autouse=True)
    def no_batch_falls_back(self, recwarn):
        yield
        assert not [str(each.message) for each in recwarn if "could not" in str(each.message)]

    @pytest.mark.parametrize("name", GEOMETRIES)
    def test_crops_flips_and_labels_are_the_cpu_engines(self, photo_folder, options, name):
        dataset = ImageFolder(photo_folder, v1.Compose([*GEOMETRIES[name], v1.PILToTensor()]))
        loader = seeded(dataset, **options)
        assert loader.explain().engine == options["decode"]
        assert_close_to_cpu(loader, seeded(dataset))

    @pytest.mark.parametrize("memory_format", [None, torch.channels_last])
    @pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
    def test_normalising_and_casting(self, photo_folder, options, dtype, memory_format):
        transform = v1.Compose([*GEOMETRIES["train"], v1.ToTensor(), v1.Normalize(MEAN, STD)])
        dataset, form = ImageFolder(photo_folder, transform), {"dtype": dtype}
        form["memory_format"] = memory_format
        level = 1 / 255 / min(STD)
        assert_close_to_cpu(seeded(dataset, **options, **form), seeded(dataset, **form), level)

    def test_every_kind_of_image_joins_the_batch(self, tmp_path, options):
        (tmp_path / "images" / "a").mkdir(parents=True)
        exif = photo(0).getexif()
        exif[0x0112] = 6
        kinds = [
            encode(photo(0), subsampling=0),
            encode(photo(1, 97, 71), subsampling=1),
            encode(photo(2, 333, 201), subsampling=2),
            encode(photo(3).convert("L")),
            encode(photo(4), progressive=True),
            encode(photo(5).convert("CMYK")),
            encode(photo(6), "PNG"),
            encode(photo(7, 1, 1)),
            encode(photo(8), exif=exif),
            encode(photo(9), restart_marker_rows=1),
        ]
        for number, data in enumerate(kinds * 2):
            (tmp_path / "images" / "a" / f"{number}.jpg").write_bytes(data)
        pack(tmp_path / "images", tmp_path / "raw", raw=True)
        pack(tmp_path / "images", tmp_path / "jpeg", size=64)
        packs = [PackedDataset(tmp_path / name, TRAIN) for name in ("raw", "jpeg")]
        for dataset in (packs[0], ConcatDataset([ImageFolder(tmp_path / "images", TRAIN), *packs])):
            assert_close_to_cpu(seeded(dataset, **options), seeded(dataset, engine="native"))

    def test_results_do_not_depend_on_the_threads(self, photo_folder, options):
        dataset = ImageFolder(photo_folder, TRAIN)
        held = list(seeded(dataset, 2, num_workers=1, **options))
        one_by_one = [[x.clone(), y] for x, y in seeded(dataset, 2, num_workers=2, **options)]
        assert_same_batches(held, one_by_one)

    def test_real_images(self, real_images, options):
        steps = [v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), v1.PILToTensor()]
        dataset = ImageFolder(real_images, v1.Compose(steps))
        ours, theirs = (
            torch.cat([images.cpu() for images, _ in seeded(dataset, 125, **keywords)]).float()
            for keywords in (options, {})
        )
        assert (ours - theirs).abs().mean() <= 1
        assert (ours - theirs).abs().mean((1, 2, 3)).max() <= 2
