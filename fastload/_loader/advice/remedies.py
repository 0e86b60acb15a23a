"""What to do about each obstacle. tests/loader/test_explain.py follows every one."""

import re
from typing import Any

from torch.utils.data import IterableDataset

from fastload._platform.cores import core_share

FOR_EXACT = "leave out exact=True, unless you need DataLoader's very random draws"
FOR_PIL_OUTPUT = "end the transform with ToTensor()"
FOR_MIXED_MEMBERS = (
    "end every member's transform with the same conversion, and put Grayscale(3) before it "
    "where the images are grey"
)
FOR_NO_BATCHES = "have the dataset give single samples, and pass a batch_size"
FOR_MIXED_SIZES = "end every transform with a crop or a resize to the same fixed size"
FOR_PATCH = "undo that change, and make a new transform where it should act differently"

_FOR_OWN_DATASET = (
    "if its samples are images with labels or other fields, write them once with "
    'fastload.pack(({"image": path, "label": label} for ...), "out.lmdb") and load a PackedDataset'
)
# A pattern in the obstacle, and its remedy, which may name the pattern's group. The first counts.
_FOR_DATASETS = {
    r"overrides (\w+)": "remove its {}, and do that in transform, target_transform or collate_fn",
    r"has its own loader": "leave out loader=, so that torchvision's default opens the files",
    r"image backend": 'call torchvision.set_image_backend("PIL")',
    r"changes the image and the target": (
        "where the target need not move with the image, pass transform= and target_transform= in "
        "its place"
    ),
    r"of (.+) are decoded in Python": "leave {} out of fields=, if this loader does not need it",
    r"data is not a (.+)": "keep `data` a {}, and convert in the transform",
    r"has (input_img_mode|load_bytes)=": "leave {} at its default",
    r"has been replaced": FOR_PATCH,
}
_FOR_STEPS = {
    r"is a subclass of (\w+)": "use {} itself, and do the rest on whole batches after the loader",
    r"has a hook": "use a new one, without the hook or the replaced method",
    r"has no native form": (
        "replace it with torchvision steps that compile, or take it out and do its work on whole "
        "batches, in collate_fn or after the loader"
    ),
    r"only some images": "convert all images alike, outside it",
    r"has (\w+)=": "give {} its default value, or take the step out",
    r"has been made to|still draws from": "make a new one, with the arguments that you want",
}
_FOR_WORKERS = {
    r"daemonic": "build the loader in a process that is not daemonic",
    r"use CUDA": "keep CUDA out of it, and pass device= to the loader",
    r"batches cannot be pickled": "return only tensors, numbers, strings and plain containers",
    r"cannot be pickled|could not be started": (
        "define the dataset's class and the loader's functions at the top level of a file, and "
        'start training under `if __name__ == "__main__":`'
    ),
}


def for_dataset(obstacle: str) -> str:
    return _look_up(_FOR_DATASETS, obstacle, _FOR_OWN_DATASET)


def for_step(obstacle: str) -> str:
    return _look_up(_FOR_STEPS, obstacle, "change its arguments, or take it out")


def for_lack_of_workers(obstacle: str) -> str:
    return _look_up(_FOR_WORKERS, obstacle, "use a release of torch that fastload supports")


def for_formats(*, loads_tensors: bool) -> str:
    if loads_tensors:
        return "leave out loader= and begin the transform with PILToTensor(), or store colour JPEGs"
    return "store the images as JPEGs, or load a pack made by `fastload pack --raw`"


def more_workers(dataset: Any, count: int | None = None) -> str:
    remedy = f"pass num_workers={count or core_share()}"
    if issubclass(type(dataset), IterableDataset):
        return f"{remedy}, once the dataset gives each worker its own part by get_worker_info()"
    return remedy


def _look_up(table: dict[str, str], obstacle: str, otherwise: str) -> str:
    for pattern, remedy in table.items():
        if found := re.search(pattern, obstacle):
            return remedy.format(*found.groups())
    return otherwise
