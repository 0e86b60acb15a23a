"""A dataset and its transforms in compiled form: what the core works from."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader

from fastload._engines.base.audit import audit
from fastload._errors import Unsupported
from fastload._patches.snapshot import Snapshot
from fastload._recipe.compiler import Compiled, compile_transform
from fastload._recipe.recipe import Form, Recipe, all_levels
from fastload._sources import Node, Source, recognise


@dataclass(frozen=True)
class Pipeline:
    root: Node
    compiled: dict[Source, Compiled]
    # About what fraction of the samples only Pillow decodes.
    foreign_share: float
    # All that it was compiled from, and all the code that it stands in for.
    snapshot: Snapshot

    @classmethod
    def of(cls, dataset: Any) -> "Pipeline":
        """Raises Unsupported if the dataset is not recognised, and Altered if it is patched."""
        root = recognise(dataset)
        snapshot = audit(root)  # First, since compiling runs the conversions.
        sources = root.sources()
        for source in sources:
            source.check_compiles()
        foreign = sum(source.foreign_share() * source.count() for source in sources)
        return cls(
            root,
            {each: compile_transform(each.dataset.transform, start_of(each)) for each in sources},
            foreign / max(1, sum(source.count() for source in sources)),
            snapshot,
        )

    @property
    def recipes(self) -> list[Recipe]:
        return [each.recipe for each in self.compiled.values()]

    def check_complete(self, loader: DataLoader[Any]) -> None:
        """Raise Unsupported unless the core can make the loader's images with no Python."""
        for compiled in self.compiled.values():
            if compiled.obstacle is not None:
                raise Unsupported(compiled.obstacle)
            if compiled.recipe.form is Form.PIL:
                raise Unsupported("the transform gives PIL images: end it with ToTensor")
        if len({(recipe.dtype, recipe.channels) for recipe in self.recipes}) > 1:
            raise Unsupported("the members of the ConcatDataset differ in dtype or channels")
        if loader.batch_sampler is None:
            raise Unsupported("batch_size=None leaves no batch to fill")


def start_of(source: Source) -> Recipe:
    """What the dataset hands to its transform."""
    form = Form.TENSOR if source.loads_tensors else Form.PIL
    return Recipe(form=form, size=source.size, table=all_levels(source.channels))
