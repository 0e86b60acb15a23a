"""The committed packs, through PackedDataset and by docs/reference/format.md."""

import hashlib
import json
import struct
from pathlib import Path

import lmdb
import pytest

from fastload import PackedDataset
from support.sources import assert_same_value, every_kind
from support.systems import own_spelling

PACK = Path(__file__).parents[1] / "fixtures" / "version_1.lmdb"

# Path, label, codec, size, and the start of the SHA-256 of the RGB pixels.
SAMPLES = {
    "train": [
        ("cat/shrunk.jpg", 0, 0, (42, 32), "45183b04fc4d7126"),
        ("cat/small.jpg", 0, 0, (24, 20), "ac0e33f4cdc42142"),
        ("größe/tiny.png", 1, 1, (5, 4), "fe14bcfa14eb2b76"),
        ("größe/deep/caf\udce9.jpg", 1, 0, (16, 16), "df546e764bfc7cee"),
    ],
    "val": [
        ("größe/large.jpg", 1, 0, (96, 128), "be0f2383299c8241"),
        ("größe/photo.png", 1, 2, (40, 36), "e79f04437789bd1b"),
    ],
}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@pytest.mark.parametrize("split", SAMPLES)
def test_version_1_gives_its_exact_values(split):
    dataset = PackedDataset(PACK, split=split)
    assert dataset.classes == ["cat", "größe"]
    assert [
        (label, image.size, hashlib.sha256(image.tobytes()).hexdigest()[:16])
        for image, label in dataset
    ] == [(label, size, pixels) for _, label, _, size, pixels in SAMPLES[split]]
    assert dataset.samples == [
        (own_spelling(f"images/{split}/{s[0]}"), s[1]) for s in SAMPLES[split]
    ]


def test_the_documented_format_is_enough_to_read_it():
    manifest = json.loads((PACK / "manifest.json").read_text())
    checksum = manifest.pop("checksum")
    assert checksum == crc32c(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
    assert crc32c((PACK / "report.jsonl").read_bytes()) == manifest["report"]["checksum"]
    assert [split["name"] for split in manifest["splits"]] == list(SAMPLES)
    for split in manifest["splits"]:
        folder = PACK / split["name"]
        index, paths = (folder / "index.bin").read_bytes(), (folder / "paths.bin").read_bytes()
        assert split["index"] == {"bytes": len(index), "checksum": crc32c(index)}
        assert split["paths"] == {"bytes": len(paths), "checksum": crc32c(paths)}
        names = paths.decode("utf-8", "surrogateescape").split("\0")[:-1]
        rows = struct.iter_unpack("<QIIIIIIiI", index)
        for name, row, expected in zip(names, rows, SAMPLES[split["name"]], strict=True):
            offset, length, checksum, shard, record, width, height, label, codec = row
            assert (name, label, codec, (width, height)) == expected[:4]
            directory = folder / split["shards"][shard]["name"]
            data = (directory / "data.mdb").read_bytes()[offset : offset + length]
            assert crc32c(data) == checksum
            with lmdb.open(str(directory), readonly=True, lock=False) as env, env.begin() as txn:
                assert txn.get(b"%08d" % record) == data
                assert txn.get(b"id").decode() == split["shards"][shard]["id"]


def test_version_2_gives_its_exact_values():
    dataset = PackedDataset(PACK.with_name("version_2.lmdb"), fields=[*every_kind(0)])
    assert (dataset.classes, dataset.targets) == (["cat", "dog", "ant"], [1, 0, 2])
    assert [image.getcolors() for image, _ in dataset] == [[(96, (n, 7, 9))] for n in range(3)]
    assert_same_value([target for _, target in dataset], [every_kind(n) for n in range(3)])


def test_the_documented_format_is_enough_to_read_a_field():
    pack = PACK.with_name("version_2.lmdb")
    (split,) = json.loads((pack / "manifest.json").read_text())["splits"]
    number, texts = split["fields"].index({"name": "text", "kind": "str"}), []
    for part in split["parts"]:
        rows = (pack / part["folder"] / f"field-{number}.idx").read_bytes()
        values = (pack / part["folder"] / f"field-{number}.bin").read_bytes()
        assert part["columns"][number]["rows"] == {"bytes": len(rows), "checksum": crc32c(rows)}
        for offset, length, checksum in struct.iter_unpack("<QII", rows):
            value = values[offset : offset + length]
            assert (value[:1], crc32c(value)) == (b"s", checksum)
            texts.append(value[1:].decode("utf-8", "surrogatepass"))
    assert texts == [every_kind(n)["text"] for n in range(3)]
