"""Fixtures: folders of images, and a pack of one."""

import shutil

import pytest

import fastload
from support.awkward import encode, good_files, picture, write_tree


@pytest.fixture(scope="session")
def awkward_tree(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("awkward") / "images", good_files())


@pytest.fixture(scope="session")
def plain_tree(tmp_path_factory):
    """Three classes of eight distinct JPEGs, from a few hundred bytes to several pages."""
    files = {
        f"{name}/{i}.jpg": encode(picture(10 * label + i, 20 + 25 * i, 20 + 20 * i), quality=95)
        for label, name in enumerate(["ant", "bee", "cat"])
        for i in range(8)
    }
    return write_tree(tmp_path_factory.mktemp("plain") / "images", files)


@pytest.fixture(scope="session")
def _plain_pack(plain_tree):
    return fastload.pack(plain_tree, plain_tree.parent / "pack", shard_size=512 << 10).path


@pytest.fixture
def plain_pack(_plain_pack, tmp_path):
    """The test's own copy of plain_tree's pack, in three shards."""
    return shutil.copytree(_plain_pack, tmp_path / "plain.lmdb")
