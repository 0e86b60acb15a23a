"""Chooses the loaders to compare, and their datasets, for a folder, a pack or the user's code."""

import random
from collections.abc import Callable, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from torch.utils.data import DataLoader, IterableDataset, Subset
from torchvision import transforms

from fastload._diagnose.bench.factory import load_dataset
from fastload._diagnose.bench.own_loader import batching_of, fast_keywords, stock_keywords
from fastload._diagnose.bench.race import Contender
from fastload._diagnose.bench.workload import DataFacts, Workload
from fastload._diagnose.measure.page_cache import files_behind
from fastload._diagnose.measure.sample import training_split
from fastload._engines.gpu.checks import DECODERS
from fastload._loader.loader import FastLoader
from fastload._pack.dataset import PackedDataset
from fastload._platform.disks import evict
from fastload._torch_private import StockLoader

PIPELINE = "RandomResizedCrop(224), RandomHorizontalFlip, ToTensor, Normalize"
OWN = "own_dataset"  # The contender that has all the settings of the user's loader.


@dataclass
class Comparison:
    """Contenders are named LOADER_DATA, and listed from the least change to the most.

    `kind` is the DATA that the user has: "folder", "pack" or "dataset". A ratio is a pair of names.
    """

    kind: str
    facts: DataFacts
    contenders: dict[str, Contender]
    ratios: dict[str, tuple[str, str]]
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def stock(self) -> str:
        return f"stock_{self.kind}"

    @property
    def swapped(self) -> str:
        return f"fastload_{self.kind}"

    @property
    def current(self) -> str:
        """What the user runs today."""
        return OWN if OWN in self.contenders else self.stock

    def add_engines(self, *, has_workers: bool = True) -> None:
        """Add the engines that FastLoader would not choose by itself."""
        swapped = self.contenders[self.swapped]
        # Asked for by name, an engine defers no pixels, and so spends its time as DataLoader does.
        plain = _variant(swapped, engine="workers" if has_workers else "inline")
        self._insert(self.stock, f"workers_{self.kind}", plain)
        data = "dataset" if self.kind == "dataset" else "pack"
        for decoder in DECODERS:
            contender = _variant(self.contenders[f"fastload_{data}"], decode=decoder)
            try:
                # A decoder may also fail at its first batch, as on an old card or a full one.
                next(iter(_build(contender)))
            except (ImportError, RuntimeError, ValueError) as why:
                self.left_out[decoder] = str(why).partition("\n")[0].partition(". ")[0]
            else:
                self.contenders[f"{decoder}_{data}"] = contender
        if self.kind == "folder" and "cuda" not in self.left_out:
            self._insert(self.swapped, "cuda_folder", _variant(swapped, decode="cuda"))

    def _insert(self, after: str, name: str, contender: Contender) -> None:
        entries = list(self.contenders.items())
        entries.insert(list(self.contenders).index(after) + 1, (name, contender))
        self.contenders = dict(entries)

    def make_cold(self, folder: Path | None) -> None:
        """Empty the page cache before each pass. `folder` has the files of an unknown dataset."""
        evictions: dict[int, Callable[[], None]] = {}
        for name, contender in self.contenders.items():
            if (key := id(contender.dataset)) not in evictions:
                files = files_behind(contender.dataset)
                if not files and folder is not None:
                    files = [file for file in folder.rglob("*") if file.is_file()]
                if not files:
                    raise ValueError(
                        "--cold cannot tell which files this dataset reads. Give their folder as "
                        "PATH too."
                    )
                evict(files, flush=True)
                evictions[key] = partial(evict, files)
            self.contenders[name] = replace(contender, evict=evictions[key])


def training_transform() -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


