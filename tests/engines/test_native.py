"""The native engine against DataLoader."""

import inspect
import itertools
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    Subset,
    WeightedRandomSampler,
)
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader, PackedDataset, pack
from support.pictures import MEAN, STD, assert_same_batches, encode, photo, write_folder
from support.systems import ODD_NAME, needs_linux, with_workers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CROP = v1.Compose([v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)])
AUGMENT = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ToTensor()])


def native(dataset, *arguments, **options):
    return FastLoader(dataset, *arguments, engine="native", **options)


def epochs(loader, seed=0, count=2):
    torch.manual_seed(seed)
    return [batch for _ in range(count) for batch in loader]


def test_the_signature_starts_with_dataloaders():
    ours = inspect.signature(FastLoader).parameters.values()
    theirs = inspect.signature(DataLoader).parameters.values()
    for our, their in zip(list(ours)[: len(theirs)], theirs, strict=True):
        assert (our.name, our.kind, our.default) == (their.name, their.kind, their.default)


@with_workers(examples=30)
@given(
    batch_size=st.integers(1, 12),
    drop_last=st.booleans(),
    workers=st.sampled_from([(0, False), (1, False), (2, False), (2, True)]),
    order=st.sampled_from(["plain", "shuffle", "generator", "weighted", "distributed"]),
    seed=st.integers(0, 2**32),
)
def test_one_seed_gives_dataloaders_batches(
    photo_folder, batch_size, drop_last, workers, order, seed
):
    dataset = ImageFolder(photo_folder, CROP)

    def run(loader_type):
        options = {
            "plain": {},
            "shuffle": {"shuffle": True},
            "generator": {"shuffle": True, "generator": torch.Generator().manual_seed(seed)},
            "weighted": {"sampler": WeightedRandomSampler(range(1, 31), 20)},
            "distributed": {"sampler": DistributedSampler(dataset, 2, 1)},
        }[order]
        options |= {"num_workers": workers[0], "persistent_workers": workers[1]}
        batches = epochs(loader_type(dataset, batch_size, drop_last=drop_last, **options), seed)
        return batches, torch.get_rng_state()

    (ours, our_state), (theirs, their_state) = run(native), run(DataLoader)
    assert_same_batches(ours, theirs)
    assert torch.equal(our_state, their_state)


class DrawsWhenStarted:
    def __iter__(self):
        return iter(torch.randperm(30).split(7))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_sampler_of_tensors_that_draws_when_started(photo_folder, workers):
    dataset = ImageFolder(photo_folder, CROP)
    options = {"batch_sampler": DrawsWhenStarted(), "num_workers": workers}
    assert_same_batches(epochs(native(dataset, **options)), epochs(DataLoader(dataset, **options)))


@pytest.mark.parametrize("options", [{"size": 40}, {"size": 40, "raw": True}, {"size": None}])
def test_packs_through_subsets_and_concatenations(photo_folder, tmp_path, options):
    pack(photo_folder, tmp_path / "pack", **options)
    flipped = v1.Compose([v1.RandomHorizontalFlip(1), v1.CenterCrop(32), v1.ToTensor()])
    packed = PackedDataset(tmp_path / "pack", flipped, lambda label: label * 0.5)
    folder = ImageFolder(photo_folder, CROP, lambda label: label + 100.0)
    nested = ConcatDataset([Subset(packed, [5, -1, 5, 12]), folder, packed])
    dataset = Subset(nested, torch.arange(63, -1, -2))
    ours, theirs = (make(dataset, 5, True, num_workers=1) for make in (native, DataLoader))
    assert_same_batches(epochs(ours), epochs(theirs))


def test_labels_of_any_shape_collate_as_in_dataloader(photo_folder):
    dataset = ImageFolder(photo_folder, CROP, lambda label: {"hot": torch.eye(3)[label]})
    assert_same_batches(native(dataset, 7), DataLoader(dataset, 7))


