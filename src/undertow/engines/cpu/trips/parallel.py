"""Writes a `parallel` loop as a job. Each thread has a workspace and checks of its own."""

from __future__ import annotations

from undertow.engines.cpu import threads
from undertow.engines.llvm.allocation import SLOT_WORDS
from undertow.engines.llvm.assembler import register_type
from undertow.engines.llvm.core import Header, word
from undertow.engines.llvm.lowering import Lowering
from undertow.ir.closing import free_values
from undertow.ir.nodes import INT_BOUNDS, Block, Op


def _captured(emitter: Lowering, body: Block) -> dict[str, str]:
    found: dict[str, str] = {}
    for x in free_values(body, emitter.storage.path[body][:-1]):
        if not x.is_array:
            found[emitter.scalar(x)] = register_type(x.dtype)
            continue
        buffer = emitter.buffers[x]
        found |= {buffer.pointer: "ptr"} | {str(n): "i64" for n in (*buffer.shape, *buffer.strides)}
    return found


def write_parallel(emitter: Lowering, loop: Op) -> None:
    (body,), core, count = loop.blocks, emitter.core, emitter.integer(loop.operands[0])
    core.stop_if_failed()
    caller = emitter.assembler.let("getelementptr i8, ptr %workspace, i64 0")
    job = threads.Job(emitter.assembler, {**_captured(emitter, body), caller: "ptr"})
    status = job.run(count, core.header(Header.DEADLINE))
    core.stop_unless(emitter.assembler.let(f"icmp eq i64 {status}, 0"), status)
    emitter.scalars[loop.results[0]] = str(count)
    emitter.interrupts.look()
    emitter.module.postponed.append(_Worker(emitter, job, caller, body).finish)


class _Worker:
    def __init__(self, emitter: Lowering, job: threads.Job, caller: str, body: Block) -> None:
        self.job, self.own = job, emitter.for_another_thread()
        assembler, core = self.own.assembler, self.own.core
        job.unpack(assembler)
        # Only the calling thread may ask Python for signals.
        places = word(assembler, caller, Header.DEADLINE), assembler.slot("i64", INT_BOUNDS[1])
        is_caller = assembler.let("icmp eq i64 %thread, 0")
        deadline = assembler.let(f"select i1 {is_caller}, ptr {places[0]}, ptr {places[1]}")
        assembler.set("i64", core.header(Header.DEADLINE), assembler.get("i64", deadline))
        owner = assembler.get("ptr", word(assembler, caller, Header.OWNER))
        pointers = {Header.OWNER: owner, Header.VERDICT: "%verdict", Header.STACK: "%workspace"}
        for field, pointer in pointers.items():
            assembler.set("ptr", core.header(field), pointer)
        with self.own.allocator.frame():
            with job.each_chunk(assembler) as chunk:
                self.own.scalars[body.params[0]] = chunk
                self.own.block(body)
                self.own.interrupts.look()
            self.status = core.conclude()
        assembler.set("i64", deadline, assembler.get("i64", core.header(Header.DEADLINE)))

    def finish(self) -> None:
        """Once the size of a workspace is known. Subroutines use their usual slots in it."""
        assembler, module = self.own.assembler, self.own.module
        slots = word(assembler, "%workspace", len(Header))
        assembler.call("void", "ut_release", f"ptr {slots}", f"i64 {module.slots}", "i64 0")
        type = f"[{len(Header) + SLOT_WORDS * module.slots} x i64]"
        assembler.entry[:0] = [
            f"%workspace = alloca {type}",
            f"store {type} zeroinitializer, ptr %workspace",
        ]
        self.job.define(assembler, self.status)
