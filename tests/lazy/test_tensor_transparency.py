"""Nothing but the speed tells a dataset that its tensors are deferred."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch.utils.dlpack import from_dlpack, to_dlpack
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import functional as f1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as f2

from fastload import FastLoader
from fastload._lazy import tensors
from support.deferring import Custom, assert_as_dataloader
from support.pictures import MEAN, STD
from support.plain_steps import TRAIN, rgb, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|TorchCodec)")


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
