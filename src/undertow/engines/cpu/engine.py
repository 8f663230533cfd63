"""From IR to a callable: expand, simplify, lower, and hand the text to LLVM."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

from undertow.engines.cpu import jit
from undertow.engines.llvm.lowering import Lowering
from undertow.engines.schedule.contraction import AddProducts, TransposeProducts
from undertow.engines.schedule.copies import ExplicitCopies
from undertow.engines.schedule.stencils import GatherStencils
from undertow.ir import memory
from undertow.ir.nodes import Function
from undertow.primitives.linalg import matmul
from undertow.transforms.expand import expand
from undertow.transforms.optimise.freeze import freeze
from undertow.transforms.optimise.simplify import simplify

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
        weakref.finalize(self, lambda: release(library["workspace"], slots, 0)).atexit = False


def lower(
    function: Function, contiguous: Sequence[bool], is_observed: bool = False
) -> tuple[str, Lowering]:
    """`function` has been simplified. Passes that would find nothing are skipped."""
    if (expanded := expand(function)) is not function:
        function = simplify(freeze(expanded))
    if function.has(matmul) and (transposing := TransposeProducts(function)).products:
        function = simplify(transposing.run(function))
    given = function
    if function.has(matmul) and function.has(memory.accumulate):
        function = AddProducts(function).run(function)
    if (gathering := GatherStencils(function)).groups:
        function = gathering.run(function)
    if function is not given:
        function = simplify(function)
    if function.has(memory.store, memory.accumulate, memory.reshape, memory.append):
        function = ExplicitCopies(function, contiguous).run(function)
    lowering = Lowering(function, contiguous, is_observed)
    return lowering.module(), lowering


def compile_function(
    function: Function, contiguous: Sequence[bool], is_observed: bool = False
) -> Callable[..., Sequence[Any]]:
    """`contiguous` says for each parameter whether its argument will be in C order.

    `is_observed` says that the function is part of a larger one, which may need every bit.
    """
    text, lowering = lower(function, contiguous, is_observed)
    library = jit.load(text, lowering.assembler.symbols, ["entry", "workspace"])
    code = _Code(library, lowering.allocator.slots)
    owned = *lowering.interface.objects, code
    builtin = _new_builtin(ctypes.addressof(code.definition), owned, None)
    return cast(Callable[..., Sequence[Any]], builtin)
