import errno
import os

import pytest

from fastload import PackedDataset, pack
from fastload._packer import convert
from fastload._packer.inputs import scan


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE])
@pytest.mark.parametrize(("call", "name"), [("open_descriptor", "bee/3.jpg"), ("scandir", "bee/")])
def test_the_machines_fault_skips_nothing(plain_tree, tmp_path, monkeypatch, number, call, name):
    owner = os if call == "scandir" else scan
    real = getattr(owner, call)

    def failing(path, *args, **options):
        if str(path).endswith(name):
            raise OSError(number, os.strerror(number))
        return real(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, call, failing)
        with pytest.raises(OSError, match=f"while reading .*{name}.*same command") as caught:
            pack(plain_tree, tmp_path / "out")
    assert caught.value.errno == number
    assert pack(plain_tree, tmp_path / "out").skipped == []
    assert len(PackedDataset(tmp_path / "out")) == 24


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
def test_a_decoder_without_memory_stops_the_pack(plain_tree, tmp_path, monkeypatch, error):
    def failing(*_):
        raise error

    monkeypatch.setattr(convert, "_from_bytes", failing)
    with pytest.raises(OSError, match=r"Out of memory while reading .*\.jpg"):
        pack(plain_tree, tmp_path / "out")
