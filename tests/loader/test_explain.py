"""`explain()` gives every step's route and every obstacle, and each remedy works when followed."""

import gc
import pickle
import weakref

import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, default_collate
from torchvision import transforms as v1
from torchvision.datasets import CIFAR10, ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

import fastload
from fastload import FastLoader, PackedDataset
from fastload._lazy import Deferral
from fastload._loader.advice import routes, survey
from fastload._loader.advice.routes import Held
from fastload._torch_private.vision import v2_resizes_bytes
from support.kernels import IS_PILLOW_SIMD
from support.pictures import MEAN, STD, photo, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CROP, TENSOR, NORMALIZE = v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)
USUAL = v1.Compose([CROP, TENSOR])


def halve(tensor):
    return tensor / 2


def unchanged(item):
    return item


def stack(samples):
    return default_collate(samples)


def stack_and_halve(samples):
    images, labels = default_collate(samples)
    return halve(images), labels


class Darker(v1.ToTensor):
    pass


class Preset:
    def __init__(self):
        self.steps = USUAL

    def __call__(self, image):
        return self.steps(image)


class WithIndex(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Own(Dataset):
    def __init__(self, root, transform=USUAL):
        self.rows, self.transform = ImageFolder(root).samples, transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, label = self.rows[index]
        return self.transform(Image.open(path).convert("RGB")), label


def folder(root, *steps, **options):
    return ImageFolder(root, v1.Compose(list(steps)), **options)


def hooked():
    step = v1.CenterCrop(32)
    step.register_forward_hook(lambda *_: None)
    return step


def routes_of(loader):
    return [(step.name, step.route) for step in loader.explain().steps]


def assert_remedy_works(cause, remedy, before, after):
    """Each of the last two is a dataset, or a dataset and the loader's options."""

    def loader(given):
        dataset, options = given if isinstance(given, tuple) else (given, {})
        return FastLoader(dataset, **{"batch_size": 4, "num_workers": 1} | options)

    (obstacle,) = loader(before).explain().obstacles
    assert cause in obstacle.cause
    assert remedy in obstacle.remedy
    mended = loader(after() if callable(after) else after)
    assert (mended.explain().engine, mended.explain().obstacles) == ("native", ())
    assert len(next(iter(mended))[0]) == 4


JITTER, ERASE = v1.ColorJitter(0.4), v1.RandomErasing()
TURN = v1.RandomRotation(9, v1.InterpolationMode.BICUBIC)


@pytest.mark.parametrize(
    ("cause", "remedy", "before", "after"),
    [
        ("Lambda", "torchvision steps", [USUAL, v1.Lambda(halve)], [USUAL, v1.Normalize(0, 2)]),
        ("AugMix", "torchvision steps", [v1.AugMix(), USUAL], [v1.RandAugment(), USUAL]),
        ("Darker", "use ToTensor itself", [CROP, Darker()], [CROP, TENSOR]),
        ("Preset", "only calls Preset.steps", [Preset()], [Preset().steps]),
        ("has a hook", "a new one", [hooked(), TENSOR], [CROP, TENSOR]),
        ("ColorJitter", "move it before ToTensor", [USUAL, JITTER], [CROP, JITTER, TENSOR]),
        ("CenterCrop", "before ToTensor", [TENSOR, NORMALIZE, CROP], [CROP, TENSOR, NORMALIZE]),
        (
            "RandomRotation",
            "before ToImage",
            [CROP, v2.ToImage(), TURN],
            [CROP, TURN, v2.ToImage()],
        ),
        ("RandomErasing", "after ToTensor", [CROP, ERASE, TENSOR], [USUAL, ERASE]),
        ("fill=", "give fill its default", [v1.Pad(2, fill=(1, 2)), USUAL], [v1.Pad(2), USUAL]),
        (
            "unchanged",
            "take it out",
            [v1.RandomApply([JITTER, unchanged]), USUAL],
            [v1.RandomApply([JITTER]), USUAL],
        ),
        (
            "only some",
            "outside it",
            [CROP, v1.RandomApply([v1.Grayscale()]), TENSOR],
            [CROP, v1.Grayscale(), TENSOR],
        ),
        ("PIL images", "ToTensor()", [CROP], [CROP, TENSOR]),
    ],
)
def test_the_remedy_for_a_step_works(photo_folder, cause, remedy, before, after):
    assert_remedy_works(cause, remedy, folder(photo_folder, *before), folder(photo_folder, *after))


def test_the_remedies_for_a_loaders_settings_work(photo_folder):
    usual, uncut = folder(photo_folder, USUAL), folder(photo_folder, TENSOR)
    collating, halving = {"collate_fn": stack}, {"collate_fn": stack_and_halve}
    spawning = {"multiprocessing_context": "spawn"}
    for case in [
        ("halve", "in collate_fn", folder(photo_folder, USUAL, halve), (usual, halving)),
        ("exact=True", "leave out exact", (usual, {"exact": True}), usual),
        ("engine='workers'", "leave out engine", (usual, {"engine": "workers"}), usual),
        ("batch_size=None", "pass a batch_size", (usual, {"batch_size": None}), usual),
        ("different sizes", "fixed size", (uncut, collating), (usual, collating)),
        (
            "num_workers=0",
            "num_workers=",
            (usual, {"num_workers": 0} | collating),
            (usual, collating),
        ),
    ]:
        assert_remedy_works(*case)
    local = FastLoader(usual, 4, num_workers=1, collate_fn=lambda rows: stack(rows), **spawning)
    ((cause, remedy),) = local.explain().obstacles
    assert ("cannot be pickled" in cause, "top level" in remedy) == (True, True)
    local.collate_fn = stack
    assert local.explain().obstacles == ()


def test_the_remedies_for_a_dataset_work(photo_folder, tmp_path):
    usual, own = folder(photo_folder, USUAL), Own(photo_folder)
    rows = (
        {"image": path, "label": label, "mask": photo(0).convert("L")}
        for path, label in own.rows[:6]
    )
    fastload.pack(({"image": path, "label": label} for path, label in own.rows), tmp_path / "own")
    fastload.pack(({**row, "image": photo(0)} for row in rows), tmp_path / "masks")
    bitmaps = write_folder(tmp_path / "bmp", 6, suffix="bmp")
    fastload.pack(bitmaps, tmp_path / "raw", raw=True)
    packed = PackedDataset(tmp_path / "own", USUAL)
    as_bytes = folder(photo_folder, CROP, v1.PILToTensor())
    grey = folder(photo_folder, CROP, v1.Grayscale(), TENSOR)
    widened = folder(photo_folder, CROP, v1.Grayscale(), v1.Grayscale(3), TENSOR)
    pngs = write_folder(tmp_path / "png", 6, suffix="png")
    joint = PackedDataset(tmp_path / "own", transforms=v2.Compose([v2.ToImage()]))
    masks = [
        PackedDataset(tmp_path / "masks", USUAL, fields=names)
        for names in (["label", "mask"], ["label"])
    ]
    for case in [
        ("Own is not", "fastload.pack(", own, packed),
        (
            "overrides",
            "remove its __getitem__",
            Subset(WithIndex(photo_folder, USUAL), range(5)),
            Subset(usual, range(5)),
        ),
        ("own loader", "leave out loader=", folder(photo_folder, USUAL, loader=Image.open), usual),
        ("differ in dtype", "same conversion", usual + as_bytes, usual + usual),
        ("or channels", "Grayscale(3)", usual + grey, usual + widened),
        ("100% of", "--raw", folder(bitmaps, USUAL), PackedDataset(tmp_path / "raw", USUAL)),
        (
            "100% of",
            "PILToTensor()",
            folder(pngs, CROP, loader=decode_image),
            folder(pngs, v1.PILToTensor(), CROP),
        ),
        ("together", "pass transform=", joint, packed),
        ("'mask'", "leave 'mask' out", *masks),
    ]:
        assert_remedy_works(*case)


def test_the_remedies_for_a_changed_library_or_array_work(photo_folder, monkeypatch):
    usual = folder(photo_folder, USUAL)

    def undone():
        monkeypatch.undo()
        return usual

    monkeypatch.setattr(torchvision, "_image_backend", "accimage")
    assert_remedy_works("accimage", "set_image_backend", usual, undone)
    monkeypatch.setattr(v1.ToTensor, "__call__", lambda *_: pytest.fail("a patch was run"))
    assert_remedy_works("has been replaced", "undo", usual, undone)
    tiny = CIFAR10.__new__(CIFAR10)
    vars(tiny).update(targets=[0] * 4, transform=TENSOR, target_transform=None)
    tiny.data = torch.zeros(4, 8, 8, 3).numpy()

    def as_bytes():
        tiny.data = tiny.data.astype("uint8")
        return tiny

    assert_remedy_works("data is not", "uint8 ndarray", tiny, as_bytes)


def test_every_step_and_every_obstacle_is_listed(photo_folder):
    steps = [CROP, v1.GaussianBlur(3), TENSOR, JITTER, halve, NORMALIZE]
    dataset = folder(photo_folder, *steps, target_transform=unchanged)
    members = ConcatDataset(
        [dataset, Subset(dataset, [0]), folder(photo_folder, v1.AugMix(), TENSOR)]
    )
    loader = FastLoader(members, 4, collate_fn=stack, worker_init_fn=unchanged)
    plan, python = loader.explain(), "plain Python"
    assert routes_of(loader) == [
        *[("ImageFolder", "deferred"), ("CenterCrop", "deferred"), ("GaussianBlur", python)],
        *[("ToTensor", "deferred"), ("ColorJitter", python), ("halve", python)],
        *[("Normalize", python), ("target_transform unchanged", python)],
        *[("ImageFolder", "deferred"), ("AugMix", python), ("ToTensor", "deferred")],
        *[("collate_fn stack", python), ("worker_init_fn unchanged", python)],
    ]
    culprits = [obstacle.cause.split()[0] for obstacle in plan.obstacles]
    assert culprits == ["ColorJitter", "halve", "AugMix", "collate_fn", "num_workers=0"]
    assert (plan.engine, plan.reason) == ("inline", plan.obstacles[0].cause)
    assert all(text in str(plan) for obstacle in plan.obstacles for text in obstacle)
    assert f"halve ({__file__}:{halve.__code__.co_firstlineno})" in str(plan)


@pytest.mark.parametrize(
    ("options", "route"),
    [({}, "compiled"), ({"exact": True}, "deferred"), ({"engine": "inline"}, "plain Python")],
)
def test_the_same_steps_on_each_route(photo_folder, options, route):
    found = routes_of(FastLoader(folder(photo_folder, USUAL), 4, **options))
    assert found[:3] == [("ImageFolder", route), ("CenterCrop", route), ("ToTensor", route)]


def test_nothing_is_called_deferred_when_a_patch_has_turned_that_off(photo_folder, monkeypatch):
    monkeypatch.setattr(Image.Image, "tobytes", lambda *_: b"")
    plan = FastLoader(Own(photo_folder), 4).explain()
    assert {step.route for step in plan.steps} == {"plain Python"}
    assert any("tobytes has been replaced" in each.cause for each in plan.obstacles)


def test_a_step_that_may_convert_the_image_makes_no_obstacle_of_later_ones(photo_folder):
    dataset = folder(photo_folder, CROP, lambda image: TENSOR(image), NORMALIZE)
    (obstacle,) = FastLoader(dataset, 4, num_workers=1).explain().obstacles
    assert obstacle.cause == "<lambda> has no native form"


def test_the_branches_of_a_choice_are_tried_apart(photo_folder):
    either = v1.RandomChoice([v1.RandomErasing(value="random"), v1.RandomRotation(9)])
    dataset = folder(photo_folder, TENSOR, either, halve)
    (obstacle,) = FastLoader(dataset, 4, num_workers=1).explain().obstacles
    assert obstacle.cause == "halve has no native form"


def test_an_own_datasets_transforms_are_found_and_their_routes_are_conditional(photo_folder):
    dataset = Own(photo_folder, v1.Compose([v1.AugMix(), USUAL]))
    dataset.more = {"tensors": v2.Compose([v2.ToDtype(torch.float32)]), "itself": dataset}
    plan = FastLoader(dataset, 4, num_workers=1).explain()
    steps = {step.name: step[1:] for step in plan.steps}
    assert steps["Own"][0] == steps["Own.transform: AugMix"][0] == "plain Python"
    assert steps["Own.transform: ToTensor"] == ("deferred", "if the transform is given a PIL image")
    assert "decode_image" in steps["Own.more['tensors']: ToDtype"][1]
    assert [obstacle.cause.split()[0] for obstacle in plan.obstacles] == ["Own", "AugMix"]


def test_a_stream_is_not_told_simply_to_add_workers():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(4))

    assert "get_worker_info" in FastLoader(Stream(), 2).explain().obstacles[-1].remedy


