"""A dataset and its transforms in compiled form: what the core works from."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader

from fastload._engines.base.worker_init import workers_alter_data
from fastload._errors import Unsupported
from fastload._recipe.compiler import Compiled, compile_transform, name_of
from fastload._recipe.recipe import Form, Recipe, all_levels
from fastload._sources import Node, Source, recognise


@dataclass(frozen=True)
class Pipeline:
    root: Node
    compiled: dict[Source, Compiled]
    # About what fraction of the samples only Pillow decodes.
    foreign_share: float

    @classmethod
    def of(cls, dataset: Any) -> "Pipeline":
        """Raises Unsupported if the dataset is not recognised."""
        root = recognise(dataset)
        sources = root.sources()
        foreign = sum(source.foreign_share() * source.count() for source in sources)
        return cls(
            root,
            {each: compile_transform(each.dataset.transform, _start(each)) for each in sources},
            foreign / max(1, sum(source.count() for source in sources)),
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
        if workers_alter_data(loader):
            name = name_of(loader.worker_init_fn)
            raise Unsupported(f"worker_init_fn {name} may change the dataset")


def _start(source: Source) -> Recipe:
    form = Form.TENSOR if source.loads_tensors else Form.PIL
    return Recipe(form=form, size=source.size, table=all_levels(source.channels))
