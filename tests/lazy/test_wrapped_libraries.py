"""The wrappers around Pillow and torchvision give way to patches, threads and other versions."""

import copy
import inspect
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps, JpegImagePlugin
from torchvision import transforms as v1
from torchvision.transforms import functional as f1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as f2

from fastload import FastLoader
from fastload._lazy import checks, images, trials
from support.deferring import Custom, assert_as_dataloader, described
from support.plain_steps import TRAIN, rgb, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|TorchCodec)")
both_engines = pytest.mark.parametrize("num_workers", [0, 2])


def library_contents():
    owners = [Image, Image.Image, JpegImagePlugin.JpegImageFile, ImageOps, ImageEnhance.Contrast]
    owners += [f1, f2, v1.Compose, v2.Compose, v1._functional_pil, v1._functional_tensor]
    tables = [*map(vars, owners), *f2._utils._KERNEL_REGISTRY.values()]
    held = [item for table in tables for item in table.values() if inspect.isfunction(item)]
    insides = [(function.__code__, dict(vars(function))) for function in held]
    return [*map(dict, tables), insides, torch.ops.image.decode_image, sys.getprofile()]


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_between_fetches_the_libraries_hold_no_wrapper(files, error):
    before, during = library_contents(), []

    def get(path):
        during.append(library_contents())
        tensor = f1.to_tensor(rgb(path))
        if error:
            raise error
        return tensor

    batches = iter(FastLoader(Custom(get, files)))
    with pytest.raises(error or StopIteration):
        while True:
            next(batches)
            assert library_contents() == before
    assert library_contents() == before != during[0]


@pytest.mark.parametrize("engine", ["inline", "workers"])
def test_a_named_engine_runs_everything_as_written(files, engine):
    before = library_contents()
    dataset = Custom(lambda path: (train(path), library_contents() == before), files)
    loader = FastLoader(dataset, 4, num_workers=int(engine == "workers"), engine=engine)
    assert all(is_untouched.all() for _, is_untouched in loader)


@both_engines
def test_a_function_from_before_the_fetch_is_the_same_object_during_it(files, num_workers):
    ops, convert = [ImageOps.equalize, ImageOps.autocontrast, ImageOps.expand], f1.to_tensor

    def get(path):
        amounts = {ImageOps.autocontrast: (5,), ImageOps.expand: (9,)}
        image = rgb(path)
        for op in ops:
            image = op(image) if op is ImageOps.equalize else op(image, *amounts[op])
        tensor = pickle.loads(pickle.dumps(convert))(image.resize((20, 20)))
        return tensor, inspect.getfullargspec(ops[2]).args, inspect.getsource(ops[2])

    assert_as_dataloader(Custom(get, files), num_workers=num_workers)


@pytest.mark.parametrize("swap", ["name", "code"])
def test_a_function_that_is_swapped_after_its_first_use_is_honoured(monkeypatch, files, swap):
    dataset = Custom(lambda path: TRAIN(ImageOps.equalize(rgb(path))), files)
    assert_as_dataloader(dataset)
    if swap == "name":
        monkeypatch.setattr(ImageOps, "equalize", ImageOps.autocontrast)
    else:
        monkeypatch.setattr(ImageOps.equalize, "__code__", (lambda x, _: x.rotate(9)).__code__)
    code = ImageOps.equalize.__code__
    assert_as_dataloader(dataset)
    assert ImageOps.equalize.__code__ is code


@pytest.mark.parametrize("method", ["div", "div_", "sub_"])
def test_a_tensor_method_that_is_replaced_after_its_first_use_is_honoured(files, method):
    assert_as_dataloader(Custom(train, files))
    with mock.patch.object(torch.Tensor, method, lambda self, _: self):
        assert_as_dataloader(Custom(train, files))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_transform_that_is_built_during_a_fetch_can_be_pickled_afterwards(files, clone):
    built = []
    list(FastLoader(Custom(lambda _: built.append(v1.Lambda(f1.to_tensor)) or 0, files[:1])))
    assert clone(built[0]).lambd is f1.to_tensor


def test_another_thread_gets_the_real_library(runs, files):
    with ThreadPoolExecutor(1) as pool:
        assert_as_dataloader(Custom(lambda path: pool.submit(train, path).result(), files))
    assert runs == []


