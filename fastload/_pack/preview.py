"""Draw a contact sheet of a pack, to see at a glance that pictures and labels belong together."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fastload._pack import format as fmt
from fastload._pack.locations import Reader, locate, require_local
from fastload._pack.overlay import draw_on
from fastload._pack.values import SPATIAL, parse

_COLUMNS, _ROWS = 8, 3
_TILE, _GAP, _LINE = 160, 8, 22
_MOST_SPLITS = 16
# Pillow looks for these among the system's fonts. Its own has little beyond ASCII.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "NotoSans-Regular.ttf")

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def write_preview(root: str | os.PathLike[str], file: Path) -> None:
    """Write a sheet of samples spread evenly over each split, in the format of `file`'s suffix."""
    if Image.registered_extensions().get(file.suffix.lower()) not in Image.SAVE:
        raise ValueError(f"Cannot tell a picture format from {file}. End it with .png or .jpg.")
    require_local(file, "The preview")
    found, font = locate(root), _font()
    splits = found.splits()[:_MOST_SPLITS]
    panels = [_panel(found.reader(split), split.name or found.name, font) for split in splits]
    sheet = Image.new("RGB", (panels[0].width, sum(panel.height for panel in panels)))
    top = 0
    for panel in panels:
        sheet.paste(panel, (0, top))
        top += panel.height
    file.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(file)


def _panel(reader: Reader, name: str, font: Font) -> Image.Image:
    total = reader.split.samples
    by_class = np.argsort(reader.rows["label"], kind="stable")
    samples = by_class[np.linspace(0, total - 1, min(total, _COLUMNS * _ROWS)).round().astype(int)]
    across, down, head = _TILE + _GAP, _TILE + _LINE + _GAP, _LINE + 2 * _GAP
    size = _GAP + _COLUMNS * across, head + -(-len(samples) // _COLUMNS) * down
    panel = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(panel)
    title = f"{name}: {len(samples)} of {total:,} images"
    draw.text((_GAP, _GAP + 4), _fitted(title, font, size[0]), "black", font)
    for number, sample in enumerate(samples.tolist()):
        left, top = _GAP + number % _COLUMNS * across, head + number // _COLUMNS * down
        image = reader.load_image(sample)
        scale = _TILE / max(image.size)
        image = image.resize([max(1, round(side * scale)) for side in image.size])
        for array in _values(reader, sample, SPATIAL):
            draw_on(image, array)
        margins = (_TILE - image.width) // 2, (_TILE - image.height) // 2
        draw.rectangle((left, top, left + _TILE - 1, top + _TILE - 1), "#eeeeee")
        panel.paste(image, (left + margins[0], top + margins[1]))
        label = int(reader.rows["label"][sample])
        caption = "no label" if label == fmt.NO_LABEL else f"{label}: {reader.classes[label]}"
        if label == fmt.NO_LABEL:
            caption = next(map(str, _values(reader, sample, ("str", "int", "float"))), caption)
        draw.text((left, top + _TILE + 3), _fitted(caption, font, _TILE), "black", font)
    return panel


def _values(reader: Reader, sample: int, kinds: tuple[str, ...]) -> Iterator[Any]:
    for field in reader.split.fields:
        if field.kind in kinds:
            yield parse(reader.column(field.name).read(np.array([sample]))[0])


def _font() -> Font:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, 13)
    return ImageFont.load_default()


def _fitted(text: str, font: Font, width: int) -> str:
    """The text on one line that fits, with escapes for what the font cannot draw."""
    text = "".join(c if _is_drawable(c, font) else ascii(c)[1:-1] for c in text[:200])
    if font.getlength(text) <= width:
        return text
    while font.getlength(text + "...") > width:
        text = text[:-1]
    return text + "..."


def _is_drawable(character: str, font: Font) -> bool:
    if character.isascii() or not character.isprintable():
        return character.isprintable()
    if not isinstance(font, ImageFont.FreeTypeFont):
        return False
    return bytes(font.getmask(character)) != bytes(font.getmask("\U0010ffff"))  # The empty box.