def compare_on_folder(workload: Workload) -> Comparison:
    comparison = _pair("folder", workload.facts, workload.originals, "original files")
    comparison.contenders |= {
        "stock_resized": Contender(
            StockLoader, workload.resized, "DataLoader, the pack's JPEGs as files"
        ),
        "fastload_pack": Contender(FastLoader, workload.packed, "FastLoader, the pack"),
    }
    # Only "folder" and "pack" compare loaders on the same bytes.
    comparison.ratios |= {
        "pack": ("fastload_pack", "stock_resized"),
        "resizing": ("stock_resized", "stock_folder"),
        "overall": ("fastload_pack", "stock_folder"),
    }
    return comparison


def compare_on_pack(
    root: Path, transform: Callable[[Any], Any], max_images: int, *, cold: bool
) -> Comparison:
    """Cold passes draw from the whole split; warm ones from a sample that is read beforehand."""
    reader = training_split(root)
    split = reader.split.name or None
    packed = PackedDataset(reader.pack, transform, split=split)
    dataset: Any = packed
    if not cold:
        dataset = _sample_of(packed, max_images)
        for number in dataset.indices:
            reader.read(number)
    facts = DataFacts(
        images=len(dataset),
        total=len(packed),
        entries=len(dataset),
        classes=len(packed.classes),
        split=split,
        packed_kb=float(reader.rows["length"].mean()) / 1000,
    )
    return _pair("pack", facts, dataset, "the pack")


def compare_on_dataset(name: str, max_images: int, *, cold: bool) -> Comparison:
    """Cold passes draw from a sample, since evicting a million files takes too long."""
    whole, keywords = load_dataset(name)
    dataset = _sample_of(whole, max_images) if cold else whole
    facts = DataFacts(images=len(dataset), total=len(whole), entries=len(dataset))
    return _pair("dataset", facts, dataset, "your dataset", **keywords)


def compare_on_loader(loader: DataLoader[Any]) -> Comparison:
    """The others differ from the user's loader only in their class, workers and engine."""
    size = None if isinstance(loader.dataset, IterableDataset) else len(cast(Sized, loader.dataset))
    stock, fast = stock_keywords(loader), fast_keywords(loader)
    comparison = _pair("dataset", DataFacts(size, size, size), loader.dataset, "your dataset")
    own = Contender(
        FastLoader if isinstance(loader, FastLoader) else StockLoader,
        loader.dataset,
        "Your loader, as it is",
        {**stock, **fast, "pin_memory": loader.pin_memory},
        loader.num_workers,
        follows=loader,
    )
    kept = {key: value for key, value in fast.items() if key not in ("engine", "decode")}
    if "decode" in fast:
        kept.setdefault("device", "cuda")  # The loop expects its batches there.
    keywords = {comparison.stock: stock, comparison.swapped: stock | kept}
    comparison.contenders = {OWN: own} | {
        name: replace(contender, keywords=keywords[name], follows=loader)
        for name, contender in comparison.contenders.items()
    }
    return comparison


def _pair(kind: str, facts: DataFacts, dataset: Any, words: str, **keywords: Any) -> Comparison:
    """DataLoader and FastLoader on the same dataset."""
    contenders = {
        f"stock_{kind}": Contender(StockLoader, dataset, f"DataLoader, {words}", keywords),
        f"fastload_{kind}": Contender(FastLoader, dataset, f"FastLoader, {words}", keywords),
    }
    return Comparison(kind, facts, contenders, {kind: (f"fastload_{kind}", f"stock_{kind}")})


def _variant(contender: Contender, **keyword: str) -> Contender:
    label = contender.label.replace(",", f" ({', '.join(keyword.values())}),", 1)
    return replace(contender, label=label, keywords={**contender.keywords, **keyword})


def _build(contender: Contender) -> FastLoader[Any]:
    batching = batching_of(contender.follows) if contender.follows is not None else {}
    return FastLoader(contender.dataset, num_workers=1, **batching, **contender.keywords)


def _sample_of(dataset: Any, count: int) -> Subset[Any]:
    return Subset(dataset, random.Random(0).sample(range(len(dataset)), min(count, len(dataset))))
