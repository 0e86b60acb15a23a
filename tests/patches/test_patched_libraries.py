"""Whatever the compiled route stands in for may be patched or hooked, and is then honoured."""

import builtins
import functools
import io
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torchvision
from PIL import Image, ImageEnhance, ImageFile, ImageOps, JpegImagePlugin
from torch.nn.modules import module as modules
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import transforms as v1
from torchvision.datasets import DatasetFolder, ImageFolder, folder
from torchvision.transforms import _functional_pil, functional, v2

from fastload import FastLoader, PackedDataset, pack
from fastload._engines.base.pipeline import Pipeline
from fastload._patches.own_code import is_library_own
from fastload._recipe import compiler
from support.pictures import assert_same_batches, encode, photo, write_folder
from support.systems import HAS_FORK

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def steps(version):
    return version.Compose(
        [
            version.Resize((24, 24), version.InterpolationMode.NEAREST),
            version.CenterCrop(16),
            version.RandomHorizontalFlip(1),
            version.RandomAdjustSharpness(0, 1),
            version.PILToTensor(),
        ]
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("few"), 4)


def spoiled(result):
    if isinstance(result, Image.Image):
        return result.point(lambda level: level // 2)
    if isinstance(result, tuple | list):
        return type(result)(map(spoiled, result))
    return result // 2


def disguised(owner, name):
    """A patch that darkens the result, under the real function's names."""
    real = getattr(owner, name)
    return mock.patch.object(
        owner, name, functools.wraps(real)(lambda *a, **k: spoiled(real(*a, **k)))
    )


@contextmanager
def other_code(function, other):
    code, function.__code__ = function.__code__, other.__code__
    try:
        yield
    finally:
        function.__code__ = code


def other_files():
    def open_another(path, *arguments, **options):
        is_image = str(path).endswith(".jpg")
        return io.BytesIO(encode(photo(9))) if is_image else real(path, *arguments, **options)

    real = builtins.open
    return mock.patch("builtins.open", open_another)


def other_plugin():
    def factory(*arguments):
        return spoiled(JpegImagePlugin.jpeg_factory(*arguments))

    return mock.patch.dict(Image.OPEN, JPEG=(factory, Image.OPEN["JPEG"][1]))


def halved_in_place():
    def load_end(image):
        image.im.paste((9, 9, 9), (0, 0, image.width // 2, image.height))

    return mock.patch.object(ImageFile.ImageFile, "load_end", load_end)


def one_kernel():
    kernels = v2.functional._utils._KERNEL_REGISTRY[v2.functional.horizontal_flip]
    return mock.patch.dict(kernels, {Image.Image: ImageOps.flip})


def dark_stack(batch, **_):
    return spoiled(torch.stack(batch))


def dark_hook(_module, _inputs, output):
    return spoiled(output)


NEAREST = v1.InterpolationMode.NEAREST
PATCHES = {
    "pil_loader": (v1, lambda: disguised(folder, "pil_loader")),
    "Image.open": (v1, lambda: disguised(Image, "open")),
    "Image.convert": (v2, lambda: disguised(Image.Image, "convert")),
    "Image.resize": (v1, lambda: disguised(Image.Image, "resize")),
    "Image.crop, through a kernel": (v2, lambda: disguised(Image.Image, "crop")),
    "a method added to JPEGs": (v1, lambda: disguised(JpegImagePlugin.JpegImageFile, "convert")),
    "ImageFile.load_end": (v1, halved_in_place),
    "a base of Sharpness": (v1, lambda: disguised(ImageEnhance.Sharpness.__base__, "enhance")),
    "Sharpness": (v1, lambda: mock.patch.object(ImageEnhance, "Sharpness", ImageEnhance.Color)),
    "a JPEG plugin": (v1, other_plugin),
    "open": (v1, other_files),
    "the dataset's base": (v1, lambda: disguised(DatasetFolder, "__getitem__")),
    "Subset": (v1, lambda: disguised(Subset, "__getitems__")),
    "ConcatDataset": (v1, lambda: disguised(ConcatDataset, "__getitem__")),
    "Compose": (v1, lambda: disguised(v1.Compose, "__call__")),
    "a step's class": (v1, lambda: disguised(v1.CenterCrop, "forward")),
    "an inherited method": (v1, lambda: disguised(v1.CenterCrop, "__call__")),
    "v2's base": (v2, lambda: disguised(v2.Transform, "_call_kernel")),
    "Module": (v1, lambda: disguised(torch.nn.Module, "__call__")),
    "a functional": (v1, lambda: disguised(functional, "center_crop")),
    "a functional for PIL": (v2, lambda: disguised(_functional_pil, "hflip")),
    "a functional of v2": (
        v2,
        lambda: mock.patch.object(v2.functional, "horizontal_flip", v2.functional.invert),
    ),
    "a kernel": (v2, one_kernel),
    "a mock": (v1, lambda: mock.patch.object(functional, "hflip", side_effect=spoiled)),
    "a partial": (
        v1,
        lambda: mock.patch.object(functional, "hflip", functools.partial(functional.invert)),
    ),
    "one functional for another": (
        v1,
        lambda: mock.patch.object(functional, "hflip", functional.vflip),
    ),
    "one call for another": (
        v1,
        lambda: mock.patch.object(v1.RandomHorizontalFlip, "__call__", torch.nn.Identity.forward),
    ),
    "one forward for another": (
        v1,
        lambda: mock.patch.object(
            v1.RandomHorizontalFlip, "forward", v1.RandomVerticalFlip.forward
        ),
    ),
    "a function's code": (v1, lambda: other_code(functional.hflip, lambda image: image)),
    "a whole module": (
        v1,
        lambda: mock.patch.object(
            folder, "Image", SimpleNamespace(open=lambda file: spoiled(Image.open(file)))
        ),
    ),
    "torch.rand": (v1, lambda: mock.patch("torch.rand", lambda _: torch.ones(1))),
    "the filters": (v1, lambda: mock.patch.dict(functional.pil_modes_mapping, {NEAREST: 2})),
    "the types transformed": (
        v2,
        lambda: mock.patch.object(v2.RandomHorizontalFlip, "_transformed_types", ()),
    ),
    "collating": (v1, lambda: mock.patch.dict(default_collate_fn_map, {torch.Tensor: dark_stack})),
    "torch.stack": (v1, lambda: disguised(torch, "stack")),
    "a constant": (v1, lambda: mock.patch.object(Image, "FLIP_LEFT_RIGHT", Image.FLIP_TOP_BOTTOM)),
    "a global hook": (v2, lambda: modules.register_module_forward_hook(dark_hook)),
    "a global pre-hook": (
        v1,
        lambda: modules.register_module_forward_pre_hook(lambda _, inputs: spoiled(inputs)),
    ),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_honoured_for_as_long_as_it_lasts(root, name):
    version, patch = PATCHES[name]
    dataset = Subset(ConcatDataset([ImageFolder(root, steps(version))]), range(4))
    automatic, named = FastLoader(dataset, 2), FastLoader(dataset, 2, engine="native")
    before, under_way = list(automatic), iter(automatic)
    next(under_way)
    with patch():
        expected = list(DataLoader(dataset, 2))
        assert not torch.equal(expected[1][0], before[1][0])
        assert automatic.explain().engine == "inline"
        assert "loaded as written" in named.explain().reason
        assert_same_batches(automatic, expected)
        assert_same_batches(named, expected)
        assert_same_batches(under_way, expected[1:])
    assert automatic.explain().engine == "native"


def test_batches_are_of_the_type_that_tv_tensors_are_set_to_return(root):
    loader = FastLoader(ImageFolder(root, v2.Compose([v2.CenterCrop(8), v2.ToImage()])), 2)
    under_way = iter(loader)
    assert type(next(under_way)[0]) is torch.Tensor
    with torchvision.tv_tensors.set_return_type("TVTensor"):
        expected = type(next(iter(DataLoader(loader.dataset, 2)))[0])
        assert type(next(under_way)[0]) is type(next(iter(loader))[0]) is expected
    assert loader.explain().engine == "native"


def test_the_reason_names_the_patch_and_runs_none_of_it(root):
    loader = FastLoader(ImageFolder(root, steps(v1)))
    with mock.patch.object(functional, "pil_to_tensor") as patch:
        reason = loader.explain().reason
    assert reason == "torchvision.transforms.functional.pil_to_tensor has been replaced"
    assert not patch.called


def test_a_patch_that_the_pipeline_cannot_reach_costs_nothing(root):
    with (
        disguised(functional, "perspective"),
        mock.patch("warnings.warn"),
        disguised(Image.Image, "show"),
    ):
        assert FastLoader(ImageFolder(root, steps(v1))).explain().engine == "native"


def test_patches_on_a_pack(root, tmp_path):
    pack(root, tmp_path / "pack")
    dataset = PackedDataset(tmp_path / "pack", steps(v1))
    reversed_entries = mock.patch.object(dataset, "_entry", lambda index: (3 - index, 0))
    for patch in disguised(Image.Image, "convert"), reversed_entries:
        with patch:
            # A worker that is spawned does not inherit patches.
            loader = FastLoader(dataset, 2, num_workers=int(HAS_FORK), engine="native")
            assert "as written" in loader.explain().reason
            assert_same_batches(loader, DataLoader(dataset, 2))


def test_a_transform_that_is_a_property_is_asked_for_each_sample(root):
    class Alternating(ImageFolder):
        transform = property(lambda _: steps(v1), lambda *_: None)

    assert "Alternating.transform" in FastLoader(Alternating(root)).explain().reason


def test_another_image_backend(root, monkeypatch):
    batches = iter(FastLoader(ImageFolder(root, steps(v1))))
    next(batches)
    monkeypatch.setattr(folder, "accimage_loader", lambda _: Image.new("RGB", (9, 9)))
    monkeypatch.setattr(torchvision, "_image_backend", "accimage")
    assert not next(batches)[0].any()


def test_timms_functions_and_constants(root):
    policies = pytest.importorskip("timm.data.auto_augment")
    step = policies.AugmentOp("Solarize", prob=1, magnitude=5)
    loader = FastLoader(ImageFolder(root, v1.Compose([step, steps(v1)])))
    assert loader.explain().engine == "native"
    for patch in (
        disguised(step, "aug_fn"),
        disguised(ImageOps, "solarize"),
        disguised(type(step), "__call__"),
        mock.patch.object(policies, "_LEVEL_DENOM", 20),
    ):
        with patch:
            assert loader.explain().engine == "inline"


def test_v2_draws_from_the_ratio_that_it_was_made_with(root):
    crop = v2.RandomResizedCrop(8, scale=(0.2, 0.2), ratio=(1, 1))
    loader = FastLoader(ImageFolder(root, v2.Compose([crop, v2.ToImage()])))
    assert loader.explain().engine == "native"
    crop.ratio = (3, 3)
    assert "ratio that it was made with" in loader.explain().reason


def test_our_own_wrappers_are_looked_through_and_a_wrapper_of_one_is_not():
    # A function in fastload's own globals, as the wrappers of deferred pixels are.
    wrapper = type(steps)(steps.__code__, vars(compiler))
    wrapper.__fastload_original__ = Image.open
    assert is_library_own(wrapper)
    assert not is_library_own(functools.wraps(wrapper)(lambda: None))
    wrapper.__fastload_original__ = spoiled
    assert not is_library_own(wrapper)


def test_a_fetch_on_another_thread_is_not_taken_for_a_patch(root):
    def wait(image):
        inside.set()
        done.wait(60)
        return image

    inside, done = threading.Event(), threading.Event()
    snapshots = [Pipeline.of(ImageFolder(root, steps(version))).snapshot for version in (v1, v2)]
    other = FastLoader(ImageFolder(root, v1.Compose([wait, steps(v1)])), 4)
    thread = threading.Thread(target=list, args=[other])
    thread.start()
    try:
        assert inside.wait(60) and hasattr(v1.Compose.__call__, "__fastload_original__")
        unseen = v1.Compose(
            [v2.RandomRotation(3), v1.GaussianBlur(3), v1.ColorJitter(1), steps(v2)]
        )
        snapshots.append(Pipeline.of(ImageFolder(root, unseen)).snapshot)
        assert not any(snapshot.is_stale() for snapshot in snapshots)
    finally:
        done.set()
        thread.join()
    assert not any(snapshot.is_stale() for snapshot in snapshots)


BEFORE_AND_WITHOUT = """
import functools, inspect, pkgutil, sys
import torch
from PIL import Image
from torchvision import datasets, transforms as v1

real, Image.open = Image.open, functools.wraps(Image.open)(lambda file: real(file))
v1.RandomVerticalFlip = v1.RandomHorizontalFlip

from fastload import FastLoader, PackedDataset
from fastload._engines.base import audit
from fastload._patches.library_code import inspect_code
from fastload._recipe import compiler
from fastload._sources.arrays import ARRAY_DATASETS

flip = v1.Compose([v1.RandomVerticalFlip(1), v1.ToTensor()])
loader = FastLoader(datasets.ImageFolder(sys.argv[1], flip))
assert loader.explain().reason == "PIL.Image.open has been replaced"
Image.open = real
assert torch.equal(next(iter(loader))[0][0], loader.dataset[0][0])

# Nothing that any rule stands in for is taken for patched, whatever else is imported.
import timm.data, torch._dynamo
if hasattr(torch.jit, "script"):  # fastai cannot be imported without it.
    import fastai.vision.core
kinds = [*compiler._RULES, *map(pkgutil.resolve_name, compiler._RULES_BY_NAME)]
functions = filter(inspect.isfunction, vars(timm.data.auto_augment).values())
entries = [*audit.library_entries([*map(object.__new__, kinds), *functions])]
for kind in *ARRAY_DATASETS, PackedDataset, timm.data.ImageDataset:
    entries.append((kind, "__getitem__"))
assert inspect_code(entries).replaced is None, inspect_code(entries).replaced
"""


def test_a_patch_made_before_the_import_is_seen_and_none_is_imagined(root):
    pytest.importorskip("fastai"), pytest.importorskip("timm")
    script = [sys.executable, "-W", "ignore", "-c", BEFORE_AND_WITHOUT, root]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(script, env=environment, capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stderr) == (0, "")
