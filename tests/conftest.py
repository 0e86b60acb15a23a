import multiprocessing
import signal
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.packs", "support.buckets", "support.remote_packs", "support.systems"]

from support.pictures import REAL_IMAGES, write_folder  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Many tests hand local functions to workers, which only a fork can do. Python 3.14 no longer forks
# by default. The tests of the other start methods name them.
if sys.platform == "linux":
    multiprocessing.set_start_method("fork", force=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU: run scripts/test-gpu.sh on a machine that has one")


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """An ImageFolder of 30 JPEGs in 3 classes. Do not change it."""
    return write_folder(tmp_path_factory.mktemp("photos"), 30)


@pytest.fixture(scope="session")
def real_images():
    if not REAL_IMAGES.is_dir():
        pytest.skip("the ImageNet sample is not beside this checkout")
    return REAL_IMAGES


@pytest.fixture
def default_sigint():
    """A job that a shell runs in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: runs the GPU's kernels, on a GPU if there is one")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each recipe's test runs them too, in `run_recipe`."""
    for item in items:
        if item.path.parent.name == "recipe" or item.path.stem.endswith("_kernels"):
            item.add_marker("kernels")
