"""Builds the function that finds a staged program's inputs, or says that it no longer applies."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

Fetch = Callable[
    [Any, tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], tuple[Any, ...]] | None
]


class Source(NamedTuple):
    """A variable of the generated function, and a name for it that holds across stagings."""

    variable: str
    path: tuple[Hashable, ...]

    def __str__(self) -> str:
        return self.variable


class Guard:
    """Users' names and keys enter the generated code as constants, never as text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.inputs: list[str] = []
        self.objects: list[str] = []

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def read(self, expression: str, path: tuple[Hashable, ...]) -> Source:
        variable = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return Source(variable, path)

    def item(self, owner: Source, key: Hashable) -> Source:
        return self.read(f"{owner}[{self.constant(key)}]", (*owner.path, key))

    def attribute(self, owner: Source, name: str) -> Source:
        """For attributes that Python itself defines, such as `__closure__`."""
        return self.read(f"{owner}.{name}", (*owner.path, name))

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def require_type(self, source: Source, cls: type) -> None:
        self.require(f"type({source}) is {self.constant(cls)}")

    def keep(self, source: Source) -> int:
        """Hand this object to the write-back. Returns its position."""
        self.objects.append(source.variable)
        return len(self.objects) - 1

    def compile(self) -> Fetch:
        inputs, objects = (
            "".join(f"{x}, " for x in names) for names in (self.inputs, self.objects)
        )
        return self.compile_with([f"return ({inputs}), ({objects})"])  # type: ignore[no-any-return]

    def compile_with(self, rest: list[str]) -> Any:
        """A function of `(f, args, kwargs)` that returns None, or else runs these lines."""
        checks = textwrap.indent("\n".join(self.lines), "  ")
        text = f"def fetch(f, args, kwargs, tangents=None):\n try:\n{checks}\n"
        text += " except (LookupError, AttributeError, ValueError):\n  return None\n"
        namespace = dict(self.constants)
        exec(
            compile(text + textwrap.indent("\n".join(rest), " "), "<undertow guard>", "exec"),
            namespace,
        )
        return namespace["fetch"]
