"""Compiling the kernels and caching them, which needs no GPU."""

import pytest
import torch

from fastload._engines.gpu import nvrtc

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="this torch has no NVRTC")
ELF = b"\x7fELF"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "fastload" / "kernels"


def small_kernel(capability=(8, 0), dtype="uint8"):
    return nvrtc.kernels_for("finish.cu", capability, f"OUTPUT={dtype}")


def test_our_decoder_compiles_for_the_oldest_gpu():
    code = nvrtc.kernels_for("kernels.cu", (7, 5))
    assert code.startswith(ELF)
    assert b"decode_entropy_kernel" in code


def test_each_dtype_and_gpu_has_its_own_code(cache):
    dtypes = ("uint8", "float16", "bfloat16", "float32", "float64")
    codes = {small_kernel(dtype=dtype) for dtype in dtypes} | {small_kernel((9, 0))}
    assert len(codes) == len(list(cache.iterdir())) == 6
    assert all(code.startswith(ELF) for code in codes)


def test_a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_is_refused():
    assert b".entry finish" in small_kernel((99, 0))
    with pytest.raises(RuntimeError, match=r"capability, 3\.0, is too old.*decode='cpu'"):
        small_kernel((3, 0))


def test_cached_code_is_not_compiled_again_unless_it_is_damaged(cache, monkeypatch):
    code = small_kernel()
    with monkeypatch.context() as patch:
        patch.delattr(nvrtc, "_compile")
        assert small_kernel() == code
    (file,) = cache.iterdir()
    stored = file.read_bytes()
    for damaged in (b"", stored[:-100], stored[:-1] + b"?"):
        file.write_bytes(damaged)
        assert small_kernel() == code
        assert file.read_bytes() == stored


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.parent.touch()
    assert small_kernel().startswith(ELF)