def test_deferred_pixels_may_be_handed_to_another_thread(files):
    with ThreadPoolExecutor(1) as pool:
        assert_as_dataloader(Custom(lambda path: pool.submit(TRAIN, rgb(path)).result(), files))


def test_loaders_on_two_threads_share_the_wrappers(files):
    before, meeting = library_contents(), threading.Barrier(2, timeout=60)
    transform = v1.Compose([v1.Resize((56, 56)), v1.ToTensor()])
    expected = described([transform(rgb(path))[None] for path in files])

    def get(path):
        image = rgb(path)
        meeting.wait()
        return transform(image)

    with ThreadPoolExecutor(2) as pool:
        epochs = pool.map(list, [FastLoader(Custom(get, files)) for _ in range(2)])
        assert [described(epoch) for epoch in epochs] == [expected] * 2
    assert library_contents() == before


def test_a_loader_inside_a_dataset(files):
    def get(path):
        image = rgb(path)
        (inner,) = FastLoader(Custom(train, files[:2]), 2, generator=torch.Generator())
        return inner, TRAIN(image)

    assert_as_dataloader(Custom(get, files))


def flipped(original):
    return lambda *arguments, **named: ImageOps.flip(original(*arguments, **named))


PATCHES = {
    "PIL.Image.open": flipped,
    "PIL.Image.Image.resize": flipped,
    "PIL.Image.Image.convert": flipped,
    "PIL.Image.Image.tobytes": lambda original: lambda *a: original(*a)[::-1],
    "PIL.ImageFile.ImageFile.load_end": lambda _: lambda self: self.im.paste(9, (0, 0, 40, 40)),
    "torchvision.transforms.functional.to_tensor": lambda original: lambda x: original(x).flip(1),
    "torchvision.transforms._functional_tensor.normalize": lambda _: lambda x, **_: x.flip(1),
    "torchvision.transforms.Normalize.forward": lambda _: lambda self, x: x.flip(1),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_users_patch_is_honoured_and_left_in_place(files, name):
    patcher = mock.patch(name)
    original = getattr(patcher.getter(), patcher.attribute)
    with mock.patch(name, PATCHES[name](original)) as patch:
        assert_as_dataloader(Custom(train, files))
        assert getattr(patcher.getter(), patcher.attribute) is patch


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_that_a_worker_makes_and_undoes_between_fetches_is_honoured(files, name):
    patcher, active = mock.patch(name), []

    def toggle(samples):
        if active:
            active.pop().stop()
        else:
            original = getattr(patcher.getter(), patcher.attribute)
            active.append(mock.patch(name, PATCHES[name](original)))
            active[0].start()
        return torch.stack(samples)

    assert_as_dataloader(Custom(train, files), 2, num_workers=1, collate_fn=toggle)


def test_a_step_that_differs_from_the_installed_library_is_left_to_it(monkeypatch, runs, files):
    monkeypatch.setattr(checks, "_verdicts", {})
    # As if Pillow rounded in another way.
    monkeypatch.setattr(
        images, "_method", lambda _: {"filter": "hamming", "passes": "cheaper-first"}
    )
    assert_as_dataloader(Custom(train, files))
    assert [key for key, is_on in checks._verdicts.items() if not is_on] == [(images._resized, 2)]
    assert [run[:2] for run in runs[-2:]] == [(True, ["crop"]), (False, [])]


# Each build of torch has one or more of these.
GUARDS = [
    "_set_storage_access_error_msg",
    "_set_storage_data_ptr_access_error_msg",
    "_set_throw_on_mutable_data_ptr",
]


def test_the_oldest_guard_is_enough_to_defer_tensors(monkeypatch, runs, files):
    monkeypatch.setattr(checks, "_verdicts", {})
    for name in GUARDS[:-1]:
        monkeypatch.delattr(torch._C, name, raising=False)
    assert_as_dataloader(Custom(train, files))
    monkeypatch.setattr(trials, "_is_on", trials._is_on.__wrapped__)
    assert "conversion to a tensor" not in trials.steps_off()["torchvision"]


@pytest.mark.parametrize("names", [["_swap_tensor_impl"], GUARDS])
def test_a_moved_private_name_costs_only_deferred_tensors(monkeypatch, runs, files, names):
    monkeypatch.setattr(checks, "_verdicts", {})
    for name in names:
        monkeypatch.delattr(torch._C, name, raising=False)
    assert_as_dataloader(Custom(train, files))
    assert runs[-1][:2] == (True, ["crop", "resize"])
