"""The commands, given a pack in a real MinIO."""

import json
import shutil
from pathlib import Path

import pytest
from torchvision import transforms
from typer.testing import CliRunner

from fastload import PackedDataset, pack
from fastload._cli import app
from support.awkward import picture
from support.bucket_packs import SHARD, files_in, small_tree
from support.web_server import serving


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def url(bucket, tmp_path, monkeypatch):
    """A copy of the local pack `out`, which has a field and an append."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTLOAD_RETRY_SECONDS", "1")
    for first in (0, 3):
        numbers = range(first, first + 3)
        samples = (
            {"image": picture(n, 90, 90), "label": n % 2, "text": f"no. {n}"} for n in numbers
        )
        pack(samples, "out", shard_size=SHARD, append=bool(first))
    return bucket.upload("out")


def test_the_summary_of_a_pack_has_python_that_runs(bucket, tmp_path):
    source = small_tree(tmp_path / "src")
    (source / "a/bad.jpg").touch()
    result = run("pack", source, f"{bucket.url}/out/")
    assert f"Packed 4 images of 2 classes into {bucket.url}/out:" in result.stdout
    names = {"transform": transforms.ToTensor()}
    exec(result.stdout[result.stdout.index("from fastload") :], names)
    assert sorted(next(iter(names["loader"]))[1].tolist()) == [0, 0, 1, 1]


def test_info_preview_verify_and_unpack_match_the_local_pack(url, bucket):
    shutil.move("out", "out.lmdb")
    for name in ("data.mdb", "index.bin", "field-0.bin", "manifest", "report"):
        bucket.proxy.fail("corrupt", name, method="GET", times=1)
    results = []
    for name, root in (("remote", url), ("local", "out.lmdb")):
        checked = json.loads(run("verify", root, "--json").stdout)
        found = json.loads(run("info", root, "--json", "--preview", f"{name}.png").stdout)
        assert run("unpack", root, name).exit_code == 0
        assert checked["ok"] and found.pop("path").endswith(root)
        results.append((checked, found, Path(f"{name}.png").read_bytes(), files_in(name)))
    assert results[0] == results[1]


def test_verify_names_each_damaged_object(url, bucket):
    store = bucket.store / "out.lmdb"
    shard, reader = store.read("shard-00000-00/data.mdb"), PackedDataset("out")._reader
    record = reader.read(reader.disk_slots().argmin())
    store.put("shard-00000-00/data.mdb", shard.replace(record, record[::-1]))
    store.delete("shard-00001-00/data.mdb")
    store.put("append-1/field-0.bin", store.read("append-1/field-0.bin").replace(b"4", b"x"))
    store.delete("report-1.jsonl")
    result = run("verify", url, "--json")
    report, field, record, missing = json.loads(result.stdout)["damage"]
    assert result.exit_code == 1
    assert f"{url}/report-1.jsonl is missing" in report
    assert "'text' of sample-00000004" in field
    assert f"{url}/shard-00000-00): its checksum" in record
    assert f"{url}/shard-00001-00" in missing and "missing" in missing


@pytest.mark.parametrize("fault", [503, 403, "corrupt"])
@pytest.mark.parametrize("name", ["data.mdb", "index.bin"])
def test_verify_does_not_take_the_networks_fault_for_damage(url, bucket, name, fault):
    bucket.proxy.fail(fault, name, method="GET")
    result = json.loads(run("verify", url, "--json").stdout)
    assert result.get("ok") or (result.keys() == {"error"} and url in result["error"])
    assert fault == "corrupt" or str(fault) in result["error"]


def test_a_web_server_is_read_and_its_password_never_printed(url, tmp_path):
    with serving(tmp_path) as server:
        address = f"{server.address}/out"
        root = f"http://me:hunter22@{address}?token=hunter22"
        results = [run(name, root) for name in ("info", "verify")]
    for result in results:
        assert result.exit_code == 0
        assert result.output.startswith(f"http://{address}") and "hunter22" not in result.output


@pytest.mark.parametrize("command", ["bench", "doctor"])
@pytest.mark.parametrize("scheme", ["http", "HTTPS"])
def test_commands_that_take_no_url_say_so_without_its_password(command, scheme):
    result = run(command, f"{scheme}://me:hunter22@127.0.0.1/out")
    assert result.exit_code == 1 and "must be a local path" in result.output
    assert "hunter22" not in result.output


def test_what_is_written_from_a_pack_must_be_local(url):
    for result in run("unpack", url, f"{url}2"), run("info", url, "--preview", f"{url}.png"):
        assert result.exit_code == 1 and "must be a local path" in result.output
    assert not Path("s3:").exists()