def test_changes_between_epochs_take_effect(photo_folder):
    dataset = ImageFolder(photo_folder, CROP)
    loader = FastLoader(dataset, 8)
    list(loader)
    dataset.samples = [(path, 9) for path, _ in dataset.samples[::3]]
    for transform in (v1.CenterCrop(48), lambda image: image.crop((0, 0, 9, 9))):
        dataset.transform = v1.Compose([transform, v1.ToTensor()])
        assert_same_batches(loader, DataLoader(dataset, 8))


def test_random_ops_depend_on_the_seed_and_not_on_the_threads(photo_folder):
    dataset = ImageFolder(photo_folder, AUGMENT)
    expected = epochs(native(dataset, 7, True, num_workers=1))
    for workers in (0, 3, 8, "auto"):
        assert_same_batches(epochs(native(dataset, 7, True, num_workers=workers)), expected)


@pytest.mark.parametrize("persistent", [False, True])
def test_every_position_epoch_and_rank_draws_afresh(photo_folder, persistent, monkeypatch):
    options = {"sampler": [0] * 8, "num_workers": 1, "persistent_workers": persistent}
    batches = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        batches += epochs(native(ImageFolder(photo_folder, AUGMENT), 4, **options))
    assert len(torch.cat([images for images, _ in batches]).unique(dim=0)) == 32


def test_sizes_may_differ_between_batches_but_not_within_one(photo_folder):
    dataset = ImageFolder(photo_folder, v1.ToTensor())
    assert_same_batches(native(dataset), DataLoader(dataset))
    with pytest.raises(RuntimeError, match=r"equal size.*0003\.jpg"):
        next(iter(native(dataset, 4)))


def test_images_that_only_pillow_decodes_join_the_batch(tmp_path):
    write_folder(tmp_path, 12, size=(40, 40))
    for name, data in {
        "0.jpg": encode(photo(0, 40, 40).convert("CMYK")),
        "0001_really_png.jpg": encode(photo(1, 40, 40), "PNG"),
        "0002.png": encode(photo(2, 40, 40).quantize(9), "PNG"),
        f"{ODD_NAME}.jpg": encode(photo(3, 40, 40)),
    }.items():
        (tmp_path / "class_0" / name).write_bytes(data)
    dataset = ImageFolder(tmp_path, v1.ToTensor())
    assert_same_batches(native(dataset, 5), DataLoader(dataset, 5))


def test_an_image_too_small_for_its_crop_is_named(tmp_path):
    dataset = ImageFolder(write_folder(tmp_path, 3), v1.Compose([v1.RandomCrop(32), CROP]))
    photo(0, 20, 20).save(dataset.samples[1][0])
    with pytest.raises(ValueError, match=r"0001\.jpg"):
        next(iter(native(dataset, 3)))


def test_without_a_fixed_size_the_first_good_sample_gives_the_size(tmp_path):
    dataset = ImageFolder(write_folder(tmp_path, 3, (40, 40)), v1.ToTensor())
    Path(dataset.samples[0][0]).unlink()
    with pytest.warns(UserWarning, match="Skipped"):
        batches = list(native(dataset, 3, on_error="skip"))
    assert_same_batches(batches, DataLoader(dataset, 3, sampler=[1, 1, 2]))


def test_dropped_batches_give_their_buffers_back(photo_folder):
    loader = native(ImageFolder(photo_folder, CROP), 20, sampler=[0] * 2000, num_workers=1)
    assert len({images.data_ptr() for _ in range(2) for images, _ in loader}) <= 4


@needs_linux
def test_breaking_out_of_a_loop_leaks_nothing(photo_folder, tmp_path):
    def resources():
        tasks = list(Path("/proc/self/task").glob("*/comm"))
        ours = [task for task in tasks if task.read_text() == "fastload\n"]
        return len(ours), len(list(Path("/proc/self/fd").iterdir()))

    pack(photo_folder, tmp_path / "pack")
    loader = native(PackedDataset(tmp_path / "pack", AUGMENT), 2, num_workers=3)
    next(iter(loader))
    before = resources()
    for _ in range(100):
        for _ in loader:
            break
    assert resources() <= before
    running = iter(loader)
    list(itertools.islice(running, 10))
    assert resources() > before
