"""Windows's rules for paths, which are plain text and so are checked on every system."""

import pytest

from fastload._platform import paths

DEEP = "\\".join(["folder"] * 40)


@pytest.fixture(autouse=True)
def _as_on_windows(monkeypatch):
    monkeypatch.setattr(paths, "_IS_WINDOWS", True)


@pytest.mark.parametrize(
    ("path", "long"),
    [
        (rf"C:\{DEEP}\a.jpg", rf"\\?\C:\{DEEP}\a.jpg"),
        (rf"C:/data/../{DEEP}/./a.jpg", rf"\\?\C:\{DEEP}\a.jpg"),
        (rf"//server/share/{DEEP}", rf"\\?\UNC\server\share\{DEEP}"),
        (rf"\\?\C:\{DEEP}", rf"\\?\C:\{DEEP}"),
        ("C:\\" + "🐈" * 130, "\\\\?\\C:\\" + "🐈" * 130),  # Each counts twice.
        ("C:/data/a.jpg", "C:/data/a.jpg"),
    ],
    ids=["drive", "dots", "share", "already", "emoji", "short"],
)
def test_only_a_long_path_gets_the_prefix(path, long):
    assert paths.long_form(path) == long


def test_separators():
    assert paths.with_slashes(r"\\?\C:\data\cat") == "C:/data/cat"
    assert paths.with_slashes(r"\\?\UNC\server\share\cat") == "//server/share/cat"
    assert paths.with_own_separator("C:/data/cat") == r"C:\data\cat"
    assert paths.with_own_separator(r"/data/one\name") == r"/data/one\name"
    assert paths.last_parts(rb"C:\data/train/cat\1.jpg", 2) == [b"cat", b"1.jpg"]


@pytest.mark.parametrize("name", [r"..\a", r"a\..\..\b", r"\a", "C:a", "C:/a", "a.jpg:stream"])
def test_names_that_lead_out_of_a_folder(name):
    assert paths.leads_out(name)
    assert not paths.leads_out("a/b..c.jpg")


@pytest.mark.parametrize("name", ["a:b", "a?", "a.", "a ", "NUL", "con.jpg", "aux .txt", "COM¹"])
def test_names_that_are_not_allowed(name):
    assert not paths.is_allowed_name(name)
    assert all(map(paths.is_allowed_name, ["console", "com10", "a.b", "猫"]))


def test_any_bytes_can_be_a_name():
    for name in b"caf\xe9", "猫🐈".encode(), b"\xed\xa0\x80":
        assert paths.encode_name(paths.decode_name(name)) == name
