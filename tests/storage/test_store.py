"""The client of object storage, against a real MinIO."""

import multiprocessing
import os
import pickle
import threading
import traceback

import pytest

from fastload._storage import errors
from fastload._storage.store import Store
from fastload._storage.urls import Url, is_url
from support.minio import KEY, SECRET
from support.systems import needs_fork

DATA = bytes(range(256)) * 400


@pytest.fixture
def store(bucket):
    bucket.store.put("data", DATA)
    return Store(bucket.url)


def all_text_of(error):
    """What a log or an error tracker could show."""
    assert error.__cause__ is None and error.__context__ is None
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize("name", ["a/b", "two words/é+&=.bin", "100%25 #1", "a~[b]"])
def test_objects_are_written_listed_read_and_deleted(bucket, name):
    store = Store(bucket.url) / "folder"
    store.put(name, DATA)
    store.parent.put("folder2", b"beside it")
    assert [(entry.name, entry.size) for entry in store.list()] == [(name, len(DATA))]
    assert store.head(name).size == len(DATA)
    assert store.read(name) == DATA
    assert store.read_range(name, 5, 300) == DATA[5:300]
    with pytest.raises(errors.ExistingObjectError):
        store.put(name, b"other", only_if_new=True)
    for start in (5, len(DATA)):
        with pytest.raises(errors.PastEndError):
            store.read_range(name, start, len(DATA) + 1)
    store.delete(name)
    store.delete(name)
    assert store.head(name) is None


def test_a_large_file_goes_up_in_parts(bucket, tmp_path):
    (file := tmp_path / "large").write_bytes(data := os.urandom(17 << 20))
    bucket.proxy.fail(503, "partNumber", times=1)
    Store(bucket.url).put("large", file)
    assert sum("partNumber" in seen.path for seen in bucket.proxy.seen) == 2
    assert bucket.store.read("large") == data


@pytest.mark.parametrize("kind", [503, 500, 429, "drop", "cut", "stall", "stall-body"])
@pytest.mark.parametrize("etag", [True, False])
def test_a_passing_fault_is_retried(bucket, store, kind, etag):
    if not etag:
        bucket.proxy.fail("no-etag")
    fault = bucket.proxy.fail(kind, times=1)
    store = Store(bucket.url, {"client_options": {"read_timeout": "300ms"}, "retry_seconds": 20})
    spare = memoryview(bytearray(len(DATA))) if kind in ("cut", 503) else None
    assert store.read_range("data", 1, 90_000, spare) == DATA[1:90_000]
    assert fault.hits == 1


def test_a_server_that_is_away_is_waited_for(bucket, store):
    bucket.proxy.go_away()
    (timer := threading.Timer(0.5, bucket.proxy.come_back)).start()
    assert store.read("data") == DATA
    timer.join()


@pytest.mark.parametrize(
    ("kind", "cause"), [(503, "503"), ("stall", "in time"), ("drop", "closed"), (None, "refused")]
)
def test_a_lasting_fault_names_the_url_and_the_cause(bucket, store, kind, cause):
    patience = {} if kind == "stall" else {"read_timeout": "30s", "timeout": "30s"}
    bucket.proxy.fail(kind) if kind else bucket.proxy.go_away()
    with pytest.raises(errors.StorageError, match=f"{bucket.url}/data: .*{cause}.*Check"):
        Store(bucket.url, {"retry_seconds": 0.4, "client_options": patience}).read("data")


def test_a_missing_key_or_bucket(store):
    with pytest.raises(FileNotFoundError, match=f"{store}/other: there is no such key"):
        store.read("other")
    with pytest.raises(FileNotFoundError, match="s3://absent/a: there is no such bucket"):
        Store("s3://absent").read("a")


@pytest.mark.parametrize("keys", [(KEY, "wrong-secret"), ("wrong-key", SECRET)])
def test_refused_credentials_are_not_quoted(store, keys):
    refused = Store(str(store), {"aws_access_key_id": keys[0], "aws_secret_access_key": keys[1]})
    with pytest.raises(PermissionError, match=f"{store}/data: .*403.*AWS_ACCESS") as raised:
        refused.read("data")
    assert not any(key in all_text_of(raised.value) + repr(refused) for key in keys)


def test_a_profile_gives_the_credentials(store, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(PermissionError, match="there are no credentials"):
        store.read("data")
    file = tmp_path / "credentials"
    file.write_text(f"[work]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    assert Store(str(store), {"profile": "work"}).read("data") == DATA
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert store.read("data") == DATA


def test_an_unknown_option_is_named_without_its_value(store):
    value = "hunter" + "22"
    with pytest.raises(ValueError, match=r"pasword.*storage_options") as raised:
        Store(str(store), {"pasword": value}).read("data")
    assert value not in all_text_of(raised.value)


def read_and_compare(store):
    assert store.read_range("data", 3, 70_000) == DATA[3:70_000]
    with pytest.raises(errors.MissingObjectError):
        store.read("other")


@needs_fork
def test_a_store_that_was_used_works_in_a_forked_child_and_when_pickled(store):
    read_and_compare(store)
    read_and_compare(pickle.loads(pickle.dumps(store)))
    child = multiprocessing.get_context("fork").Process(target=read_and_compare, args=(store,))
    child.daemon = True
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("S3://bucket//a b/c@d/", "s3://bucket/a b/c@d"),
        ("https://me:hunter2@host:8443/a%20b?sig=hunter2#x", "https://host:8443/a%20b"),
        ("az://container/a?sig=hunter2", "az://container/a"),
        ("abfss://box@account.dfs.core.windows.net/a", None),
    ],
)
def test_a_url_is_shown_without_its_credentials(text, shown):
    assert is_url(text)
    assert str(Url.parse(text)) == (shown or text)
    assert "hunter2" not in repr(Url.parse(text))


@pytest.mark.parametrize(
    "text",
    [
        *("s3://id:hunter2@bucket/a", "s3://id:a/hunter2@bucket/a", "s3://bucket/a?key=hunter2"),
        *("https://me:a/hunter2@host/a", "ftp://me:hunter2@host/a", "s3://", "s3://bucket/../a"),
    ],
)
def test_a_bad_url_is_refused_without_its_credentials(text):
    with pytest.raises(ValueError) as raised:
        Url.parse(text)
    assert "hunter2" not in str(raised.value)
