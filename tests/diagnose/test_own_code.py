"""bench on the user's own loader or transform, and the code that it ends with."""

import shlex
import sys
import types
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler, get_worker_info
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from typer.testing import CliRunner

from fastload import FastLoader
from fastload._cli import app
from fastload._diagnose.bench.factory import load_transform, without_folder
from fastload._diagnose.bench.own_loader import batch_size_of, in_order_of
from fastload._diagnose.bench.race import Settings
from fastload._diagnose.bench.run import Diagnosis, run_bench

SETTINGS = Settings(workers=1, batch_size=2, turns=1, seconds=0, device="cpu")
LIGHT = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])
ROWS = [torch.tensor(row) for row in range(10)]


@pytest.fixture
def mine(monkeypatch):
    module = types.SimpleNamespace()
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "mine", module)
    monkeypatch.setattr("fastload._diagnose.measure.load._LEAST_SECONDS", 0)
    return module


@pytest.fixture
def bench(mine, monkeypatch):
    """Runs it as if the contender `best` had won."""

    def run(best, path=None, **asked):
        monkeypatch.setattr("fastload._diagnose.bench.verdict.first_of_the_fastest", lambda _: best)
        return run_bench(path, SETTINGS, max_images=4, diagnosis=Diagnosis(**asked))

    return run


def build(report, **names):
    exec("\n".join(report.verdict.code), names)
    measured = report.results[report.verdict.best]
    loader = names["loader"]
    assert loader.num_workers == measured.workers
    assert (loader.explain().engine if measured.engine else None) == measured.engine
    return loader


class Shards(IterableDataset):
    first = 0

    def __iter__(self):
        return iter(ROWS[self.first :])


def skip_four(_worker):
    get_worker_info().dataset.first = 4


def summed(rows):
    return torch.stack(rows).sum()


def seeded():
    return torch.Generator().manual_seed(0)


LOADERS = {
    "shuffled": lambda: DataLoader(ROWS, 3, shuffle=True, drop_last=True, generator=seeded()),
    "weighted": lambda: DataLoader(
        ROWS,
        4,
        sampler=WeightedRandomSampler([1, 1] + [0] * 8, 7, generator=seeded()),
        num_workers=2,
        collate_fn=summed,
        prefetch_factor=3,
    ),
    "batch sampler": lambda: DataLoader(ROWS, batch_sampler=[[0], [1, 2, 3]]),
    "stream": lambda: DataLoader(Shards(), 4, num_workers=1, worker_init_fn=skip_four),
    "stream without workers": lambda: DataLoader(Shards(), None),
}


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_the_advised_loader_gives_the_batches_of_the_users_own(bench, mine, make):
    mine.make = make
    report, own = bench("fastload_dataset", loader="mine:make"), make()
    assert report.results["own_dataset"].workers == own.num_workers
    assert report.verdict.current == "own_dataset"
    assert report.results["fastload_dataset"].reason.startswith(type(own.dataset).__name__)
    # DataLoader's shares of time are taken from this one, so it must defer nothing.
    assert report.results["workers_dataset"].reason.endswith("was asked for")
    # Ten samples make a short epoch, but a stream's length is not known.
    is_short = not isinstance(own.dataset, IterableDataset)
    assert ("persistent_workers=True" in report.verdict.caveat) == is_short
    advised = build(report, loader=make())
    assert type(advised) is FastLoader
    assert [batch.tolist() for batch in advised] == [batch.tolist() for batch in own]


def test_a_fastloader_keeps_its_keywords(bench, mine, photo_folder):
    dataset = ImageFolder(photo_folder, LIGHT)
    mine.loader = FastLoader(dataset, 3, dtype=torch.float16, exact=True, engine="inline")
    report = bench("fastload_dataset", loader="mine:loader")
    assert report.results["own_dataset"].engine == "inline"
    assert report.verdict.change == [
        "loader = fastload.FastLoader(loader.dataset, 3, shuffle=False, num_workers=1, "
        "dtype=torch.float16, exact=True)"
    ]
    assert next(iter(build(report, loader=mine.loader)))[0].dtype == torch.float16


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("batch sampler", 2, [[0], [1, 2, 3], [0]]),
        ("stream", 4, [[4, 5, 6, 7], [8, 9, 4, 5], [6, 7, 8, 9]]),
    ],
)
def test_a_pass_goes_round_the_users_own_order(name, size, expected):
    own = LOADERS[name]()
    assert batch_size_of(own) == size
    length, dataset, order = in_order_of(own, size)
    length.length = 3 * size
    workers = {"num_workers": own.num_workers, "worker_init_fn": own.worker_init_fn}
    assert [batch.tolist() for batch in DataLoader(dataset, **order, **workers)] == expected


def test_a_dataset_that_batches_is_counted_in_images():
    assert batch_size_of(DataLoader([(torch.zeros(5, 3, 2, 2), torch.zeros(5))], None)) == 5
    assert batch_size_of(DataLoader([(torch.zeros(3, 2, 2), 0)], None)) == 1


def test_no_change_still_ends_with_a_line(bench, mine):
    mine.loader = DataLoader(ROWS, collate_fn=summed)
    report = bench("stock_dataset", dataset="mine:loader")
    assert report.verdict.change == []
    loader = build(report, dataset=ROWS, collate_fn=summed)
    assert (type(loader), loader.batch_size, sum(loader)) == (DataLoader, 2, 45)


@pytest.mark.filterwarnings("error:The pack's images are smaller")
def test_the_advised_pack_suits_the_users_transform(
    bench, mine, photo_folder, tmp_path, monkeypatch
):
    mine.large = transforms.Compose([transforms.RandomResizedCrop(448), transforms.ToTensor()])
    report = bench("fastload_pack", photo_folder, transform="mine:large")
    assert report.pipeline == "mine:large"
    command = report.verdict.change[0].partition("  # ")[2]
    assert command == "fastload pack PATH out.lmdb --size 512"
    monkeypatch.chdir(tmp_path)
    words = [str(photo_folder) if word == "PATH" else word for word in shlex.split(command)]
    assert CliRunner().invoke(app, words[1:]).exit_code == 0
    assert next(iter(build(report, transform=mine.large)))[0].shape == (2, 3, 448, 448)


@pytest.mark.parametrize(
    "given",
    [
        LIGHT,
        transforms.ToTensor,
        lambda image: LIGHT(image),
        lambda is_training=True: LIGHT,
        partial(transforms.Compose, [LIGHT]),
        torch.nn.Sequential(v2.ToImage()),
    ],
)
def test_a_transform_or_what_makes_one(mine, photo_folder, given):
    mine.given = given
    assert ImageFolder(photo_folder, load_transform("mine:given"))[0][0].shape[0] == 3


def test_a_file_is_imported_beside_its_neighbours(mine, tmp_path):
    folder = tmp_path / "José's [red] $x$"
    folder.mkdir()
    (folder / "my_sizes.py").write_text("side = 7")
    (folder / "my-steps.py").write_text("from my_sizes import side\ndef step(image): return side")
    name = f"{folder / 'my-steps.py'}:step"
    try:
        assert load_transform(name)(None) == 7
    finally:
        for module in ("my_sizes", "my-steps"):
            sys.modules.pop(module, None)
    assert without_folder(name) == "my-steps.py:step"
