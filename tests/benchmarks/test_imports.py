"""The benchmarks keep to their folders, still import, and are named rightly in the docs."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"peers", "loader", "gpu", "packs", "training", "pages", "common"}
FILES = sorted((ROOT / "benchmarks").rglob("*.py"))
MODULES = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in FILES}
# Modules that import what the tests do not require, or what only some systems have.
NEEDS = {
    "benchmarks.gpu.decode": "nvidia.dali",
    "benchmarks.loader.mixup": "resource",
    "benchmarks.pages.chart": "matplotlib",
    "benchmarks.peers.chart": "matplotlib",
    "benchmarks.training.scripts.with_lightning": "lightning",
    "benchmarks.training.scripts.with_trainer": "transformers",
}


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would escape this test"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_says_what_it_is_for_and_imports_only_its_folder_and_common(module):
    tree, folder = ast.parse(MODULES[module].read_text()), module.split(".")[1]
    assert folder in {*FOLDERS, "__init__"}
    assert ast.get_docstring(tree)
    for imported in imports_of(tree):
        assert imported[0] not in ("tests", "support"), ".".join(imported)
        if imported[0] == "benchmarks":
            assert imported[1] in (folder, "common"), ".".join(imported)


@pytest.mark.parametrize("module", [name for name in MODULES if not name.endswith("__init__")])
def test_a_module_imports(module):
    """They use private names of fastload, which may move."""
    if module in NEEDS:
        pytest.importorskip(NEEDS[module])
    assert Path(import_module(module).__file__).samefile(MODULES[module])


def test_every_benchmark_that_the_docs_name_exists():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in pages + FILES)
    commands = set(re.findall(r"-m (benchmarks[a-z_.]*\.[a-z_]+)", text))
    assert commands
    assert commands - set(MODULES) == set()
    paths = re.findall(r"(?<![\w/])benchmarks/[\w/]*(?:\.\w+)?", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
