"""No files import each other, even in a function or only for their types."""

import ast
import graphlib
from pathlib import Path

import pytest

import undertow

PACKAGE = Path(undertow.__file__).parent


def order_of_imports(package):
    """Raises `CycleError`, which names the files."""
    modules = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in modules else node.module for name in names)

    graph = {name: modules.keys() & set(imported(path)) for name, path in modules.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_there_is_no_circle():
    order = order_of_imports(PACKAGE)
    assert order.index("undertow.ir.nodes") < order.index("undertow.operators.differentiate")


def test_a_circle_is_found_inside_a_function(tmp_path):
    (package := tmp_path / "lib").mkdir()
    (package / "a.py").write_text("from lib import b")
    (package / "b.py").write_text("def f():\n    from lib.a import x")
    with pytest.raises(graphlib.CycleError):
        order_of_imports(package)
