"""Nothing but the speed tells a dataset that its pixels are deferred."""

import copy
import inspect
import io
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFile, ImageFilter, ImageOps, JpegImagePlugin
from torch.utils.dlpack import from_dlpack, to_dlpack
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import functional as f1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as f2

from fastload import FastLoader
from fastload._lazy import checks, images, tensors, trials
from support.deferring import Custom, assert_as_dataloader, described
from support.pictures import MEAN, STD, encode, photo

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|TorchCodec)")
TRAIN = v1.Compose([v1.RandomResizedCrop(56), v1.ToTensor(), v1.Normalize(MEAN, STD)])
both_engines = pytest.mark.parametrize("num_workers", [0, 2])


def rgb(path):
    return Image.open(path).convert("RGB")


def train(path):
    return TRAIN(rgb(path))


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


def damaged_files():
    plain = encode(photo(0, 200, 200))
    scan = plain.index(b"\xff\xda") + 14
    late = len(plain) * 9 // 10
    return {
        "cut": plain[: len(plain) // 2],
        "no end marker": plain[:-2],
        "restarted download": plain[:late] + plain,
        "unknown marker": plain[:late] + b"\xff\x02" + plain[late:],
        "second scan": plain[:-2] + plain[scan - 14 :],
        "garbled": plain[: scan + 99] + bytes(400) + plain[scan + 499 :],
        "short scan": plain[: scan + 99] + plain[-2:],
        "bad table": plain.replace(
            b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\x01\x00"
        ),
    }


@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize("name", damaged_files())
def test_a_damaged_file_raises_on_the_line_where_pillow_does(monkeypatch, name, tolerant):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)

    def get(data):
        try:
            image = Image.open(io.BytesIO(data)).convert("RGB")
        except OSError as error:
            return str(error)
        return f1.to_tensor(image.crop((0, 0, 32, 32)))

    assert_as_dataloader(Custom(get, [damaged_files()[name]] * 2), 1)


def test_a_file_that_changes_after_it_is_loaded_does_not_change_the_image(files, tmp_path):
    def get(path):
        (twin := tmp_path / "copy.jpg").write_bytes(Path(path).read_bytes())
        image = rgb(twin)
        twin.write_bytes(b"")
        return TRAIN(image)

    assert_as_dataloader(Custom(get, files))


def test_an_image_may_be_cast_to_another_class_as_fastai_does(files):
    class Typed(Image.Image):
        def tobytes(self, *arguments):
            return super().tobytes(*arguments)[::-1]

    def get(path):
        opened = Image.open(path)
        opened.load()
        image = opened._new(opened.im).convert("RGB").resize((24, 24))
        image.__class__ = Typed
        return f1.to_tensor(image), np.array(image), opened.format, opened.filename

    assert_as_dataloader(Custom(get, files))


def test_a_users_filter_gets_pillows_own_object(files):
    class Inspect(ImageFilter.MultibandFilter):
        def filter(self, image):
            return Image.core.blend(image, image, 0.5)

    assert_as_dataloader(Custom(lambda path: TRAIN(rgb(path).filter(Inspect())), files))


@both_engines
def test_images_in_a_batch_are_real(files, num_workers):
    dataset = Custom(lambda path: rgb(path).resize((9, 9)), files)
    assert_as_dataloader(dataset, collate_fn=list, num_workers=num_workers)
    (image,) = next(iter(FastLoader(dataset, collate_fn=list, num_workers=num_workers)))
    assert type(image.im).__name__ == "ImagingCore"


@both_engines
def test_a_dataset_may_cache_its_images(files, num_workers):
    def dataset():
        cache = {}

        def get(path):
            if path not in cache:
                cache[path] = rgb(path)
            result = TRAIN(cache[path])
            cache[path].paste((9, 9, 9), (0, 0, 30, 30))
            return result

        return Custom(get, files[:6] * 6)

    assert_as_dataloader(dataset, num_workers=num_workers)


def two_views(data):
    image = rgb(io.BytesIO(data))
    for side in 8, 9:
        f1.to_tensor(image.resize((side, side)))
    return image.resize((9, 9))


THUMBNAILS = {
    "PNG": ("PNG", lambda data: rgb(io.BytesIO(data)).resize((9, 9))),
    "array": ("PNG", lambda data: Image.fromarray(np.array(rgb(io.BytesIO(data)))).resize((9, 9))),
    "shared decode": ("JPEG", two_views),
}


@pytest.mark.parametrize("name", THUMBNAILS)
def test_a_cache_filled_in_one_fetch_does_not_hold_the_full_images(monkeypatch, name):
    monkeypatch.setattr(images, "_MOST_HELD_BYTES", 1 << 20)
    kind, thumbnail = THUMBNAILS[name]
    data, held = encode(photo(0, 300, 300), kind), []

    def get(count):
        thumbnail(data)  # The first one also pays for imports and trials.
        tracemalloc.start()
        try:
            cache = [thumbnail(data) for _ in range(count)]
            held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        return [f1.to_tensor(image) for image in cache]

    assert_as_dataloader(Custom(get, [40]))
    assert max(held) < 3 << 20


