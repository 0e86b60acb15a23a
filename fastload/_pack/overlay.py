"""Draw boxes, masks and key points on a preview's tile."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fastload._pack.values import Array

_COLOURS = [(255, 40, 40), (40, 220, 40), (40, 110, 255), (255, 210, 0), (230, 40, 230)]


def draw_on(tile: Image.Image, array: Array) -> None:
    """Draw a field that lies on the image of which `tile` is a scaled copy."""
    if not array.data.size:
        return
    if array.kind == "mask":
        _tint(tile, array.data)
        return
    draw, (height, width) = ImageDraw.Draw(tile), array.details["canvas_size"]
    scale = np.array([tile.width / width, tile.height / height])
    data = np.nan_to_num(array.data.astype(float))
    if array.kind == "keypoints":
        for x, y in (data.reshape(-1, 2) * scale).clip(-1e4, 1e4).tolist():
            draw.ellipse((x - 2, y - 2, x + 2, y + 2), _COLOURS[3])
        return
    for number, box in enumerate(data.reshape(-1, data.shape[-1])):
        points = (_corners(box, array.details["format"]) * scale).clip(-1e4, 1e4).tolist()
        draw.line([*map(tuple, points), tuple(points[0])], _COLOURS[number % len(_COLOURS)], 2)


def _corners(box: NDArray[Any], layout: str) -> NDArray[Any]:
    if layout == "XYXYXYXY":
        return box.reshape(4, 2)
    size = box[2:4] - box[:2] if layout == "XYXY" else box[2:4]
    offsets = (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) - 0.5 * layout.startswith("C")) * size
    angle = np.radians(box[4]) if layout.endswith("R") else 0.0  # Anticlockwise, with y downwards.
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    corners: NDArray[Any] = box[:2] + offsets @ turn
    return corners


def _tint(tile: Image.Image, mask: NDArray[Any]) -> None:
    """One colour for each value of a single plane, or for each plane of several."""
    rows = np.arange(tile.height) * mask.shape[-2] // tile.height
    columns = np.arange(tile.width) * mask.shape[-1] // tile.width
    pixels = np.array(tile)
    for number, plane in enumerate(mask.reshape(-1, *mask.shape[-2:])):
        values = np.nan_to_num(plane[rows][:, columns]).astype(np.int64)
        colours = np.array(_COLOURS)[(values + number - 1) % len(_COLOURS)]
        pixels[values != 0] = ((pixels + colours) // 2)[values != 0]
    tile.paste(Image.fromarray(pixels))
