import os

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastload import PackedDataset, pack
from fastload._packer.inputs.caffe import parse_datum
from fastload._packer.shard import LMDB_0_9
from support.awkward import encode, picture
from support.systems import lmdb_bytes


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def datum(data, label, shape=(), encoded=False):
    sizes = b"".join(bytes([8 * number]) + varint(size) for number, size in enumerate(shape, 1))
    return (
        sizes + b"\x22" + varint(len(data)) + data + b"\x28" + varint(label) + b"\x38\1" * encoded
    )


def raw(image, label):
    planes = np.atleast_3d(image).transpose(2, 0, 1)[::-1]
    return datum(planes.tobytes(), label, planes.shape)


def write(path, values):
    with lmdb.open(str(path), map_size=1 << 26, **LMDB_0_9) as env:
        with env.begin(write=True) as txn:
            for number, value in reversed(list(enumerate(values))):
                txn.put(b"%08d_n0/%d.JPEG" % (number, number), value)
        size = lmdb_bytes(env)
    os.truncate(path / "data.mdb", size)
    return path


def test_a_datum_is_what_protobuf_writes():
    assert datum(b"abc", 300, (3, 1, 1)).hex() == "080310011801220361626328ac02"


def test_records_keep_their_pixels_labels_and_order(tmp_path):
    large, grey = picture(0, 400, 300), picture(1).convert("L")
    jpeg, png = encode(large), encode(picture(2), "PNG")
    values = [
        raw(large, 11),
        raw(grey, 0),
        datum(jpeg, 2, (), True),
        datum(png, -1, (3, 1, 1), True),
    ]
    summary = pack(write(tmp_path / "train_lmdb", values), tmp_path / "out")
    packed = PackedDataset(tmp_path / "out")
    assert (summary.skipped, packed.targets, len(packed.classes)) == ([], [11, 0, 2, -1], 12)
    assert packed.samples[1][0] == str(tmp_path / "train_lmdb/00000001_n0/1.JPEG")
    assert np.array_equal(packed[0][0], large)
    assert np.array_equal(packed[1][0], grey.convert("RGB"))
    assert [packed._reader.read(i) for i in (2, 3)] == [jpeg, png]
    pack(tmp_path / "train_lmdb/data.mdb", tmp_path / "small", size=30)
    assert [image.size[1] for image, _ in PackedDataset(tmp_path / "small")] == [30] * 4


def test_bad_records_are_skipped_with_their_cause(tmp_path):
    bad = {
        "not a Caffe Datum": b"\x80\x04pickled",
        "float_data": b"\x08\1\x35" + bytes(4),
        "do not fill": datum(b"abc", 0, (3, 2, 2)),
        "5 channels": datum(b"abcde", 0, (5, 1, 1)),
        "label, 2000000000": datum(b"a", 2 * 10**9, (1, 1, 1)),
        "Premature end": datum(encode(picture(0))[:900], 0, (), True),
    }
    summary = pack(write(tmp_path / "db", [*bad.values(), raw(picture(0), 1)]), tmp_path / "out")
    assert summary.samples == 1
    for cause, (_, reason) in zip(bad, summary.skipped, strict=True):
        assert cause in reason


def test_a_cut_database_is_an_error_not_a_crash(tmp_path):
    database = write(tmp_path / "db", [raw(picture(i), i) for i in range(3)])
    os.truncate(database / "data.mdb", (database / "data.mdb").stat().st_size - 8192)
    assert "cut short" in pack(database, tmp_path / "out").skipped[0][1]
    os.truncate(database / "data.mdb", 8192)
    with pytest.raises(ValueError, match=r"Caffe database.*cut short"):
        pack(database, tmp_path / "other")


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, 24), st.integers(0, 3), st.binary(max_size=12)), max_size=3)
)
def test_a_garbled_datum_stays_within_its_bytes(edits):
    data = bytearray(datum(b"abcdefghijkl", 7, (3, 2, 2)))
    for start, length, junk in edits:
        data[start : start + length] = junk
    try:
        parsed = parse_datum(lambda start, length: bytes(data[start : start + length]), len(data))
    except ValueError:
        assert edits
    else:
        assert sum(parsed.data) <= len(data)
