"""CPython's way into a compiled core.

It is a `METH_FASTCALL` builtin. It trusts its arguments, which the guard has checked, and reads
their data straight from the array objects. Its `self` is the tuple of the objects that it needs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from undertow.engines.cpu import callbacks
from undertow.engines.cpu.objects import Objects, call_object, field, python
from undertow.engines.cpu.symbols import ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES, new_array_function
from undertow.engines.llvm import scalars
from undertow.engines.llvm.allocation import SLOT_WORDS
from undertow.engines.llvm.assembler import Assembler, Buffer, Integer
from undertow.engines.llvm.core import OUT_OF_MEMORY, Header, number_at, pack, word
from undertow.engines.llvm.emitter import Emitter
from undertow.ir import control
from undertow.ir.nodes import FLOAT, INT, Value

KEPT_BYTES = 256 << 20  # of workspace, between calls
LONG_WORK = 4096  # elements, from which on the GIL is released


class Entry:
    def __init__(self, core: Emitter, objects: Objects) -> None:
        self.core, self.objects, self.outputs = core, objects, core.core.outputs
        self.function, self.module = core.function, core.module
        self.assembler = assembler = core.module.assembler
        self.python = functools.partial(python, assembler)
        self.arguments: dict[Value, str] = {}
        self.out = assembler.slot(f"[{self.outputs.count} x i64]")
        self.arrays = assembler.slot(f"[{self.outputs.count} x ptr]")  # those made for `out`

    def text(self) -> str:
        """Of the whole module."""
        assembler, params = self.assembler, self.function.params
        given = [self.read(k, param) for k, param in enumerate(params)]
        words = pack(assembler, params, given, [*map(self.core.storage.is_contiguous, params)])
        was_busy = self.take_workspace()
        status, returned = assembler.slot("i64", OUT_OF_MEMORY), assembler.slot("ptr", "null")
        with assembler.when(self.provide_results()):
            thread = self.is_long() and self.python("ptr", "PyEval_SaveThread")
            found = assembler.let(f"call i32 @core(ptr {words}, ptr {self.out}, ptr %workspace)")
            assembler.set("i64", status, assembler.let(f"sext i32 {found} to i64"))
            if thread:
                self.python("void", "PyEval_RestoreThread", f"ptr {thread}")
        status = assembler.get("i64", status)
        with assembler.when(assembler.let(f"icmp eq i64 {status}, 0")):
            self.return_results(returned)
        with assembler.when(assembler.let(f"icmp ne i64 {status}, 0")):
            error = self.python("ptr", "PyErr_Occurred")
            with assembler.when(assembler.let(f"icmp eq ptr {error}, null")):
                raiser = self.objects.made(assembler, callbacks.raiser, self.module.failures)
                call_object(assembler, raiser, [status])
        self.clean_up(was_busy, status)
        assembler.do(f"ret ptr {assembler.get('ptr', returned)}")
        return assembler.module("define ptr @entry(ptr %self, ptr %arguments, i64 %count) nounwind")

    def is_long(self) -> bool:
        plan = self.module.plan
        return any(callee.is_recursive for callee in plan.bodies) or any(
            op.primitive is control.loop
            or any((x.type.size or 0) >= LONG_WORK or x.type.size is None for x in op.operands)
            for function in (plan.function, *plan.bodies.values())
            for op in function.walk()
        )

    def read(self, position: int, param: Value) -> Buffer | str:
        assembler = self.assembler
        x = self.arguments[param] = assembler.get("ptr", word(assembler, "%arguments", position))
        if not param.is_array and param.dtype.kind == "f":
            number = self.python("double", "PyFloat_AsDouble", f"ptr {x}")
            return scalars.convert(assembler, number, FLOAT, param.dtype)
        if not param.is_array:
            number = self.python("i64", "PyLong_AsLongLong", f"ptr {x}")
            return scalars.convert(assembler, number, INT, param.dtype)

        def entry(offset: int, axis: int) -> str:
            return assembler.get("i64", word(assembler, field(assembler, x, offset), axis))

        shape = [
            n if isinstance(n, int) else entry(ARRAY_SHAPE, k) for k, n in enumerate(param.shape)
        ]
        strides = [
            assembler.let(f"sdiv i64 {entry(ARRAY_STRIDES, k)}, {param.dtype.itemsize}")
            for k in range(0 if self.core.storage.is_contiguous(param) else param.ndim)
        ]
        return Buffer(field(assembler, x, ARRAY_DATA), param.dtype, tuple(shape), tuple(strides))

    def take_workspace(self) -> str:
        """Another call may be using the kept one, and a Python may have no GIL. Returns if so."""
        assembler, count = self.assembler, len(Header) + SLOT_WORDS * self.module.slots
        assembler.globals["busy"] = "@busy = internal global i8 0"
        assembler.globals["kept"] = f"@workspace = global [{count} x i64] zeroinitializer"
        flag, spare = (
            assembler.let("atomicrmw xchg ptr @busy, i8 1 acquire"),
            assembler.slot(f"[{count} x i64]"),
        )
        was_busy = assembler.let(f"icmp ne i8 {flag}, 0")
        with assembler.when(was_busy):
            zeros = f"ptr {spare}", "i8 0", f"i64 {8 * count}", "i1 false"
            assembler.call("void", "llvm.memset.p0.i64", *zeros)
        assembler.do(f"%workspace = select i1 {was_busy}, ptr {spare}, ptr @workspace")
        pointers = {Header.OWNER: "%self", Header.RESULTS: self.arrays, Header.STACK: self.out}
        for position in Header:
            type = "ptr" if position in pointers else "i64"
            assembler.set(type, word(assembler, "%workspace", position), pointers.get(position, 0))
        return was_busy

    def provide_results(self) -> str:
        """Makes the arrays of constant size. Returns whether there was memory for them all."""
        assembler, has_all = self.assembler, "true"
        for k, result in self.outputs.provided.items():
            assembler.set("ptr", word(assembler, self.arrays, k), "null")
            if result.type.size is None:
                self.define_provider(k, result)
                continue
            lengths = assembler.bytes(np.array(result.shape, np.int64).tobytes())
            data = self.new_array(assembler, self.arrays, k, result, lengths)
            assembler.set("ptr", word(assembler, self.out, k), data)
            has_all = assembler.let(
                f"and i1 {has_all}, {assembler.let(f'icmp ne ptr {data}, null')}"
            )
        return has_all

    def define_provider(self, position: int, result: Value) -> None:
        assembler, name = self.assembler.another(), f"@provide{position}"
        arrays = assembler.get("ptr", word(assembler, "%workspace", Header.RESULTS))
        gil = python(assembler, "i32", "PyGILState_Ensure")
        data = self.new_array(assembler, arrays, position, result, "%lengths")
        python(assembler, "void", "PyGILState_Release", f"i32 {gil}")
        assembler.do(f"ret ptr {data}")
        assembler.define(name, f"define internal ptr {name}(ptr %workspace, ptr %lengths) nounwind")

    def new_array(
        self, assembler: Assembler, arrays: str, position: int, result: Value, lengths: str
    ) -> str:
        """Puts it among the `arrays`. Returns the address of its data, or null."""
        kind, dtype = (self.objects.kept(assembler, x) for x in (np.ndarray, result.dtype))
        python(assembler, "void", "Py_IncRef", f"ptr {dtype}")  # the constructor takes a reference
        arguments = f"ptr {kind}", f"ptr {dtype}", f"i32 {result.ndim}", f"ptr {lengths}"
        unused = "ptr null", "ptr null", "i32 0", "ptr null"
        array = assembler.call(
            "ptr", "PyArray_NewFromDescr", *arguments, *unused, address=new_array_function
        )
        assembler.set("ptr", word(assembler, arrays, position), array)
        data = assembler.slot("ptr", "null")
        with assembler.when(assembler.let(f"icmp ne ptr {array}, null")):
            assembler.set("ptr", data, field(assembler, array, ARRAY_DATA))
        return assembler.get("ptr", data)

    def array_at(self, position: int) -> str:
        return self.assembler.get("ptr", word(self.assembler, self.arrays, position))

    def return_results(self, returned: str) -> None:
        assembler, results = self.assembler, self.function.results
        values = self.python("ptr", "PyTuple_New", f"i64 {len(results)}")
        done = assembler.name("done")
        for k, result in enumerate(results):
            item = self.boxed_array(k, result) if result.is_array else self.boxed_number(k, result)
            self.python("i32", "PyTuple_SetItem", f"ptr {values}", f"i64 {k}", f"ptr {item}")
            with assembler.when(assembler.let(f"icmp eq ptr {item}, null")):
                self.python("void", "Py_DecRef", f"ptr {values}")
                assembler.do(f"br label {done}")
                assembler.start(assembler.name("unreachable"))
        assembler.set("ptr", returned, values)
        assembler.do(f"br label {done}")
        assembler.start(done)

    def boxed_number(self, position: int, result: Value) -> str:
        assembler, kind = self.assembler, result.dtype.kind
        number = assembler.load(number_at(assembler, self.out, position, result.dtype))
        number = scalars.convert(assembler, number, result.dtype, FLOAT if kind == "f" else INT)
        if kind == "f":
            return self.python("ptr", "PyFloat_FromDouble", f"double {number}")
        name = "PyLong_FromLongLong" if kind == "i" else "PyLong_FromUnsignedLongLong"
        return self.python("ptr", name, f"i64 {number}")

    def boxed_array(self, position: int, result: Value) -> str:
        """A new reference."""
        outputs, aliasing = self.outputs, self.core.aliasing
        if result not in outputs.described:
            array = self.arguments.get(result) or self.array_at(outputs.own.get(result, position))
            self.python("void", "Py_IncRef", f"ptr {array}")
            return array
        sites = aliasing.sites(result)
        owners = [x for site, x in self.arguments.items() if site in sites]
        owners += [self.array_at(k) for site, k in outputs.own.items() if site in sites]
        others = [
            x for x in outputs.described if x is not result and aliasing.may_overlap(x, result)
        ]
        words = [number for x in (result, *others) for number in self.descriptor(x)]
        types = [x.type.portable for x in (result, *others)]
        export = self.objects.made(self.assembler, callbacks.exporter, types)
        return call_object(self.assembler, export, words, owners)

    def descriptor(self, result: Value) -> Sequence[Integer]:
        assembler, start = self.assembler, self.outputs.described[result]
        places = (word(assembler, self.out, start + k) for k in range(1 + 2 * result.ndim))
        return [assembler.get("i64", place) for place in places]

    def clean_up(self, was_busy: str, status: str) -> None:
        assembler = self.assembler
        for position in self.outputs.provided:
            self.python("void", "Py_DecRef", f"ptr {self.array_at(position)}")
        if self.module.slots:
            ran_out = assembler.let(f"icmp eq i64 {status}, {OUT_OF_MEMORY}")
            keeps_nothing = assembler.let(f"or i1 {was_busy}, {ran_out}")
            budget = assembler.let(f"select i1 {keeps_nothing}, i64 0, i64 {KEPT_BYTES}")
            slots = f"ptr {word(assembler, '%workspace', len(Header))}"
            assembler.call("void", "ut_release", slots, f"i64 {self.module.slots}", f"i64 {budget}")
        with assembler.when(assembler.let(f"xor i1 {was_busy}, true")):
            assembler.do("store atomic i8 0, ptr @busy release, align 1")
