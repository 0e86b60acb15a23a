import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder

from fastload import BlockShuffleSampler, PackedDataset, pack
from fastload._packer.inputs import tar
from support.awkward import stop_at, write_tree
from support.sources import contents_of, files_of, labels_of, names_in, tar_of, zip_of

LONG = "é" * 70
FILES = files_of(f"n02/b.jpg n01/z.png n01/a-b/1.jpg n01/a/{LONG}.jpg n02/a.JPEG n01/c.jpg")


def by_class(**options):
    return {
        f"{name}.tar": tar_of({n[4:]: d for n, d in FILES.items() if n[:3] == name}, **options)
        for name in ("n02", "n01")
    }


SOURCES = {
    "a.tar": tar_of(FILES),
    "gnu.tar": tar_of(
        {f"./{name}": data for name, data in FILES.items()}, format=tarfile.GNU_FORMAT
    ),
    "wrapped.tgz": tar_of({f"x/y/{name}": data for name, data in FILES.items()}, "gz"),
    "a.tar.bz2": tar_of(FILES, "bz2"),
    "a.tar.xz": tar_of(FILES, "xz"),
    "joined.tar": tar_of(dict([*FILES.items()][:2])) + tar_of(dict([*FILES.items()][2:])),
    "a.zip": zip_of(FILES),
    "stored.zip": zip_of(
        {name.replace("/", "\\"): d for name, d in FILES.items()}, zipfile.ZIP_STORED
    ),
    "lzma.zip": zip_of(FILES, zipfile.ZIP_LZMA),
    "tars.tar": tar_of(by_class()),
    "tars.tar.gz": tar_of(by_class(), "gz"),
    "tars.zip": zip_of(by_class()),
    "zips.tar": tar_of(
        {f"{c}.zip": zip_of({n: d for n, d in FILES.items() if n[:3] == c}) for c in ("n01", "n02")}
    ),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return contents_of(ImageFolder(write_tree(tmp_path_factory.mktemp("files"), FILES)))


@pytest.mark.parametrize("name", [*SOURCES, "folder"])
def test_an_archive_gives_what_its_folders_give(tmp_path, name, expected):
    files = (
        {f"folder/{n}": d for n, d in by_class().items()}
        if name == "folder"
        else {name: SOURCES[name]}
    )
    write_tree(tmp_path, files)
    summary = pack(tmp_path / name, tmp_path / "out")
    dataset = PackedDataset(tmp_path / "out")
    assert (dataset.classes, summary.skipped, summary.notes) == (["n01", "n02"], [], [])
    assert contents_of(dataset) == expected
    assert names_in(tmp_path) == sorted([name, "out"])


def test_imagenets_train_may_be_tars_beside_a_val_of_folders(tmp_path):
    train = {f"train/{c}.tar": tar_of(files_of(f"{c}_1.JPEG")) for c in ("n01", "n02")}
    pack(write_tree(tmp_path / "d", train | files_of("val/n02/v.JPEG")), tmp_path / "out")
    assert labels_of(tmp_path / "out") == "train/n01_1=n01 train/n02_1=n02 val/v=n02"


def test_numbered_parts_are_not_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = {
        "part_0.tar": tar_of(files_of("a/1.jpg b/2.jpg")),
        "part_1.tar": tar_of(files_of("a/3.jpg")),
    }
    write_tree(tmp_path, parts | files_of("stray/4.jpg"))
    for number, src in enumerate(["part_{0..1}.tar", "part_*.tar", [*parts]]):
        pack(src, f"out{number}")
        assert labels_of(f"out{number}") == "1=a 3=a 2=b"


def test_a_validation_tar_keeps_its_bytes(tmp_path):
    write_tree(
        tmp_path, {"img_val.tar": tar_of(files_of("1.JPEG 2.JPEG")), "l.txt": b"1.JPEG 1\n2.JPEG 0"}
    )
    summary = pack(tmp_path / "img_val.tar", tmp_path / "out", labels=tmp_path / "l.txt", size=4)
    assert (labels_of(tmp_path / "out"), summary.splits[0].originals) == ("1=1 2=0", True)


def test_names_and_links_reach_nothing_outside_the_archive(tmp_path):
    write_tree(tmp_path, files_of("secret.jpg"))
    buffer = io.BytesIO(tar_of(files_of("a/1.jpg b/2.jpg ../up.jpg b/../../x/3.jpg")))
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        for name, kind, target in [
            ("a/out.jpg", tarfile.SYMTYPE, str(tmp_path / "secret.jpg")),
            ("b/1.jpg", tarfile.LNKTYPE, "a/1.jpg"),
            ("a/2.jpg", tarfile.SYMTYPE, "../b/2.jpg"),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    write_tree(tmp_path, {"in/a.tar": buffer.getvalue()})
    summary = pack(tmp_path / "in/a.tar", tmp_path / "in/out")
    assert labels_of(tmp_path / "in/out") == "1=a 2=a 1=b 2=b"
    assert [path.rpartition("a.tar/")[2] for path, _ in summary.skipped + summary.notes] == [
        "../up.jpg",
        "../x/3.jpg",
        "a/out.jpg",
    ]
    assert names_in(tmp_path) == ["in", "secret.jpg"]


def nested(depth):
    return tar_of({"a.tar": nested(depth - 1)} if depth else FILES)


def bomb():
    info = tarfile.TarInfo("a/1.jpg")
    info.size = 1 << 40
    return gzip.compress(info.tobuf() + bytes(1 << 16))


WHOLE = tar_of(FILES, format=tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tar", WHOLE[:1536], "cut short"),
        ("a.tar", WHOLE[:700], "cut short"),
        ("a.tar", WHOLE[:1536] + b"x" + WHOLE[1537:], "header at byte 1,536 is damaged"),
        ("a.tgz", SOURCES["wrapped.tgz"][:-900], "Cannot read the archive"),
        ("a.zip", SOURCES["a.zip"][:-30], "Cannot read the archive"),
        ("a.tar", b"<html>Not found</html>", "not a tar or a zip"),
        ("a.tar", nested(3), "nested deeper than the limit of 3"),
        ("a.tgz", bomb(), "over the limit of 200 times"),
        ("a.tar", tar_of({"a/" * 100 + "1.jpg": b""}), "64 folders"),
    ],
    ids=range(9),
)
def test_a_damaged_or_excessive_archive_is_refused(tmp_path, name, data, message):
    write_tree(tmp_path, {name: data})
    with pytest.raises(ValueError, match=message):
        pack(tmp_path / name, tmp_path / "out")
    assert names_in(tmp_path) == [name]


def test_a_garbled_member_of_a_zip_is_skipped(tmp_path):
    data = zip_of(FILES, zipfile.ZIP_STORED)
    write_tree(tmp_path, {"a.zip": data[:600] + bytes([data[600] ^ 1]) + data[601:]})
    ((path, reason),) = pack(tmp_path / "a.zip", tmp_path / "out").skipped
    assert (path[-9:], reason) == ("n02/b.jpg", "its checksum in the zip does not match")


NAMES = st.text("ab é/", min_size=1, max_size=250).filter(lambda name: name[-1] != "/")


@settings(max_examples=60, derandomize=True)
@given(
    st.dictionaries(NAMES, st.binary(max_size=600), max_size=4),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_headers_are_read_as_tarfile_writes_them(files, kind):
    file = io.BytesIO(tar_of(files, format=kind))
    assert {entry.name: file.read(entry.size) for entry in tar.entries(file)} == files


def test_a_sorted_stream_is_stored_shuffled_and_resumes(tmp_path):
    files = files_of(" ".join(f"c{label}/{n:02}.jpg" for label in range(8) for n in range(16)))
    write_tree(tmp_path / "d", files)
    write_tree(tmp_path, {"a.tar.gz": tar_of(files, "gz")})
    with pytest.raises(KeyboardInterrupt):
        pack(tmp_path / "a.tar.gz", tmp_path / "tar", shard_size=2 << 20, progress=stop_at(100))
    assert pack(tmp_path / "a.tar.gz", tmp_path / "tar", shard_size=2 << 20).resumed >= 64
    pack(tmp_path / "d", tmp_path / "folder", shard_size=2 << 20)
    pack(ImageFolder(tmp_path / "d"), tmp_path / "dataset", shard_size=2 << 20)
    orders = []
    for name in ("folder", "tar", "dataset"):
        dataset = PackedDataset(tmp_path / name)
        orders.append(
            [dataset.targets[i] for i in BlockShuffleSampler(dataset, block_size=16, window=16)]
        )
    assert orders[0] == orders[1] == orders[2]
    assert min(len(set(batch)) for batch in np.reshape(orders[0], (8, 16))) >= 5
