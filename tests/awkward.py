"""Images and folders with the oddities that real collections have."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps


def picture(seed: int, width: int = 97, height: int = 71) -> Image.Image:
    """Return smooth colour waves with a white patch that marks the top left."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [
        np.sin(x * rng.uniform(0.02, 0.1) + y * rng.uniform(0.02, 0.1) + rng.uniform(0, 6))
        for _ in range(3)
    ]
    pixels = (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)
    pixels[: height // 4, : width // 6] = 255
    return Image.fromarray(pixels)


def encode(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    """Return the image as the bytes of a file."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def cmyk(image: Image.Image) -> Image.Image:
    """Return a CMYK version whose black channel is in use."""
    black = Image.linear_gradient("L").resize(image.size).point(lambda level: level // 3)
    return Image.merge("CMYK", (*ImageOps.invert(image).split(), black))


def ycck_jpeg(image: Image.Image) -> bytes:
    """Return a YCCK JPEG: YCC planes saved as CMYK, then relabelled in the Adobe marker."""
    planes = [ImageOps.invert(p) for p in ImageOps.invert(image).convert("YCbCr").split()]
    data = bytearray(encode(Image.merge("CMYK", (*planes, Image.new("L", image.size)))))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def rotated_jpeg(image: Image.Image, orientation: int) -> bytes:
    """Return a JPEG that carries an EXIF orientation."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(image, exif=exif)


def with_alpha(image: Image.Image) -> Image.Image:
    """Return an RGBA version that fades from clear to opaque."""
    return Image.merge("RGBA", (*image.split(), Image.linear_gradient("L").resize(image.size)))


def sixteen_bit(image: Image.Image) -> Image.Image:
    """Return a grey version that uses the 16-bit range."""
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)


def good_files() -> dict[str, bytes]:
    """Return readable images, and clutter without an image extension, by relative path."""
    return {
        "jpeg/plain_420.jpg": encode(picture(1, 500, 375)),
        "jpeg/plain_444.jpeg": encode(picture(2, 333, 500), subsampling=0),
        "jpeg/grey.jpg": encode(picture(3).convert("L")),
        "jpeg/progressive.jpg": encode(picture(4), progressive=True),
        "jpeg/cmyk.jpg": encode(cmyk(picture(5))),
        "jpeg/ycck.jpg": ycck_jpeg(picture(6)),
        "jpeg/exif_3.jpg": rotated_jpeg(picture(7), 3),
        "jpeg/exif_6.jpg": rotated_jpeg(picture(8, 400, 300), 6),
        "formats/really_png.JPEG": encode(picture(10), "PNG"),
        "formats/rgba.png": encode(with_alpha(picture(11, 400, 300)), "PNG"),
        "formats/palette.png": encode(picture(12, 400, 300).quantize(32), "PNG"),
        "formats/grey_16_bit.png": encode(sixteen_bit(picture(13)), "PNG"),
        "formats/lossy.webp": encode(picture(14), "WEBP"),
        "formats/plain.bmp": encode(picture(15), "BMP"),
        "formats/plain.tiff": encode(picture(16), "TIFF"),
        "formats/UPPER.JPG": encode(picture(17)),
        "formats/UPPER_TOO.PNG": encode(picture(18), "PNG"),
        "sizes/one_pixel.jpg": encode(picture(20, 1, 1)),
        "sizes/very_wide.jpg": encode(picture(21, 3000, 20)),
        "sizes/very_tall.jpg": encode(picture(22, 20, 3000)),
        "sizes/exactly_256.jpg": encode(picture(23, 256, 256)),
        "nested/z_top.jpg": encode(picture(30)),
        "nested/a/same.jpg": encode(picture(31)),
        "nested/a/deeper/same.jpg": encode(picture(32)),
        "nested/.ipynb_checkpoints/z_top-checkpoint.jpg": encode(picture(30)),
        "größe 猫/写真.jpg": encode(picture(40)),
        'größe 猫/it\'s "quoted", twice.jpg': encode(picture(41)),
        "jpeg/.DS_Store": b"\0\0\0\1Bud1" + bytes(64),
        "jpeg/Thumbs.db": b"\xd0\xcf\x11\xe0" + bytes(64),
        "jpeg/notes.txt": b"Not an image.\n",
        ".DS_Store": b"\0\0\0\1Bud1" + bytes(64),
    }


def broken_files() -> dict[str, bytes]:
    """Return unreadable files and hidden clutter, by relative path."""
    whole = encode(picture(50, 320, 240))
    return {
        "jpeg/truncated.jpg": whole[: len(whole) // 2],
        "jpeg/._grey.jpg": b"\0\5\x16\7\0\2\0\0" + bytes(120),
        "formats/empty.jpg": b"",
        "nested/a/web_page.jpg": b"<!DOCTYPE html><html><body>Not found</body></html>\n",
        ".ipynb_checkpoints/Untitled-checkpoint.ipynb": b"{}\n",
    }


def write_tree(root: Path, files: dict[str, bytes]) -> Path:
    """Write the files under root, and return root."""
    for name, data in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return root
