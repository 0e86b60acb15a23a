"""`verify` finds damage, and no damage to a manifest or index gets past the readers."""

import json
import os
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastload import PackedDataset, _core
from fastload._pack import format as fmt
from fastload._pack.info import describe_pack
from fastload._pack.verify import verify_pack

SHARD = "shard-00001-00"


def damage(pack):
    return verify_pack(pack, 2, lambda done, total: None).damage


def test_every_flipped_record_is_named(plain_pack):
    dataset = PackedDataset(plain_pack)
    assert damage(plain_pack) == []
    rows = dataset._reader.rows
    data = np.memmap(plain_pack / SHARD / "data.mdb", mode="r+")
    flipped = np.flatnonzero(rows["shard"] == 1)[:3]
    data[rows["offset"][flipped] + rows["length"][flipped] - 1] ^= 4
    data.flush()
    assert set(damage(plain_pack)) == {
        f"{dataset.samples[i][0]} (record {rows['record'][i]} of shard {plain_pack / SHARD}): "
        "its checksum does not match"
        for i in flipped
    }


@pytest.mark.parametrize("name", [f"{SHARD}/data.mdb", "index.bin", "paths.bin", "report.jsonl"])
@pytest.mark.parametrize(
    "harm", [os.remove, lambda path: os.truncate(path, 1 + path.stat().st_size // 2)]
)
def test_a_cut_or_missing_file_is_named(plain_pack, name, harm):
    harm(plain_pack / name)
    found = damage(plain_pack)
    assert found
    assert all(name.partition("/")[0] in fault for fault in found)


def test_a_swapped_shard_is_found(plain_pack):
    shutil.copy(plain_pack / "shard-00000-00/data.mdb", plain_pack / SHARD)
    (fault,) = damage(plain_pack)
    assert SHARD in fault and "swapped" in fault


@pytest.mark.skipif(not shutil.which("mdb_copy"), reason="needs LMDB's tools")
def test_a_compacted_shard_is_sound(plain_pack, tmp_path):
    (plain_pack / SHARD).rename(tmp_path / SHARD)
    (plain_pack / SHARD).mkdir()
    subprocess.run(["mdb_copy", "-c", tmp_path / SHARD, plain_pack / SHARD], check=True)
    assert damage(plain_pack) == []


def sign(pack, fields):
    fields.pop("checksum", None)
    (pack / fmt.MANIFEST).write_text(json.dumps(fields | {"checksum": fmt._checksum(fields)}))


def use_every_way(pack, pictures):
    """Anything but OSError and ValueError is a fault, and so is a picture that was not packed."""
    for use in (damage, describe_pack, lambda pack: PackedDataset(pack).samples):
        with suppress(OSError, ValueError):
            use(pack)
    for index in range(24):
        with suppress(OSError, ValueError):
            dataset = PackedDataset(pack)
            assert index >= len(dataset) or dataset._reader.read(index) in pictures


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@pytest.fixture
def sound(plain_pack):
    reader = PackedDataset(plain_pack)._reader
    return (plain_pack / fmt.MANIFEST).read_text(), reader.rows, {*map(reader.read, range(24))}


VALUES = [None, True, -1, 0, 1, 2**31, 2**64, 1.5, "", "..", "\0", "\ud800", [], [1], {}, [{}]]


@settings(max_examples=250)
@given(slot=st.integers(0, 999), value=st.sampled_from(VALUES))
def test_a_forged_manifest_is_an_error_or_harmless(plain_pack, sound, slot, value):
    fields = json.loads(sound[0])
    places = list(slots(fields))
    node, key = places[slot % len(places)]
    node[key] = value
    sign(plain_pack, fields)
    use_every_way(plain_pack, sound[2])


@settings(max_examples=100)
@given(st.integers(0, 23), st.integers(0, 9), st.sampled_from([0, 1, 2, 9, 2**31, 2**32 - 1]))
def test_a_forged_index_is_an_error_or_harmless(plain_pack, sound, row, word, value):
    fields, words = json.loads(sound[0]), sound[1].view("<u4").copy()
    words[10 * row + word] = value
    (plain_pack / fmt.INDEX).write_bytes(words)
    fields["splits"][0]["index"]["checksum"] = _core.crc32c(words.tobytes())
    sign(plain_pack, fields)
    use_every_way(plain_pack, sound[2])
