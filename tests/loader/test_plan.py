"""The native engine is chosen only where it is provably right, and the reason names the cause."""

import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fastload import FastLoader
from support.pictures import MEAN, STD, assert_same_batches, write_folder

CROP = v1.Compose([v1.CenterCrop(32), v1.ToTensor()])


class Darker(v1.ToTensor):
    def __call__(self, image):
        return super().__call__(image) / 2


class WithIndex(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Batched(ImageFolder):
    def __getitems__(self, indices):
        return [self[0] for _ in indices]


class FirstClassOnly(ImageFolder):
    def find_classes(self, directory):
        return ["class_0"], {"class_0": 7}


def upside_down(path):
    return Image.open(path).convert("RGB").rotate(180)


def halve(tensor):
    return tensor / 2


def hooked():
    step = v1.CenterCrop(32)
    step.register_forward_hook(lambda module, inputs, image: image.rotate(90))
    return step


def patched():
    step = v2.CenterCrop(32)
    step.forward = lambda image: image.crop((0, 0, 32, 32))
    return step


def with_steps(*steps):
    return lambda root: ImageFolder(root, v1.Compose(list(steps)))


@pytest.mark.parametrize(
    ("make_dataset", "culprit"),
    [
        (with_steps(CROP, halve), "halve"),
        (with_steps(CROP, v1.Lambda(halve)), "Lambda"),
        (with_steps(v1.CenterCrop(32), Darker()), "Darker is a subclass of ToTensor"),
        (with_steps(hooked(), v1.ToTensor()), "CenterCrop has a hook"),
        (with_steps(patched(), v1.ToTensor()), "CenterCrop has a hook or a replaced method"),
        (with_steps(v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(80)), "CenterCrop"),
        (with_steps(CROP, v1.Normalize(torch.rand(3, 32, 32), STD)), "Normalize"),
        (lambda root: WithIndex(root, CROP), "WithIndex overrides __getitem__"),
        (lambda root: Batched(root, CROP), "Batched overrides __getitems__"),
        (lambda root: Subset(WithIndex(root, CROP), [3, 1]), "WithIndex"),
        (lambda root: ImageFolder(root, CROP, loader=upside_down), "upside_down"),
        (lambda root: TensorDataset(torch.arange(9)), "TensorDataset"),
    ],
)
def test_what_does_not_compile_is_named_and_still_right(photo_folder, make_dataset, culprit):
    dataset = make_dataset(photo_folder)
    loader = FastLoader(dataset, 8)
    plan = loader.explain()
    assert plan.engine == "inline"
    assert culprit in plan.reason
    assert culprit in str(plan)
    assert plan.reason in [obstacle.cause for obstacle in plan.obstacles]
    assert_same_batches(loader, DataLoader(dataset, 8))
    with pytest.raises(ValueError, match=f"engine='native' cannot serve.*{culprit}"):
        FastLoader(dataset, 8, engine="native")


def test_a_subclass_that_only_changes_the_listing_is_native(photo_folder):
    dataset = FirstClassOnly(photo_folder, CROP)
    assert FastLoader(dataset, 4).explain().engine == "native"
    assert_same_batches(FastLoader(dataset, 4), DataLoader(dataset, 4))


def test_a_pipeline_that_torchvision_rejects_fails_as_it_would(photo_folder):
    dataset = ImageFolder(photo_folder, v1.Compose([v1.PILToTensor(), v1.Normalize(MEAN, STD)]))
    with pytest.raises(TypeError, match="float tensor"):
        next(iter(FastLoader(dataset)))


def test_members_of_a_concatenation_must_agree_on_dtype(photo_folder):
    as_bytes = v1.Compose([v1.CenterCrop(32), v1.PILToTensor()])
    both = ConcatDataset([ImageFolder(photo_folder, CROP), ImageFolder(photo_folder, as_bytes)])
    assert "dtype" in FastLoader(both, 4).explain().reason


def test_a_folder_of_another_format_goes_to_the_workers(tmp_path):
    dataset = ImageFolder(write_folder(tmp_path, 6, suffix="bmp"), CROP)
    plan = FastLoader(dataset, 4, num_workers=1).explain()
    assert (plan.engine, "100% of the images" in plan.reason) == ("workers", True)
    assert_same_batches(FastLoader(dataset, 4, engine="native"), DataLoader(dataset, 4))


@pytest.mark.parametrize("workers", [0, 2])
def test_exact_gives_dataloaders_own_draws(photo_folder, workers):
    def epochs(kind, **options):
        torch.manual_seed(0)
        loader = kind(dataset, 8, True, num_workers=workers, **options)
        return [*loader, *loader]

    steps = [v1.RandomCrop(32), v1.RandomHorizontalFlip(), v1.ColorJitter(0.4), v1.ToTensor()]
    dataset = ImageFolder(photo_folder, v1.Compose(steps))
    loader = FastLoader(dataset, num_workers=workers, exact=True)
    assert vars(loader)["exact"] is True
    assert loader.explain().engine == ("workers" if workers else "inline")
    assert "exact=True" in loader.explain().reason
    assert_same_batches(epochs(FastLoader, exact=True), epochs(DataLoader))
    del loader.exact  # As in a pickle from before the keyword.
    assert loader.explain().engine == "native"


def test_planning_loads_nothing_and_draws_nothing(photo_folder):
    dataset = ImageFolder(photo_folder, v1.Compose([v1.RandomCrop(8), v1.ToTensor()]))
    dataset.samples = [("missing.jpg", 0)]
    before = torch.get_rng_state()
    assert "RandomCrop, ToTensor" in str(FastLoader(dataset).explain())
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "turbo"}, "engine='turbo' is unknown"),
        ({"engine": "inline", "num_workers": 1}, "needs num_workers=0"),
        ({"exact": True, "engine": "native"}, "engine='native' makes its own.*exact=True"),
        ({"exact": True, "decode": "dali"}, "decode='dali' makes its own.*exact=True"),
        ({"exact": True, "engine": "nvjpeg"}, "engine='nvjpeg' makes its own.*exact=True"),
        ({"exact": "yes", "device": "cpu"}, "exact must be True or False"),
        ({"num_workers": "many"}, "number or 'auto'"),
    ],
)
def test_bad_arguments_fail_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        FastLoader(range(4), **options)


@pytest.mark.parametrize(
    ("options", "is_deferred"),
    [
        ({}, True),
        ({"exact": True}, True),
        ({"num_workers": 1}, True),
        ({"engine": "inline"}, False),
    ],
)
def test_the_plan_says_whether_pixels_are_deferred(photo_folder, options, is_deferred):
    plan = FastLoader(WithIndex(photo_folder, CROP), **options).explain()
    assert ("pixels: deferred" in str(plan)) == is_deferred


def test_damage_outside_the_crop_is_pillows_error(tmp_path):
    path = next(write_folder(tmp_path, 1).rglob("*.jp*g"))
    noise = torch.randint(256, (200, 200, 3), generator=torch.manual_seed(0), dtype=torch.uint8)
    Image.fromarray(noise.numpy()).save(path)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 9 // 10] + data)  # A download that was restarted.
    for kind, options in [(DataLoader, {}), (FastLoader, {"engine": "native"})]:
        with pytest.raises(OSError, match="broken data stream"):
            list(kind(ImageFolder(tmp_path, CROP, allow_empty=True), **options))
