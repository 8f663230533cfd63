"""From IR to a callable: write the module, hand its text to LLVM, and load the machine code."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from undertow.engines.cpu import jit
from undertow.engines.cpu.entry import Entry
from undertow.engines.cpu.target import Cpu
from undertow.engines.llvm.assembler import Address
from undertow.engines.llvm.core import Header
from undertow.engines.llvm.environment import Module
from undertow.engines.llvm.lowering import write_module
from undertow.ir.nodes import Function

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Code:
    """Owns the machine code and its workspace. The builtin keeps it alive through its `self`."""

    def __init__(self, library: Any, slots: int) -> None:
        self.library, self.slots = library, slots
        self.definition = _MethodDefinition(b"compiled", library["entry"], _METH_FASTCALL, None)
        # Never freed: a builtin reads its definition as it dies, and that may be after any module.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.definition))
        # Not __del__: in a garbage cycle the library could be unloaded first.
        release = jit.workspace_releaser()
        start = 8 * len(Header)
        finaliser = weakref.finalize(self, lambda: release(library["workspace"] + start, slots, 0))
        finaliser.atexit = False


class Image(NamedTuple):
    """Machine code, with what it takes to load it into any process on this machine."""

    code: bytes
    symbols: dict[str, Address]
    objects: list[Callable[[], Any]]
    slots: int

    def load(self) -> Callable[..., Sequence[Any]]:
        code = _Code(jit.link(self.code, self.symbols, ["entry", "workspace"]), self.slots)
        owned = *(make() for make in self.objects), code
        builtin = _new_builtin(ctypes.addressof(code.definition), owned, None)
        return cast(Callable[..., Sequence[Any]], builtin)


def lower(
    function: Function, contiguous: Sequence[bool], is_observed: bool = False
) -> tuple[str, Module, Cpu]:
    """`function` has been simplified. The first result is the LLVM text."""
    target = Cpu()
    core = write_module(function, contiguous, is_observed, target)
    return Entry(core, target.objects).text(), core.module, target


def compile_function(
    function: Function,
    contiguous: Sequence[bool],
    is_observed: bool = False,
    keep: Callable[[Image], None] = lambda image: None,
) -> Callable[..., Sequence[Any]]:
    """`contiguous` says for each parameter whether its argument will be in C order.

    `is_observed` says that the function is part of a larger one, which may need every bit.
    """
    text, module, target = lower(function, contiguous, is_observed)
    symbols, objects = module.assembler.symbols, target.objects.recipes
    keep(image := Image(jit.compile_text(text), symbols, objects, module.slots))
    return image.load()
