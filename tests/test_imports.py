"""No files import each other: not in a function, nor for their types, nor by a name in a string."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import undertow

PACKAGE = Path(undertow.__file__).parent


def pattern_of(text, module):
    """Matches what a string or an f-string may spell. An unknown part stands for any one name."""
    if isinstance(text, ast.Constant):
        return re.escape(text.value) if isinstance(text.value, str) else None
    if isinstance(text, ast.JoinedStr):
        return "".join(pattern_of(part, module) for part in text.values)
    if isinstance(text, ast.FormattedValue):
        known = {"__name__": module, "__package__": module.rpartition(".")[0]}
        name = getattr(text.value, "id", None)
        return re.escape(known[name]) if name in known else r"[\w.]+"
    return None


def imported(path, module, modules):
    """A string that names a module counts wherever it stands.

    A public package's name may be a label too, so that counts only in a call that loads it.
    """
    tree = ast.parse(path.read_bytes())
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    inner = [name for name in modules if name.count(".") > 1 and name != module]
    prefix = re.escape(module.partition(".")[0] + ".")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else base for name in names)
        elif isinstance(node, ast.Call) and re.search("import|load", ast.unparse(node.func)):
            for pattern in (pattern_of(x, module) or "" for x in node.args):
                if pattern.startswith(prefix):
                    yield from filter(re.compile(pattern).fullmatch, modules.keys() - {module})
        elif (pattern := pattern_of(node, module)) and pattern.startswith(prefix):
            yield from filter(re.compile(pattern).fullmatch, inner)


def order_of_imports(package):
    """Raises `CycleError`, which names the files."""
    modules = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }
    graph = {
        name: modules.keys() & set(imported(path, name, modules)) for name, path in modules.items()
    }
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_there_is_no_circle():
    order = order_of_imports(PACKAGE)
    assert order.index("undertow.ir.nodes") < order.index("undertow.operators.differentiate")


@pytest.mark.parametrize(
    "line",
    [
        "from lib.a import x",
        "from . import a",
        "importlib.import_module('lib.a')",
        "importlib.import_module(f'lib.{name}')",
        "load_later(f'{__package__}.a')",
        "return {'later': 'lib.part.c'}",
    ],
)
def test_a_circle_is_found_inside_a_function(tmp_path, line):
    (package := tmp_path / "lib").mkdir()
    (package / "a.py").write_text("from lib import b")
    (package / "b.py").write_text("def f(name):\n    return 'a'")
    (package / "part").mkdir()
    (package / "part/c.py").write_text("import lib.a")
    assert order_of_imports(package) == ["lib.b", "lib.a", "lib.part.c"]
    (package / "b.py").write_text(f"def f(name):\n    {line}")
    with pytest.raises(graphlib.CycleError):
        order_of_imports(package)
