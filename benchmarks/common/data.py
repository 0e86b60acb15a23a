"""Prepares a folder of images so that every loader can read the same bytes."""

from pathlib import Path

from PIL import Image

from fastload import pack
from fastload._diagnose.measure.sample import draw_sample
from fastload._pack.reader import open_split
from fastload._platform.files import link_or_copy


def link_originals(source: Path, most: int, folder: Path) -> list[Path]:
    """Link up to `most` images into `folder`, one a class, so that a label names its image.

    Only RGB and grey JPEGs are taken, since every peer reads those.
    """
    links = []
    for file, _ in draw_sample(source, most).files:
        if _is_plain_jpeg(file):
            links.append(_place(folder, len(links), ".jpg"))
            link_or_copy(file.resolve(), links[-1])
    if not links:
        raise ValueError(f"The benchmark needs JPEGs, and {source} has none.")
    return links


def pack_and_unpack(originals: Path, destination: Path, folder: Path, raw: bool) -> list[Path]:
    """Make a pack, and write each record to a file for the loaders that cannot read packs."""
    pack(originals, destination, splits=False, raw=raw, strict=True)
    reader = open_split(destination, None)
    files = [_place(folder, n, ".ppm" if raw else ".jpg") for n in range(len(reader.rows))]
    for number, file in enumerate(files):
        if raw:
            reader.load_image(number).save(file)
        else:
            file.write_bytes(reader.read(number))
    return files


def _place(folder: Path, number: int, suffix: str) -> Path:
    (folder / f"{number:07}").mkdir(parents=True)
    return folder / f"{number:07}" / f"image{suffix}"


def _is_plain_jpeg(file: Path) -> bool:
    try:
        with Image.open(file) as image:
            image.load()
            return image.format == "JPEG" and image.mode in ("RGB", "L")
    except OSError:
        return False
