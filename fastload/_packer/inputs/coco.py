"""Read COCO's JSON: boxes, masks and key points, captions, or one class an image."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.values import Array, encode
from fastload._packer.inputs.extras import import_extra
from fastload._packer.inputs.listing import Value, unique_names
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.table import LabelFile, Row

Object = dict[str, Any]


def is_coco(document: Any) -> bool:
    """Whether a JSON document has COCO's shape."""
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and ("annotations" in document or "categories" in document)


def read_coco(document: Object, options: ReadOptions) -> LabelFile:
    """A row for each of the file's images."""
    if options.name_column or options.label_column or options.split_column:
        raise ValueError("it is COCO's JSON, which has no columns. Drop the flags that name them.")
    try:
        return _read(document, options)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"it looks like COCO's JSON, but {cause}.") from None


def _read(document: Object, options: ReadOptions) -> LabelFile:
    images = {image["id"]: image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise ValueError("two of its images have the same id.")
    annotations = document.get("annotations") or []
    by_image = defaultdict(list)
    for annotation in annotations:
        if annotation["image_id"] not in images:
            raise ValueError(
                f"an annotation has the image_id {annotation['image_id']!r}, which no image has."
            )
        by_image[annotation["image_id"]].append(annotation)
    names = {
        each["id"]: str(each.get("name", each["id"])) for each in document.get("categories", [])
    }
    used = {each["category_id"] for each in annotations if "category_id" in each}
    if names and (unknown := used - names.keys()):
        raise ValueError(
            f"an annotation has the category_id {unknown.pop()!r}, which no category has."
        )
    rows = [Row(number, _name(image)) for number, image in enumerate(images.values(), 1)]
    own = [by_image[key] for key in images]
    if any("segments_info" in each for each in annotations):
        raise ValueError("it is a panoptic file. Give instances_*.json, or its PNGs with --masks.")
    if any("bbox" in each for each in annotations) or (names and not annotations):
        return _detection(rows, list(images.values()), own, names, options)
    if any("caption" in each for each in annotations):
        for row, key, found in zip(rows, images, own, strict=True):
            captions = [each["caption"] for each in found]
            values = {
                "caption": captions[0] if captions else "",
                "captions": captions,
                "image_id": key,
            }
            row.fields = {
                name: encode(values[name]) for name in _asked([*values], [*values], options)
            }
        notes = ["some images have no caption; theirs is empty"] if not all(own) else []
        return LabelFile(rows, "COCO captions", notes, is_annotation=True)
    ids = sorted(names)
    classes = dict(zip(ids, unique_names([names[key] for key in ids]), strict=True))
    for row, found in zip(rows, own, strict=True):
        labels = (classes.get(each["category_id"], str(each["category_id"])) for each in found)
        row.tags = tuple(dict.fromkeys(labels)) or None
        row.label = None if row.tags else ""
    return LabelFile(rows, "COCO classification", classes=list(classes.values()) or None)


def _name(image: Object) -> str:
    """LVIS gives only a URL, which ends with the folder and the name."""
    has_url_only = "file_name" not in image and "coco_url" in image
    return "/".join(image["coco_url"].split("/")[-2:]) if has_url_only else str(image["file_name"])


def _asked(usual: list[str], offered: list[str], options: ReadOptions) -> list[str]:
    """Another file may have the others that --fields names."""
    if options.fields is None or options.fields == ("all",):
        return usual if options.fields is None else offered
    return [name for name in options.fields if name in offered]


def _detection(
    rows: list[Row],
    images: list[Object],
    own: list[list[Object]],
    names: dict[int, str],
    options: ReadOptions,
) -> LabelFile:
    every = [each for found in own for each in found]
    ids = {*names, *(each["category_id"] for each in every)}
    if not all(type(key) is int and 0 <= key < fmt.MAX_CLASSES for key in ids):
        raise ValueError(f"its category ids must be whole numbers from 0 to {fmt.MAX_CLASSES:,}.")
    points = max((len(each.get("keypoints", ())) // 3 for each in every), default=0)
    usual = ["boxes", "labels", "iscrowd", "image_id", *["keypoints", "visibility"] * bool(points)]
    has_masks = any(each.get("segmentation") for each in every)
    asked = _asked(usual, [*usual, *["masks"] * has_masks], options)
    if "masks" in asked:
        import_extra("pycocotools.mask", "coco", "drawing its masks")
    for row, image, found in zip(rows, images, own, strict=True):
        try:
            row.fields = {name: _value(name, image, found, points) for name in asked}
        except ValueError as error:
            raise ValueError(f"an annotation of {row.name} is wrong: {error}.") from None
    # A label keeps its category's id, as in CocoDetection, so unused ids get classes too.
    classes = unique_names([names.get(key, str(key)) for key in range(max(ids) + 1)])
    more = " (--fields all adds the masks)" if has_masks and "masks" not in asked else ""
    return LabelFile(rows, f"COCO detection{more}", classes=classes, is_annotation=True)


def _value(name: str, image: Object, found: list[Object], points: int) -> Value:
    size = (
        [int(image["height"]), int(image["width"])]
        if image.get("height") and image.get("width")
        else None
    )
    if name == "image_id":
        return encode(image["id"])
    if name == "masks":
        return partial(_masks, [each.get("segmentation") for each in found], size)
    if name == "boxes":
        boxes = np.array([each["bbox"] for each in found], np.float32).reshape(len(found), 4)
        boxes[:, 2:] += boxes[:, :2]
        return encode(Array("boxes", boxes, {"format": "XYXY", "canvas_size": size}))
    if name in ("labels", "iscrowd"):
        numbers = [each["category_id"] if name == "labels" else each.get(name, 0) for each in found]
        return encode(Array("tensor", np.array(numbers, np.int64)))
    triples = [each.get("keypoints") or [0] * 3 * points for each in found]
    array = np.array(triples, np.float32).reshape(len(found), points, 3)
    if name == "visibility":
        return encode(Array("tensor", array[..., 2].astype(np.int64)))
    return encode(Array("keypoints", array[..., :2], {"canvas_size": size}))


def _masks(outlines: list[Any], size: list[int] | None) -> Array:
    if size is None:
        raise ValueError("the JSON does not give the image's width and height")
    library = import_extra("pycocotools.mask", "coco", "Drawing masks")
    masks = np.zeros((len(outlines), *size), np.uint8)
    for mask, outline in zip(masks, outlines, strict=True):
        if isinstance(outline, dict):
            is_listed = isinstance(outline["counts"], list)
            mask[:] = library.decode(library.frPyObjects(outline, *size) if is_listed else outline)
        elif polygons := [polygon for polygon in outline or () if len(polygon) >= 6]:
            mask[:] = library.decode(library.merge(library.frPyObjects(polygons, *size)))
    return Array("mask", masks)
