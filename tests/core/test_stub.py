"""fastload/_core.pyi says what the built extension exports."""

import ast
import runpy
from importlib import resources
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def definitions(stub):
    """Free of the formatting and the order, which differ between versions of ruff and nanobind."""

    def walk(body, owner):
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield f"class {node.name}({', '.join(map(ast.unparse, node.bases))})"
                yield from walk(node.body, f"{node.name}: ")
            else:
                yield owner + ast.unparse(node)

    return sorted(walk(ast.parse(stub).body, ""))


def test_the_stub_is_current():
    pytest.importorskip("nanobind")
    script = runpy.run_path(str(ROOT / "scripts" / "generate_stub.py"))
    saved, current = (resources.files("fastload") / "_core.pyi").read_text(), script["generate"]()
    assert definitions(saved) == definitions(current), "run scripts/generate_stub.py"
