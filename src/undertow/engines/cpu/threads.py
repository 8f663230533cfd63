"""Spreads a large kernel over threads.

The work is cut into chunks by its size alone, and partial totals are combined in order. So the
result is the same for any number of threads.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from undertow.engines.cpu import jit
from undertow.engines.llvm.assembler import Assembler, Integer

CHUNKS = 32
WORK_PER_THREAD = 2_500_000  # cheap operations. Less does not repay starting one.


def _thread_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(limit) if limit.isdigit() and int(limit) else available or 1


THREAD_COUNT = ctypes.c_int64(_thread_count())


def _address_of_the_count() -> int:
    return ctypes.addressof(THREAD_COUNT)


def plan_chunks(assembler: Assembler, work: Integer) -> tuple[str, str]:
    """How many chunks to make, and how many threads they are worth."""
    worthwhile = assembler.let(f"sdiv i64 {work}, {WORK_PER_THREAD}")
    is_large = assembler.let(f"icmp sgt i64 {worthwhile}, 1")
    threads = assembler.call("i64", "llvm.smin.i64", f"i64 {worthwhile}", f"i64 {CHUNKS}")
    return assembler.let(f"select i1 {is_large}, i64 {CHUNKS}, i64 1"), threads


@contextmanager
def for_each_chunk(
    assembler: Assembler, captured: dict[str, str], chunks: str, threads: str
) -> Iterator[str]:
    """The body becomes a function, in which the captured values keep their names and types."""
    captured = {name: type for name, type in captured.items() if name.startswith("%")}
    context, name = assembler.slot(f"[{len(captured)} x i64]"), "@" + assembler.name("chunk")[1:]
    for k, (value, type) in enumerate(captured.items()):
        assembler.set(type, assembler.offset(context, "i64", k), value)
    assembler.do(f"call void @ut_parallel(ptr {name}, ptr {context}, i64 {chunks}, i64 {threads})")
    assembler.globals["threads"] = jit.source("threads.ll")
    assembler.symbols["ut_thread_count"] = _address_of_the_count

    with assembler.apart(name, ["ptr %context", "i64 %chunk"]):
        for k, (value, type) in enumerate(captured.items()):
            assembler.do(f"{value} = load {type}, ptr {assembler.offset('%context', 'i64', k)}")
        yield "%chunk"
