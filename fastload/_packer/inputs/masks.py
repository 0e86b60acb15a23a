"""Pair each image with its file in a folder of masks."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Container
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from fastload._pack.report import Finding
from fastload._pack.values import Array
from fastload._packer.inputs.listing import Value
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import split_word
from fastload._platform.paths import is_inside, with_slashes

_GAPS = re.compile(r"[-_. ]")


def mask_from_file(data: bytes) -> Array:
    """A mask's values: height by width, or channels first if it has several."""
    values = np.asarray(Image.open(io.BytesIO(data)))
    if values.dtype.kind in "bu" and values.dtype != np.uint8:  # Few of torch's ops take uint16.
        values = (values != 0).astype(np.uint8) if values.dtype == bool else values.astype(np.int32)
    return Array("mask", values.transpose(2, 0, 1) if values.ndim == 3 else values)


class MaskFolder:
    """`given` is a folder, or FOLDER/*ENDING where it holds several files for each image."""

    def __init__(self, tree: Tree, given: str, source: str) -> None:
        self._tree, self._source = tree, source
        self._folder, star, self._ending = given.rpartition("*")
        self._folder = (self._folder if star else given).rstrip("/") + "/"
        self._ending = self._ending if star else ""
        self._owners: dict[str, str] = {}  # Each mask's image, whatever its split.
        self.hide_in(source)

    def hide_in(self, root: str) -> None:
        """Keep the masks from being taken for a class or a split under `root`."""
        if folder := self._find(root):
            self._tree.left_out.add(folder)
            real, top = os.path.realpath(folder), os.path.realpath(root)
            if is_inside(real, top):
                self._tree.left_out.add(f"{root}{with_slashes(os.path.relpath(real, top))}/")

    def pair(
        self, split: str, root: str, files: list[str], images: dict[str, list[str]]
    ) -> dict[str, Value]:
        """The mask of each of `files` that has one. `images` has all of every split's."""
        folder = self._find(root) or self._find(self._source)
        if folder is None:
            raise FileNotFoundError(f"The mask folder {self._folder} does not exist.")
        if split and self._tree.is_folder(f"{folder}{split}/"):
            folder += f"{split}/"
        own_split = split or Path(root).absolute().name
        masks = [
            mask
            for mask in self._masks_in(folder)
            if not _is_other_split(_folder(mask).partition("/")[0], own_split, images.keys())
        ]
        # cat_big.png is not cat.jpg's if there is a cat_big.jpg, listed or not.
        taken = {_stem(file) for own in images.values() for file in own if not self._ending}
        exact, longer = defaultdict(list), defaultdict(list)
        for mask in masks:
            exact[stem := _stem(mask)].append(mask)
            for gap in () if stem in taken else _GAPS.finditer(stem):
                if not stem[gap.end() :][:1].isdigit():  # 1_mask.png is 1.jpg's, but not 1_2.png.
                    longer[stem[: gap.start()]].append(mask)
        by_path = defaultdict(list)  # Looked up first: every folder may have its own 1.png.
        for own in exact.values():
            for mask in own:
                by_path[mask.rpartition(".")[0]].append(mask)
        tail = _shared_tail([_stem(file) for file in files])
        mirrored = {*map(_folder, masks)} & {*map(_folder, images[split])} - {""}
        paired: dict[str, Value] = {}
        for file in files:
            stems = _stem(file), _stem(file).removesuffix(tail)
            found = next(filter(None, (by.get(s) for s in stems for by in (exact, longer))), [])
            found = by_path.get(file.rpartition(".")[0], found) if "/" in file else found
            # A folder that both the images and the masks have pairs only with itself.
            found = [
                mask
                for mask in found
                if _folder(mask) == _folder(file)
                or mirrored.isdisjoint((_folder(mask), _folder(file)))
            ]
            if chosen := _closest(root + file, found, folder):
                if (owner := self._owners.setdefault(folder + chosen, root + file)) != root + file:
                    raise ValueError(
                        f"{folder}{chosen} may be the mask of {owner} or of {root}{file}. "
                        "Pack only the folder of the images, or give the masks the same folders."
                    )
                paired[file] = partial(self._load, folder + chosen)
        return paired

    def _masks_in(self, folder: str) -> list[str]:
        others: list[Finding] = []  # Masks are often GIFs, which ImageFolder would ignore.
        masks = self._tree.list_images(folder, "", others)
        masks += [found.path.removeprefix(folder) for found in others if found.kind == "ignored"]
        return [mask for mask in masks if mask.endswith(self._ending)]

    def _find(self, root: str) -> str | None:
        return next(filter(self._tree.is_folder, (root + self._folder, self._folder)), None)

    def _load(self, path: str) -> Array:
        return mask_from_file(self._tree.read(path))


def _is_other_split(folder: str, own: str, splits: Container[str]) -> bool:
    """Whether a folder holds another split's masks. Those of val may lie in validation/."""
    if not folder or folder == own:
        return False
    ours, theirs = split_word(own), split_word(folder)
    return folder in splits or bool(ours and theirs and ours[:3] not in theirs)


def _closest(image: str, masks: list[str], folder: str) -> str | None:
    """The mask whose folders agree best with the image's."""
    ours = image.split("/")[-2::-1]
    agreed = [len(os.path.commonprefix([ours, mask.split("/")[-2::-1]])) for mask in masks]  # noqa: RUF071
    most = max(agreed, default=0)
    best = [mask for mask, count in zip(masks, agreed, strict=True) if count == most]
    if len(best) > 1:
        ending = best[0][len(os.path.commonprefix(best)) :]  # noqa: RUF071
        raise ValueError(
            f"The mask of {image} may be {best[0]} or {best[1]}. Give the folder of the right "
            f"ones, or their ending, as in --masks '{folder}*{ending}'."
        )
    return best[0] if best else None


def _shared_tail(stems: list[str]) -> str:
    """The last word of every name, such as Cityscapes' _leftImg8bit, if they all share it."""
    tails = {found[0] if (found := re.search(r"[-_.][A-Za-z][^-_.]*$", s)) else "" for s in stems}
    return tails.pop() if len(tails) == 1 else ""


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]
