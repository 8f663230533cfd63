"""The compiled function's side of CPython's calling convention.

It is a `METH_FASTCALL` builtin. It trusts its arguments, which the guard has checked, and reads
their data straight from the array objects. Its `self` is a tuple of the objects that it needs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.engines.cpu import callbacks
from undertow.engines.cpu.symbols import (
    ARRAY_DATA,
    ARRAY_SHAPE,
    ARRAY_STRIDES,
    TUPLE_ITEMS,
    new_array_function,
    python_function,
)
from undertow.engines.llvm import scalars
from undertow.engines.llvm.assembler import Buffer, Integer
from undertow.engines.llvm.environment import Environment
from undertow.errors import CheckFailed, Location
from undertow.ir import control, memory
from undertow.ir.nodes import FLOAT, INT, Value

SLOT_WORDS = 4  # as in runtime.ll
FIXED_SIZE = "<fixed size>"  # known only once all the code is written
KEPT_BYTES = 256 << 20  # of workspace, between calls
LONG_WORK = 4096  # elements, from which on the GIL is released
INLINE_DATA = 4096  # bytes
_OUT_OF_MEMORY, _RAISED = -1, -2
_OWN_BITS, _ALL_BITS = 40, 63  # past the first, deferred checks with one reason share a bit
_SLOT_COUNT = "<slot count>"


class Interface:
    def __init__(self, environment: Environment) -> None:
        self.environment, self.assembler = environment, environment.assembler
        self.function = environment.function
        self.objects: list[Any] = []
        self.workspace = self.thread = self.was_busy = ""
        self.status = self.assembler.slot("i64", 0)  # 1 + the position of a failed check's reason
        self.suspicions = self.assembler.slot("i64", 0)  # one bit for each deferred check
        self.returned = self.assembler.slot("ptr")
        self.deferred: list[int] = []
        self.arguments: dict[Value, str] = {}
        self.results: dict[Value, str] = {}  # slots for the result arrays
        self.releases_gil = any(
            op.primitive is control.loop
            or any((x.type.size or 0) >= LONG_WORK or x.type.size is None for x in op.operands)
            for op in self.function.walk()
        )

    def python(self, returns: str, name: str, *arguments: str, fixed: int | None = None) -> str:
        return self.assembler.call(
            returns, name, *arguments, address=python_function(name), fixed=fixed
        )

    def keep(self, x: Any) -> int:
        self.objects.append(x)
        return len(self.objects) - 1

    def object_at(self, position: Integer) -> str:
        items = self.assembler.offset("%self", "i8", TUPLE_ITEMS)
        return self.assembler.get("ptr", self.assembler.offset(items, "ptr", position))

    def field(self, array: str, offset: int) -> str:
        return self.assembler.get("ptr", self.assembler.offset(array, "i8", offset))

    def constant_data(self, data: Any) -> str:
        if data.nbytes <= INLINE_DATA:
            return self.assembler.bytes(data.tobytes())
        return self.field(self.object_at(self.keep(np.ascontiguousarray(data))), ARRAY_DATA)

    def enter(self) -> None:
        assembler = self.assembler
        for k, param in enumerate(self.function.params):
            argument = self.arguments[param] = assembler.get(
                "ptr", assembler.offset("%arguments", "ptr", k)
            )
            if param.is_array:
                self.environment.buffers[param] = self.read_array(argument, param)
            else:
                self.environment.scalars[param] = self.read_number(argument, param)
        # Another call may be using the kept workspace, and a Python may have no GIL.
        flag = assembler.let("atomicrmw xchg ptr @busy, i8 1 acquire")
        self.was_busy = assembler.let(f"icmp ne i8 {flag}, 0")
        spare = assembler.slot(f"[{_SLOT_COUNT} x [{SLOT_WORDS} x i64]]")
        with assembler.when(self.was_busy):
            assembler.call(
                "void",
                "llvm.memset.p0.i64",
                f"ptr {spare}",
                "i8 0",
                f"i64 {assembler.multiply(_SLOT_COUNT, 8 * SLOT_WORDS)}",
                "i1 false",
            )
        self.workspace = assembler.let(f"select i1 {self.was_busy}, ptr {spare}, ptr @workspace")
        for result in dict.fromkeys(map(memory.root, self.function.results)):
            if self.is_own_result(result):
                self.results[result] = assembler.slot("ptr", "null")
                if result.type.size is not None:
                    self.new_result(result, result.shape)  # type: ignore[arg-type]
        if self.releases_gil:
            self.thread = self.python("ptr", "PyEval_SaveThread")
        self.check_alignment()

    def check_alignment(self) -> None:
        """LLVM and BLAS rely on it. For a contiguous array it costs less here than in the guard."""
        assembler, excess = self.assembler, "0"
        for param in self.function.params:
            if param.is_array:
                pointer = self.environment.buffers[param].pointer
                address = assembler.let(f"ptrtoint ptr {pointer} to i64")
                low_bits = assembler.let(f"and i64 {address}, {param.dtype.alignment - 1}")
                excess = assembler.let(f"or i64 {excess}, {low_bits}")
        is_aligned = assembler.let(f"icmp eq i64 {excess}, 0")
        self.check(is_aligned, "an array is not aligned in memory", None, deferred=False)

    def read_number(self, number: str, param: Value) -> str:
        if param.dtype.kind == "f":
            value = self.python("double", "PyFloat_AsDouble", f"ptr {number}")
            return scalars.convert(self.assembler, value, FLOAT, param.dtype)
        value = self.python("i64", "PyLong_AsLongLong", f"ptr {number}")
        return scalars.convert(self.assembler, value, INT, param.dtype)

    def read_array(self, array: str, param: Value) -> Buffer:
        assembler = self.assembler

        def entry(offset: int, axis: int) -> str:
            return assembler.get("i64", assembler.offset(self.field(array, offset), "i64", axis))

        shape = tuple(
            n if isinstance(n, int) else entry(ARRAY_SHAPE, k) for k, n in enumerate(param.shape)
        )
        strides: tuple[Integer, ...] = assembler.dense_strides(shape)
        if not self.environment.storage.is_contiguous(param):
            strides = tuple(
                assembler.let(f"sdiv i64 {entry(ARRAY_STRIDES, k)}, {param.dtype.itemsize}")
                for k in range(param.ndim)
            )
        return Buffer(
            self.field(array, ARRAY_DATA), param.dtype, shape, strides, self.environment.tag(param)
        )

    @functools.cached_property
    def _returned(self) -> set[Value]:
        return {
            site
            for result in self.function.results
            for site in self.environment.aliasing.sites(result)
        }

    def is_returned(self, site: Value) -> bool:
        return site in self._returned

    def is_own_result(self, value: Value) -> bool:
        """Whether it can be computed straight into the array that the caller gets."""
        is_new = (
            value.is_array
            and value.op is not None
            and self.environment.aliasing.sites(value) == {value}
        )
        return (
            is_new
            and value.block is self.function
            and value in map(memory.root, self.function.results)
        )

    def new_result(self, result: Value, shape: Sequence[Integer]) -> None:
        assembler = self.assembler
        lengths = assembler.slot(f"[{len(shape)} x i64]")
        for k, n in enumerate(shape):
            assembler.set("i64", assembler.offset(lengths, "i64", k), n)
        kind, dtype = (self.object_at(self.keep(x)) for x in (np.ndarray, result.dtype))
        self.python("void", "Py_IncRef", f"ptr {dtype}")  # the constructor takes a reference
        arguments = (
            f"ptr {kind}",
            f"ptr {dtype}",
            f"i32 {len(shape)}",
            f"ptr {lengths}",
            "ptr null",
            "ptr null",
            "i32 0",
            "ptr null",
        )
        array = assembler.call(
            "ptr", "PyArray_NewFromDescr", *arguments, address=new_array_function()
        )
        assembler.set("ptr", self.results[result], array)

    def result_memory(self, result: Value, shape: Sequence[Integer]) -> str:
        if result.type.size is None:
            gil = self.python("i32", "PyGILState_Ensure")
            self.new_result(result, shape)
            self.python("void", "PyGILState_Release", f"i32 {gil}")
        array = self.assembler.get("ptr", self.results[result])
        self.require_memory(array)
        return self.field(array, ARRAY_DATA)

    def stop_unless(self, condition: str, status: Integer) -> None:
        assembler = self.assembler
        stop, go_on = assembler.name("stop"), assembler.name("ok")
        likely = assembler.call("i1", "llvm.expect.i1", f"i1 {condition}", "i1 true")
        assembler.do(f"br i1 {likely}, label {go_on}, label {stop}")
        assembler.start(stop)
        assembler.set("i64", self.status, status)
        assembler.do("br label %stopped")
        assembler.start(go_on)

    def require_memory(self, pointer: str) -> None:
        self.stop_unless(self.assembler.let(f"icmp ne ptr {pointer}, null"), _OUT_OF_MEMORY)

    def stop_if_raised(self, has_succeeded: str) -> None:
        self.stop_unless(has_succeeded, _RAISED)

    def check(self, condition: str, reason: str, location: Location | None, deferred: bool) -> None:
        assembler, reasons = self.assembler, [self.objects[k][0] for k in self.deferred]
        shares_a_bit = len(reasons) > _OWN_BITS and reason in reasons
        bit = reasons.index(reason) if shares_a_bit else len(reasons)
        if not deferred or bit == _ALL_BITS:
            self.stop_unless(condition, 1 + self.keep((reason, location)))
            return
        # The bits are only gathered, so that the loop around the check can vectorise.
        if not shares_a_bit:
            self.deferred.append(self.keep((reason, location)))
        flag = assembler.let(f"select i1 {condition}, i64 0, i64 {1 << bit}")
        assembler.set(
            "i64",
            self.suspicions,
            assembler.let(f"or i64 {assembler.get('i64', self.suspicions)}, {flag}"),
        )

    def stop_if_failed(self) -> None:
        """Even before the first deferred check: in a loop, a later one has run on earlier trips."""
        bits = self.assembler.get("i64", self.suspicions)
        self.stop_unless(self.assembler.let(f"icmp eq i64 {bits}, 0"), 0)

    def descriptor(self, buffer: Buffer) -> list[str]:
        address = self.assembler.let(f"ptrtoint ptr {buffer.pointer} to i64")
        return [f"i64 {n}" for n in (address, *buffer.shape, *buffer.strides)]

    def call_python(self, function: Any, numbers: list[str], objects: Sequence[str] = ()) -> str:
        letters = self.assembler.bytes(f"{'L' * len(numbers)}{'O' * len(objects)}\0".encode())
        callee = self.object_at(self.keep(function))
        return self.python(
            "ptr",
            "PyObject_CallFunction",
            f"ptr {callee}",
            f"ptr {letters}",
            *numbers,
            *(f"ptr {x}" for x in objects),
            fixed=2,
        )

    def boxed(self, result: Value) -> str:
        """A new reference to the Python object for a result."""
        assembler, environment = self.assembler, self.environment
        if result in self.results or (result in self.arguments and result.is_array):
            array = self.arguments.get(result) or assembler.get("ptr", self.results[result])
            self.python("void", "Py_IncRef", f"ptr {array}")
            return array
        if result.is_array:
            sites = environment.aliasing.sites(result)
            owners = [x for site, x in self.arguments.items() if site in sites]
            owners += [assembler.get("ptr", x) for site, x in self.results.items() if site in sites]
            others = dict.fromkeys(
                x for x in self.function.results if x.is_array and x is not result
            )
            arrays = [result, *(x for x in others if environment.aliasing.may_overlap(x, result))]
            words = [word for x in arrays for word in self.descriptor(environment.buffers[x])]
            return self.call_python(callbacks.exporter(arrays), words, owners)
        wide = FLOAT if result.dtype.kind == "f" else INT
        number = scalars.convert(assembler, environment.scalar(result), result.dtype, wide)
        if wide == FLOAT:
            return self.python("ptr", "PyFloat_FromDouble", f"double {number}")
        return self.python(
            "ptr",
            "PyLong_FromLongLong" if result.dtype.kind == "i" else "PyLong_FromUnsignedLongLong",
            f"i64 {number}",
        )

    def _return(self, value: str) -> None:
        self.assembler.set("ptr", self.returned, value)
        self.assembler.do("br label %exit")

    def _clean_up(self) -> None:
        assembler = self.assembler
        assembler.start("%exit")
        for slot in self.results.values():
            self.python("void", "Py_DecRef", f"ptr {assembler.get('ptr', slot)}")
        status = assembler.get("i64", self.status)
        ran_out = assembler.let(f"icmp eq i64 {status}, {_OUT_OF_MEMORY}")
        keeps_nothing = assembler.let(f"or i1 {self.was_busy}, {ran_out}")
        budget = assembler.let(f"select i1 {keeps_nothing}, i64 0, i64 {KEPT_BYTES}")
        assembler.call(
            "void", "ut_release", f"ptr {self.workspace}", f"i64 {_SLOT_COUNT}", f"i64 {budget}"
        )
        with assembler.when(assembler.let(f"xor i1 {self.was_busy}, true")):
            assembler.do("store atomic i8 0, ptr @busy release, align 1")
        assembler.do("ret ptr " + assembler.get("ptr", self.returned))

    def _take_gil(self) -> None:
        if self.releases_gil:
            self.python("void", "PyEval_RestoreThread", f"ptr {self.thread}")

    def leave(self, slots: int, fixed_bytes: int) -> str:
        """The module's text, given the size of the workspace."""
        assembler, results = self.assembler, self.function.results
        self.stop_if_failed()
        self._take_gil()
        values = self.python("ptr", "PyTuple_New", f"i64 {len(results)}")
        for k, result in enumerate(results):
            item = self.boxed(result)
            self.python("i32", "PyTuple_SetItem", f"ptr {values}", f"i64 {k}", f"ptr {item}")
            with assembler.when(assembler.let(f"icmp eq ptr {item}, null")):
                self.python("void", "Py_DecRef", f"ptr {values}")
                self._return("null")
                assembler.start(assembler.name("unreachable"))
        self._return(values)

        assembler.start("%stopped")
        self._take_gil()
        numbers = [f"i64 {assembler.get('i64', slot)}" for slot in (self.status, self.suspicions)]
        with assembler.when(
            assembler.let(f"icmp eq ptr {self.python('ptr', 'PyErr_Occurred')}, null")
        ):
            self.call_python(functools.partial(_raise, self.objects, self.deferred), numbers)
        self._return("null")
        self._clean_up()

        assembler.globals["busy"] = "@busy = internal global i8 0"
        assembler.globals["workspace"] = (
            f"@workspace = global [{slots * SLOT_WORDS} x i64] zeroinitializer"
        )
        text = assembler.module("define ptr @entry(ptr %self, ptr %arguments, i64 %count) nounwind")
        return text.replace(_SLOT_COUNT, str(slots)).replace(FIXED_SIZE, str(fixed_bytes))


def _raise(objects: list[Any], deferred: list[int], status: int, suspicions: int) -> None:
    if suspicions:  # the earliest, as it may be the cause of the others
        raise CheckFailed(*objects[deferred[(suspicions & -suspicions).bit_length() - 1]])
    if status == _OUT_OF_MEMORY:
        raise MemoryError(
            "compiled code could not allocate an array, or the values that a loop saves for the "
            "reverse pass. To save fewer, pass memory_limit=<bytes> to grad or value_and_grad"
        )
    raise CheckFailed(*objects[status - 1])
