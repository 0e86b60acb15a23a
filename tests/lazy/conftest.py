import pytest

from support import awkward
from support.deferring import files_of, spy_on_core
from support.pictures import encode, photo


@pytest.fixture(scope="session")
def awkward_files(tmp_path_factory):
    """Sound JPEGs of each layout, odd and damaged ones, and other formats."""
    image = photo(3, 83, 61)
    plain = encode(image)
    scan = plain.index(b"\xff\xda") + 14
    files = [
        *(encode(photo(n, 50 + 9 * n, 77 - 5 * n), subsampling=n % 3) for n in range(12)),
        *(encode(photo(1, *size)) for size in ((1, 1), (2, 40), (33, 2), (17, 16))),
        *(awkward.rotated_jpeg(image, orientation) for orientation in (2, 5, 6)),
        *[encode(image.convert("L"))] * 3,
        encode(image, progressive=True),
        encode(image, restart_marker_rows=1),
        encode(awkward.cmyk(image)),
        encode(image, "PNG"),
        encode(image, "PNG", transparency=(1, 2, 3)),
        encode(image.convert("P"), "PNG"),
        encode(awkward.with_alpha(image), "PNG"),
        encode(image.convert("L"), "PNG"),
        encode(image, "WEBP"),
        plain[: len(plain) // 2],
        plain[: len(plain) * 9 // 10] + plain,
        plain[: scan + 200] + bytes(99) + plain[scan + 299 :],
        plain[: scan + 200] + plain[-2:],
        *awkward.odd_jpegs().values(),
    ]
    folder = tmp_path_factory.mktemp("awkward")
    for number, data in enumerate(files):
        (folder / f"{number:02}.jpg").write_bytes(data)
    return sorted(folder.iterdir())


@pytest.fixture
def runs(monkeypatch):
    return spy_on_core(monkeypatch)


@pytest.fixture(scope="session")
def files(photo_folder):
    return files_of(photo_folder)
