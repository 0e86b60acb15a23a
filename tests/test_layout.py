"""Imports point down the layers, and engines never import each other."""

import ast
from pathlib import Path

import pytest

import fastload

PACKAGE = Path(fastload.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"_cli"},
    {"_diagnose"},
    {"_patch"},
    {"_loader"},
    {"_plan", "_delivery"},
    {"_resume", "_stats"},
    {"_engines"},
    {"_memory"},
    {"_recipe"},
    {"_store"},
    {"_core", "_cores", "_errors", "_exit_gate", "_torch_private"},
]
ENGINES = {"native", "workers", "inline", "dali", "nvjpeg"}
MODULES = sorted(path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py"))


def depth(name):
    return next(number for number, layer in enumerate(LAYERS) if name in layer)


def imports_of(module):
    for node in ast.walk(ast.parse(PACKAGE.joinpath(*module).with_suffix(".py").read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would escape this test"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1:] for name in names if name[0] == "fastload" and len(name) > 1)


@pytest.mark.parametrize("module", MODULES, ids="/".join)
def test_imports_point_down(module):
    for imported in imports_of(module):
        top = "_loader" if imported[0] in fastload.__all__ else imported[0]
        assert depth(top) >= depth(module[0]), f"imports {'.'.join(imported)}"
        if module[0] == top == "_engines" and imported[1] in ENGINES:
            assert imported[1] == module[1], f"imports the {imported[1]} engine"


def test_every_public_name_resolves():
    assert [getattr(fastload, name).__name__ for name in fastload.__all__] == fastload.__all__