def test_it_runs_none_of_the_users_code_and_keeps_nothing_alive(photo_folder):
    class Wary:
        def __call__(self, *_):
            pytest.fail("it was called")

        def __getattr__(self, name):
            pytest.fail(f"{name} was asked for")

    class Guarded(Own):
        __getitem__ = __len__ = Wary.__call__
        augment = property(Wary.__call__)

    steps = v1.Compose([v1.RandomApply([Wary()]), v1.Lambda(Wary()), TENSOR, NORMALIZE, Wary()])
    dataset, state = Guarded(photo_folder, steps), torch.get_rng_state()
    hook = torch.nn.modules.module.register_module_forward_pre_hook(Wary.__call__)
    try:
        FastLoader(dataset, 4).explain()
    finally:
        hook.remove()
    plan = FastLoader(dataset, 4, collate_fn=Wary(), worker_init_fn=Wary()).explain()
    assert len(plan.obstacles) == 4
    assert torch.equal(state, torch.get_rng_state())
    copy, alive = pickle.loads(pickle.dumps(plan)), weakref.ref(dataset)
    assert (copy, copy.steps, copy.obstacles) == (plan, plan.steps, plan.obstacles)
    del dataset
    gc.collect()
    assert alive() is None


def test_an_epoch_makes_no_survey(photo_folder, monkeypatch):
    monkeypatch.setattr(survey, "_Survey", None)
    assert len(list(FastLoader(Own(photo_folder), 15, engine="inline"))) == 2


