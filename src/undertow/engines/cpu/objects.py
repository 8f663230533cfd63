"""The Python objects that compiled code uses, and its calls of CPython."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from undertow.engines.cpu.symbols import TUPLE_ITEMS, python_function
from undertow.engines.llvm.assembler import Assembler, Integer
from undertow.engines.llvm.core import Header, word


def python(
    assembler: Assembler, returns: str, name: str, *arguments: str, fixed: int | None = None
) -> str:
    address = partial(python_function, name)
    return assembler.call(returns, name, *arguments, address=address, fixed=fixed)


def field(assembler: Assembler, owner: str, offset: int) -> str:
    return assembler.get("ptr", assembler.offset(owner, "i8", offset))


def _itself(x: Any) -> Any:
    return x


class Objects:
    """They reach the code as one tuple. Each is kept as a recipe, which can be stored on disk."""

    def __init__(self) -> None:
        self.recipes: list[Callable[[], Any]] = []

    def made(self, assembler: Assembler, make: Callable[..., Any], *args: Any) -> str:
        """The address of what `make(*args)` gives when the code is loaded."""
        self.recipes.append(partial(make, *args))
        owner = assembler.get("ptr", word(assembler, "%workspace", Header.OWNER))
        return field(assembler, owner, TUPLE_ITEMS + 8 * (len(self.recipes) - 1))

    def kept(self, assembler: Assembler, x: Any) -> str:
        return self.made(assembler, _itself, x)


def call_object(
    assembler: Assembler, function: str, numbers: Sequence[Integer], objects: Sequence[str] = ()
) -> str:
    letters = assembler.bytes(f"{'L' * len(numbers)}{'O' * len(objects)}\0".encode())
    pointers = [f"ptr {x}" for x in (function, letters, *objects)]
    arguments = *pointers[:2], *(f"i64 {n}" for n in numbers), *pointers[2:]
    return python(assembler, "ptr", "PyObject_CallFunction", *arguments, fixed=2)
