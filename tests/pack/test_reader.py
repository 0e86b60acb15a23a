import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastload import PackedDataset
from fastload._pack import format as fmt
from fastload._pack.btree import find_values
from fastload._pack.format import DamagedPackError
from fastload._packer.shard import LMDB_0_9
from support.systems import lmdb_bytes, needs_links, open_handles

SHARD = "shard-00001-00"


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def last_in_shard(dataset):
    """The sample that lies furthest into SHARD, and its row."""
    rows = dataset._reader.rows
    index = int(np.argmax(rows["offset"] * (rows["shard"] == 1)))
    return index, rows[index]


def swap(pack):
    (pack / SHARD).rename(pack / "aside")
    (pack / "shard-00002-00").rename(pack / SHARD)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda pack, at: flip(pack / SHARD / "data.mdb", at + 50), "checksum"),
        (lambda pack, at: os.truncate(pack / SHARD / "data.mdb", at + 50), "cut short"),
        (lambda pack, at: os.truncate(pack / SHARD / "data.mdb", 0), "cut"),
        (lambda pack, at: shutil.rmtree(pack / SHARD), "No such file|not found|cannot find"),
        (lambda pack, at: swap(pack), "swapped"),
    ],
)
def test_damage_names_the_file_the_shard_and_the_record(plain_pack, damage, cause):
    dataset = PackedDataset(plain_pack)
    index, row = last_in_shard(dataset)
    damage(plain_pack, int(row["offset"]))
    with pytest.raises(DamagedPackError, match=cause) as caught:
        dataset[index]
    for part in (dataset.samples[index][0], SHARD, f"record {row['record']} "):
        assert part in str(caught.value)
    assert dataset[int(np.argmin(dataset._reader.rows["shard"]))][0].mode == "RGB"


@pytest.mark.skipif(not shutil.which("mdb_copy"), reason="needs LMDB's tools")
def test_records_are_found_again_after_a_compacting_copy(plain_pack, tmp_path):
    before = PackedDataset(plain_pack)
    expected = [image.tobytes() for image, _ in before]
    for shard in plain_pack.glob("shard-*"):
        shard.rename(tmp_path / shard.name)
        shard.mkdir()
        subprocess.run(["mdb_copy", "-c", tmp_path / shard.name, shard], check=True)
    after = PackedDataset(plain_pack)
    assert [image.tobytes() for image, _ in after] == expected
    files, rows = after._locate(np.arange(24))
    assert (rows["offset"] != before._reader.rows["offset"]).any()
    for i, row in enumerate(rows):
        data = Path(os.fsdecode(files[row["file"]])).read_bytes()
        assert data[row["offset"] :][: row["length"]] == Path(after.samples[i][0]).read_bytes()


def test_reading_writes_nothing_and_holds_no_descriptor(plain_pack):
    files = sorted(plain_pack.rglob("*"))
    descriptors = open_handles()
    dataset = PackedDataset(plain_pack)
    assert len(list(dataset)) == 24
    assert open_handles() <= descriptors
    assert sorted(plain_pack.rglob("*")) == files


@pytest.mark.parametrize("name", ["index.bin", "paths.bin"])
@pytest.mark.parametrize("damage", [lambda p: flip(p, 32), lambda p: os.truncate(p, 40), os.remove])
def test_a_damaged_index_is_refused(plain_pack, name, damage):
    damage(plain_pack / name)
    with pytest.raises(DamagedPackError, match=name):
        len(PackedDataset(plain_pack).samples)


def test_every_flipped_byte_of_the_manifest_is_refused(plain_pack):
    path = plain_pack / "manifest.json"
    whole = path.read_bytes()
    for offset in range(len(whole)):
        flip(path, offset, offset % 8)
        with pytest.raises((DamagedPackError, ValueError), match=r"manifest\.json|Upgrade"):
            fmt.read_manifest(plain_pack)
        path.write_bytes(whole)


def test_a_newer_version_is_refused(plain_pack):
    (plain_pack / "manifest.json").write_text(json.dumps({"format": "fastload-pack", "version": 3}))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade fastload"):
        PackedDataset(plain_pack)


def test_names_in_the_manifest_cannot_leave_the_pack(plain_pack):
    manifest = fmt.read_manifest(plain_pack)
    (split,) = manifest.splits
    shards = [replace(shard, name="../" + shard.name) for shard in split.shards]
    for bad in (replace(split, name=".."), replace(split, name="/"), replace(split, shards=shards)):
        (plain_pack / "manifest.json").write_bytes(
            fmt.encode_manifest(replace(manifest, splits=[bad]))
        )
        with pytest.raises(DamagedPackError, match="cannot name"):
            PackedDataset(plain_pack)


@pytest.mark.parametrize("name", [SHARD, "index.bin", "manifest.json"])
@needs_links
def test_links_cannot_leave_the_pack(plain_pack, tmp_path, name):
    (plain_pack / name).symlink_to((plain_pack / name).rename(tmp_path / name))
    with pytest.raises(DamagedPackError, match="leads out of the pack"):
        PackedDataset(plain_pack)


@pytest.fixture(scope="module")
def deep_lmdb(tmp_path_factory):
    """Three levels of pages, with inline and overflowing values, written in several commits."""
    rng = np.random.default_rng(0)
    values = {b"%0400d" % i: rng.bytes(int(rng.choice([1, 90, 1600, 5000]))) for i in range(150)}
    path = tmp_path_factory.mktemp("lmdb")
    with lmdb.open(str(path), lock=False, sync=False, **LMDB_0_9) as env:
        for start in range(3):
            with env.begin(write=True) as txn:
                txn.cursor().putmulti(list(values.items())[start::3])
        assert env.stat()["depth"] >= 3
        size = lmdb_bytes(env)
    return (path / "data.mdb").read_bytes()[:size], values


def walk(data, directory):
    with (directory / "data.mdb").open("w+b", buffering=0) as file:
        file.write(data)
        return find_values(file.fileno())


def test_the_walk_agrees_with_lmdb(deep_lmdb, tmp_path):
    data, values = deep_lmdb
    assert {key: data[at : at + n] for key, (at, n) in walk(data, tmp_path).items()} == values


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 160), st.binary(max_size=8))))
def test_a_garbled_tree_gives_places_or_a_value_error(deep_lmdb, tmp_path, edits):
    data = bytearray(deep_lmdb[0])
    tree_pages = [at for at in range(0, len(data), 4096) if data[at + 10] in (1, 2, 8)]
    for page, offset, junk in edits:
        start = tree_pages[page % len(tree_pages)] + offset
        data[start : start + len(junk)] = junk
    try:
        places = walk(data, tmp_path)
    except ValueError:
        return
    assert all(0 <= offset <= len(data) + 2**17 for offset, _ in places.values())
