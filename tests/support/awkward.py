"""Images and folders with the oddities that real collections have."""

import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from support.systems import IS_WINDOWS

_QUOTE = "\u201d" if IS_WINDOWS else '"'  # Windows forbids the plain one in a name.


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


def every_format() -> dict[str, bytes]:
    """Return an image in each format and mode that Pillow writes and reads back, named as JPEGs."""
    image = picture(60, 64, 48)
    grey = image.convert("L")
    by_mode = {mode: image.convert(mode) for mode in ("1", "L", "P", "RGB", "YCbCr")}
    by_mode |= {"RGBA": with_alpha(image), "LA": with_alpha(image).convert("LA")}
    by_mode |= {"CMYK": cmyk(image), "I;16": sixteen_bit(image), "I": grey.convert("I")}
    by_mode["F"] = Image.fromarray(np.asarray(grey, np.float32) / 255)
    Image.init()
    files = {}
    for kind in sorted({*Image.SAVE} & {*Image.OPEN} - {"EPS", "IM"}):  # Ghostscript; deprecated.
        for mode, source in by_mode.items():
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    data = encode(source.copy(), kind)
                    Image.open(io.BytesIO(data)).convert("RGB")
            except Exception:
                continue
            files[f"{kind}/{mode}.jpg"] = data
    return files


def odd_jpegs() -> dict[str, bytes]:
    """Return sound JPEGs that libjpeg complains of, or that hold more than one picture."""
    image = picture(61, 120, 88)
    plain, progressive = encode(image), encode(image, progressive=True)
    restarts = encode(image, restart_marker_rows=1)
    last_table, last_scan = progressive.rindex(b"\xff\xc4"), progressive.rindex(b"\xff\xda")
    junk = bytes(range(1, 21))
    files = {
        "padded_header": plain.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "zeros_at_end": plain[:-2] + bytes(30) + plain[-2:],
        "a_block_of_zeros_at_end": plain[:-2] + bytes(9000) + plain[-2:],
        "spaces_at_end": plain[:-2] + b" " * 100 + plain[-2:],
        "fill_at_end": plain[:-2] + b"\xff" * 40 + plain[-2:],
        "junk_at_end": plain[:-2] + junk + plain[-2:],
        "zeros_at_end_then_trailer": plain[:-2] + bytes(30) + plain[-2:] + b"x\xff\xd9y",
        "trailer": plain + b"trailer",
        "zeros_after_each_scan": re.sub(b"(?=\xff[\xc4\xd9])", bytes(12), progressive),
        "junk_after_a_scan": progressive[:last_table] + junk + progressive[last_table:],
        "junk_before_a_scan": progressive[:last_scan] + junk + progressive[last_scan:],
        "a_zero_at_each_restart": re.sub(b"(?=\xff[\xd0-\xd7])", bytes(1), restarts),
        "zeros_at_each_restart": re.sub(b"(?=\xff[\xd0-\xd7])", bytes(20), restarts),
        "few_scans": progressive[:last_table] + b"\xff\xd9",
        "two_frames": encode(image, "MPO", save_all=True, append_images=[picture(62)]),
        "padded_cmyk": encode(cmyk(image))[:-2] + junk + b"\xff\xd9",
        "rgb_planes": encode(image, keep_rgb=True),
    }
    return {f"odd/{name}.jpg": data for name, data in files.items()}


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
        f"größe 猫/it's {_QUOTE}quoted{_QUOTE}, twice.jpg": encode(picture(41)),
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


def read_tree(root: Path) -> dict[Path, bytes]:
    """Return every file under root, by relative path."""
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def stop_at(files: int) -> Callable[[int, int], None]:
    """Return a progress callback that acts as Ctrl-C once so many files are done."""

    def progress(done: int, total: int) -> None:
        if done == files:
            raise KeyboardInterrupt

    return progress