def test_tensors_keep_their_aliasing_when_room_is_made(monkeypatch, files):
    monkeypatch.setattr(images, "_MOST_HELD_BYTES", 0)

    def get(path):
        x = decode_image(path)
        part = f2.crop(x, 1, 1, 9, 9)
        flipped = f2.horizontal_flip(part)
        other = train(path)
        x.zero_()
        return part, flipped, other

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


def is_plain(value):
    return type(value) is torch.Tensor


def checks_type_itself(path):
    x = f1.to_tensor(rgb(path).resize((9, 9)))
    return f1.normalize(x, MEAN, STD) if type(x) is torch.Tensor else x


def checks_type_in_a_helper(path):
    x = decode_image(path)
    return f2.resize(x, [9, 9]) if is_plain(x) else x


def checks_type_of_a_result(path):
    x = decode_image(path)
    y = TRAIN(rgb(path))
    return is_plain(y), torch.nn.Parameter(y).detach(), from_dlpack(to_dlpack(y)), x[:, :9, :9]


@pytest.mark.parametrize(
    "get", [checks_type_itself, checks_type_in_a_helper, checks_type_of_a_result]
)
def test_code_that_can_tell_a_deferred_tensor_gets_a_real_one(files, get):
    assert_as_dataloader(Custom(get, files))


def test_a_users_step_and_collate_fn_get_real_tensors(files):
    seen = []
    note = v1.Lambda(lambda x: seen.append(type(x)) or x)
    transform = v1.Compose([v1.ToTensor(), v1.RandomApply([note], 1), v1.Normalize(MEAN, STD)])
    loader = FastLoader(
        Custom(lambda path: transform(rgb(path)), files), collate_fn=lambda rows: note(rows[0])
    )
    list(loader)
    assert len(seen) == 2 * len(files)
    assert all(kind is torch.Tensor for kind in seen)


def as_other_class(x):
    x.__class__ = tv_tensors.Image
    return x


def hidden_sum(x):
    with torch._C.DisableTorchFunction():
        return torch.add(x, 1, out=x).sum()


TOUCHES = {
    "write": lambda x: x.mul_(2),
    "write through a view": lambda x: f1.crop(x, 1, 1, 5, 5).zero_(),
    "write through NumPy": lambda x: x.numpy().fill(3),
    "legacy constructor": lambda x: torch.Tensor(x).zero_(),
    "wrapped": lambda x: tv_tensors.Image(x).zero_(),
    "as an argument": lambda x: torch.zeros(3, 9, 9).copy_(x),
    "as an output": lambda x: torch.ones(3, 9, 9, out=x),
    "its class as a model": lambda x: tv_tensors.wrap(torch.ones(3, 2, 2), like=f2.to_image(x)),
    "without overrides": hidden_sum,
    "on another thread": lambda x: ThreadPoolExecutor(1).submit(torch.neg_, x).result(),
    "cast": as_other_class,
}


@pytest.mark.parametrize("name", TOUCHES)
def test_a_deferred_tensor_becomes_the_real_one_when_touched(files, name):
    were_deferred = []

    def get(number):
        x = f1.to_tensor(rgb(files[number]).resize((9, 9)))
        derived = f1.normalize(x, MEAN, STD)
        if number < 4:
            return []
        were_deferred.append(tensors.state_of(x) is not None)
        return [TOUCHES[name](x), x, derived]

    assert_as_dataloader(Custom(get, range(8)), collate_fn=list)
    assert were_deferred == [False] * 4 + [True] * 4


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        lambda: torch.device("meta"),
        lambda: tv_tensors.set_return_type("TVTensor"),
    ],
)
def test_torchs_modes_are_honoured(files, mode):
    transform = v2.Compose([v2.Resize((9, 9)), v2.ToImage(), v2.ToDtype(torch.float32, True)])

    def get(path):
        with mode():
            x = transform(rgb(path))
            return x.is_inference(), str(x.device), type(x[0]).__name__

    assert_as_dataloader(Custom(get, files))


def test_the_default_dtype_is_honoured(files):
    with default_float64():
        assert_as_dataloader(Custom(train, files))


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("precision", [default_float64, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("version", [f1, f2])
def test_colour_steps_follow_a_precision_that_is_set_after_their_first_use(
    files, version, precision
):
    def get(path):
        x = version.adjust_saturation(f1.pil_to_tensor(rgb(path).resize((99, 99))), 0.7)
        return version.adjust_hue(version.adjust_sharpness(x, 1.3), 0.1)

    assert_as_dataloader(Custom(get, files))
    with precision():
        assert_as_dataloader(Custom(get, files))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_a_transform_may_be_scripted_during_a_fetch(files):
    def get(path):
        return torch.jit.script(v1.Normalize(MEAN, STD))(f1.to_tensor(rgb(path)))

    assert_as_dataloader(Custom(get, files[:2]), 1)


def test_images_are_deferred_again_after_many_batches_without_any(runs, files):
    items = [None] * 30 + files * 30
    list(FastLoader(Custom(lambda path: train(path) if path else 0, items)))
    assert len(runs) > 100
