"""What each release leaves in tests/compat/, and the script that writes it.

With the release installed, and this file from the newest checkout:

    python tests/support/releases.py tests/compat/COMMIT          # packs, states and pickles
    python tests/support/releases.py tests/compat/COMMIT nvjpeg   # one engine's states, on a GPU

It uses public names only, so that it runs against any release.
"""

import json
import os
import pickle
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DistributedSampler
from torchvision import transforms as v1

import fastload

# A pickled PackedDataset holds its pack's absolute path, so the packs are written at a fixed one.
WRITTEN_AT = Path("/tmp/fastload-release")

PACKS = {
    "shrunk": {"size": 32},
    "raw": {"size": 28, "raw": True},
    "originals": {"size": None, "shuffle": False},
}
ENGINES = {
    "native": {"engine": "native", "num_workers": 2},
    "workers": {"engine": "workers", "num_workers": 2},
    "inline": {"engine": "inline"},
    "dali": {"decode": "dali"},
    "nvjpeg": {"decode": "nvjpeg"},
}
ORDERS = {
    "shuffle": lambda data: {"shuffle": True},
    "generator": lambda data: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "distributed": lambda data: {"sampler": DistributedSampler(data, 1, 0, seed=4)},
    "blocks": lambda data: {"sampler": fastload.BlockShuffleSampler(data, block_size=2, window=4)},
    "eval": lambda data: {"sampler": fastload.EvalSampler(data)},
}
# Batches taken before the save: none, some, and the whole epoch.
CUTS = (0, 2, 4)


def augmented(packs, name="shrunk"):
    steps = [v1.RandomCrop(16), v1.RandomHorizontalFlip(), v1.PILToTensor()]
    return fastload.PackedDataset(Path(packs, f"{name}.lmdb"), v1.Compose(steps))


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def loader_of(packs, engine, order):
    dataset = augmented(packs)
    # A decoder that a release lacked wrote no states, and so is not among ENGINES.
    keywords = ENGINES.get(engine, {"decode": engine})
    return fastload.FastLoader(dataset, 3, **ORDERS[order](dataset), **keywords)


def two_epochs(loader, first_epoch=1):
    """For each sample, its label and then its mean level in each quarter."""
    rows = []
    for epoch in (first_epoch, first_epoch + 1):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            means = torch.nn.functional.adaptive_avg_pool2d(images.float().mean(1), 2).flatten(1)
            rows += torch.cat([labels[:, None], means.round().long()], dim=1).tolist()
    return rows


def resumed(packs, engine, order, cut, state):
    seed_everything(9)
    loader = loader_of(packs, engine, order)
    loader.load_state_dict(state)
    return two_epochs(loader, 2 if cut == CUTS[-1] else 1)


def contents(dataset):
    """Each sample's path, label, size and sum of levels."""
    dataset.transform = None
    return [
        [Path(path).as_posix(), label, *image.size, int(np.asarray(image).sum())]
        for (path, _), (image, label) in zip(dataset.samples, dataset, strict=True)
    ]


def behaviour(item):
    """What an unpickled object goes on to give."""
    seed_everything(9)
    if isinstance(item, fastload.FastLoader):
        return two_epochs(item)
    return contents(item) if isinstance(item, fastload.PackedDataset) else list(item)


def _started(packs, engine, order, cut):
    seed_everything(0)
    loader = loader_of(packs, engine, order)
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(1)
    batches = iter(loader)
    for _ in range(cut):
        next(batches)
    return loader


def _write_packs():
    y, x, channel = np.mgrid[:36, :44, :3]
    for number in range(12):
        levels = (number * 19 + y * (2 + channel) + x * (4 - channel)) % 256
        path = Path("images", f"class {number:02}", f"{number}.{'png' if number == 7 else 'jpg'}")
        path.parent.mkdir(parents=True)
        Image.fromarray(levels.astype(np.uint8)).save(path)
    for name, options in PACKS.items():
        fastload.pack("images", f"{name}.lmdb", threads=1, **options)
    shutil.rmtree("images")
    _dump("packs.json", {name: contents(augmented(".", name)) for name in PACKS})


def _write_states(packs, engine):
    entries = {}
    for order in ORDERS:
        for cut in CUTS:
            state = _started(packs, engine, order, cut).state_dict()
            samples = resumed(packs, engine, order, cut, state)
            entries[f"{order} {cut}"] = {"state": state, "samples": samples}
    _dump(Path(packs, f"states_{engine}.json"), entries)


def _write_pickles():
    filtered, loaded = augmented("."), loader_of(".", "native", "shuffle")
    filtered.samples = [(path, -label) for path, label in filtered.samples[::-2]]
    loaded.load_state_dict(_started(".", "native", "shuffle", 2).state_dict())
    persistent = fastload.FastLoader(augmented("."), 3, num_workers=1, persistent_workers=True)
    list(persistent)
    items = {
        "dataset": augmented("."),
        "filtered_dataset": filtered,
        "block_shuffle_sampler": _started(".", "inline", "blocks", 4).sampler,
        "eval_sampler": fastload.EvalSampler(augmented("."), 5, 2),
        "new_loader": fastload.FastLoader(augmented("."), 3, True, num_workers="auto"),
        "loader_with_a_loaded_state": loaded,
        "persistent_loader": persistent,
        **{f"{name}_loader": _started(".", name, "generator", 2) for name in list(ENGINES)[:3]},
    }
    Path("pickles").mkdir()
    expected = {}
    for name, item in items.items():
        Path("pickles", f"{name}.pickle").write_bytes(data := pickle.dumps(item))
        expected[name] = behaviour(pickle.loads(data))
    _dump("pickles.json", expected)


def _dump(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:]:
        _write_states(target, name)
    if len(sys.argv) == 2:
        WRITTEN_AT.mkdir()
        os.chdir(WRITTEN_AT)
        _write_packs()
        _write_pickles()
        for name in list(ENGINES)[:3]:
            _write_states(".", name)
        shutil.move(WRITTEN_AT, target)