def test_a_name_cannot_drive_the_terminal(photo_folder):
    step = type("Bad\x1b[2J", (), {"__call__": unchanged})()
    assert "\x1b" not in str(FastLoader(folder(photo_folder, step)).explain())


ARGUMENTS = {
    **dict.fromkeys(["CenterCrop", "RandomCrop", "Resize", "RandomResizedCrop"], ((24, 24),)),
    **dict.fromkeys(["FiveCrop", "TenCrop", "Pad", "RandomRotation", "RandomAffine"], (9,)),
    **dict.fromkeys(["RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale"], (1,)),
    **dict.fromkeys(
        ["RandomInvert", "RandomAutocontrast", "RandomEqualize", "RandomErasing"], (1,)
    ),
    **dict.fromkeys(["RandomPosterize", "RandomSolarize", "RandomAdjustSharpness"], (4, 1)),
    **dict.fromkeys(["RandAugment", "TrivialAugmentWide", "AutoAugment", "Grayscale"], ()),
    "RandomPerspective": (0.5, 1),
    "ColorJitter": (0.4, 0.4, 0.4, 0.1),
    "GaussianBlur": (3,),
    "ConvertImageDtype": (torch.float32,),
}


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("held", [Held.IMAGE, Held.LEVELS, Held.VALUES])
def test_a_step_that_is_called_deferred_needs_no_real_pixels(photo_folder, version, held):
    before = {Held.IMAGE: [], Held.LEVELS: [v1.PILToTensor()], Held.VALUES: [TENSOR]}[held]
    path, made_early, called_deferred = next(photo_folder.rglob("*.jpg")), set(), set()
    torch.manual_seed(0)
    for name, arguments in ARGUMENTS.items():
        step, deferral = getattr(version, name)(*arguments), Deferral()
        if routes.after(step, held)[0]:
            called_deferred.add(name)
        elif name != "GaussianBlur":
            continue
        fetch = deferral.begin(on_early=lambda _, name=name: made_early.add(name))
        try:
            v1.Compose([*before, step])(Image.open(path).convert("RGB"))
        finally:
            deferral.end(fetch)
    assert len(called_deferred) >= 6
    # For these, explain() adds a line that says that deferring is off.
    excused = {"ColorJitter", "Grayscale", "RandomGrayscale"} if IS_PILLOW_SIMD else set()
    if held is Held.LEVELS and not v2_resizes_bytes("bilinear"):
        excused |= {"Resize", "RandomResizedCrop"}
    assert made_early & called_deferred <= excused
    assert "GaussianBlur" in made_early or held is Held.IMAGE
