"""A pack in a bucket gives the local pack's samples."""

import copy
import json
import multiprocessing
import pickle
import traceback
from base64 import b64encode
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastload
from fastload import BlockShuffleSampler, FastLoader, PackedDataset
from fastload._packer.shard import LMDB_0_9
from support.minio import KEY, SECRET
from support.pictures import assert_same_batches, write_folder
from support.remote_packs import CROP, noise_jpeg
from support.web_server import serving


def assert_same_samples(url, path, **options):
    remote, local = PackedDataset(url, CROP, **options), PackedDataset(path, CROP)
    assert_same_batches(FastLoader(remote, 8), FastLoader(local, 8))
    return remote


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_the_stock_loaders_workers_fetch_after_their_parent_has(bucket, small_twins, method):
    remote = PackedDataset(small_twins.url, CROP)
    assert remote[0][1] == 0
    workers = 2 if method == "fork" else 1
    loader = DataLoader(remote, 8, num_workers=workers, multiprocessing_context=method, timeout=120)
    assert_same_batches(loader, DataLoader(PackedDataset(small_twins.path, CROP), 8))


def test_it_has_the_local_packs_lists_and_can_be_edited_and_copied(bucket, small_twins):
    remote, local = PackedDataset(small_twins.url, CROP), PackedDataset(small_twins.path, CROP)
    assert (remote.samples, remote.targets) == (local.samples, local.targets)
    remote.samples, local.samples = remote.samples[::-3], local.samples[::-3]
    for each in remote, copy.deepcopy(remote), pickle.loads(pickle.dumps(remote)):
        assert_same_batches(FastLoader(each, 5), FastLoader(local, 5))


def test_local_and_remote_packs_mix_in_one_loader(bucket, small_twins):
    def loader_of(root):
        first, second = PackedDataset(root, CROP), PackedDataset(small_twins.path, CROP)
        dataset = ConcatDataset([Subset(first, range(40, 3, -2)), second, first])
        return FastLoader(dataset, 7, sampler=BlockShuffleSampler(dataset, block_size=3, window=9))

    assert_same_batches(loader_of(small_twins.url), loader_of(small_twins.path))


def test_splits(bucket, tmp_path):
    write_folder(tmp_path / "images" / "train", 9)
    write_folder(tmp_path / "images" / "val", 6, suffix="png")
    fastload.pack(tmp_path / "images", path := tmp_path / "pack", raw=True)
    url = bucket.upload(path, "my packs/ü.lmdb")
    assert_same_samples(f"{url}/train/", path / "train")
    assert_same_samples(url, path / "val", split="val")
    with pytest.raises(ValueError, match=f"{url} has several splits"):
        PackedDataset(url)
    with pytest.raises(ValueError, match="has no split 'test'"):
        PackedDataset(f"{url}/test")


def with_fields(numbers):
    for n in numbers:
        image = noise_jpeg(n, 20, "TIFF" if n == 3 else "PNG" if n % 2 else "JPEG")
        yield {"image": image, "label": n % 3, "id": n, "vector": np.full(2000, n, np.float32)}


@pytest.mark.parametrize("engine", ["native", "inline", None])
def test_fields_and_appended_parts(bucket, tmp_path, engine):
    fastload.pack(with_fields(range(12)), path := tmp_path / "pack")
    fastload.pack(with_fields(range(12, 20)), path, append=True)
    remote, local = (
        PackedDataset(root, CROP, fields=["vector", "label", "id"])
        for root in (bucket.upload(path), path)
    )
    assert bucket.proxy.sent("field-1.bin") == 0 < bucket.proxy.sent("field-0.bin")
    bucket.proxy.fail("corrupt", "field-1.bin", times=1)
    loader = FastLoader(remote, 6, engine=engine) if engine else DataLoader(remote, 6)
    assert_same_batches(loader, DataLoader(local, 6))


def test_a_pack_of_compacted_shards(bucket, plain_pack, tmp_path):
    for shard in plain_pack.glob("shard-*"):
        shard.rename(tmp_path / shard.name)
        shard.mkdir()
        with lmdb.open(str(tmp_path / shard.name), lock=False, **LMDB_0_9) as old:
            old.copy(str(shard), compact=True)
    remote = assert_same_samples(bucket.upload(plain_pack), plain_pack)
    assert remote._reader._any_moved


def test_a_state_passes_between_the_local_pack_and_the_remote_one(bucket, small_twins):
    options = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    local = FastLoader(PackedDataset(small_twins.path, CROP), 8, shuffle=True)
    next(batches := iter(local))
    dataset = PackedDataset(small_twins.url, CROP, storage_options=options)
    remote = FastLoader(dataset, 8, shuffle=True)
    remote.load_state_dict(local.state_dict())
    shown = json.dumps(remote.state_dict()) + repr(dataset) + repr(vars(dataset))
    assert bucket.proxy.sent("data.mdb") == 0
    assert_same_batches(remote, batches)
    shown += json.dumps(remote.state_dict()) + str(remote.explain()) + str(remote.stats())
    assert KEY not in shown and SECRET not in shown


def test_a_web_server_with_no_etags_and_credentials_in_the_url(no_cloud, small_twins, tmp_path):
    password, signature = "hunter" + "%402", "sig=" + "abcdef"
    with serving(small_twins.path.parent) as server:
        url = f"http://me:{password}@{server.address}/pack?{signature}"
        remote = assert_same_samples(
            url, small_twins.path, cache_dir=tmp_path / "cache", cache_size=1e6
        )
        login = "Basic " + b64encode(b"me:hunter@2").decode()
        assert set(server.credentials) == {(login, signature)}
        server.status = 403
        with pytest.raises(PermissionError, match=f"http://{server.address}/pack/") as raised:
            PackedDataset(url)
    shown = "".join(traceback.format_exception(raised.value)) + repr(remote) + repr(vars(remote))
    shown += "".join(file.read_text("latin-1") for file in (tmp_path / "cache").iterdir())
    assert remote.root == f"http://{server.address}/pack"
    assert "hunter" not in shown and signature not in shown


@pytest.mark.parametrize("service", ["gs", "az"])
def test_the_other_services_through_a_mock(no_cloud, small_twins, monkeypatch, service):
    with serving(small_twins.path.parent, prefix="/box", etags=True) as server:
        endpoint = f"http://{server.address}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        connection = f"AccountName=me;AccountKey=ZHVtbXk=;BlobEndpoint={endpoint}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        assert_same_samples(f"{service}://box/pack", small_twins.path)
        if service == "az":
            assert all(login.startswith("SharedKey me:") for login, _ in server.credentials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_size": 20}, "too small. It is in bytes"),
        ({"cache_size": "lots"}, "takes bytes"),
        ({"cache_size": float("nan")}, "takes bytes"),
        ({"cache_dir": "s3://bucket/cache"}, "local disk"),
        ({"storage_options": {"retry_seconds": -1}}, "above 0"),
    ],
)
def test_bad_options(bucket, small_twins, options, message):
    with pytest.raises(ValueError, match=message):
        PackedDataset(small_twins.url, **options)


def test_a_url_that_went_through_a_path():
    with pytest.raises(ValueError, match="not as a Path"):
        PackedDataset(Path("s3://bucket/out.lmdb"))


def test_a_local_pack_passes_over_the_options_for_urls(plain_pack, tmp_path):
    dataset = PackedDataset(plain_pack, CROP, cache_dir=tmp_path / "cache", cache_size=1e9)
    assert torch.is_tensor(dataset[0][0])
    assert not (tmp_path / "cache").exists()
