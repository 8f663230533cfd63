"""Hands the chunks of a kernel or of a loop to the pool of threads in threads.ll."""

from __future__ import annotations

import ctypes
import functools
import os
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from undertow.engines.cpu import jit
from undertow.engines.cpu.symbols import python_function
from undertow.engines.llvm.assembler import Address, Assembler, Integer
from undertow.engines.llvm.core import RAISED

MOST_THREADS = 256
PARAMETERS = ["ptr %context", "ptr %claims", "ptr %verdict", "i64 %thread"]  # of a job's body
_WORKER_BYTES = 128
_FROM_PYTHON = ("start_new_thread", "allocate_lock", "acquire_lock", "release_lock")


def _thread_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit) if limit.isdigit() and int(limit) else available or 1, MOST_THREADS)


THREAD_COUNT = ctypes.c_int64(_thread_count())
_POOL = ctypes.create_string_buffer(_WORKER_BYTES * (MOST_THREADS + 1))
if hasattr(os, "register_at_fork"):  # a child has none of the threads, and hires its own
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_POOL, 0, len(_POOL)))


@functools.cache
def _library() -> Any:
    text = string.Template(jit.source("threads.ll"))
    symbols: dict[str, Address] = {
        "ut_pool": lambda: -(-ctypes.addressof(_POOL) // _WORKER_BYTES) * _WORKER_BYTES,
        "ut_thread_count": lambda: ctypes.addressof(THREAD_COUNT),
        **{
            name: functools.partial(python_function, name)
            for name in (f"PyThread_{ending}" for ending in _FROM_PYTHON)
        },
    }
    filled = text.substitute(clock=time.CLOCK_MONOTONIC, raised=RAISED)
    library = jit.load(filled, symbols, ["ut_parallel", "ut_claim"])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, _POOL)))  # the threads outlive Python
    return library


def _exported(name: str) -> int:
    return int(_library()[name])


def _call(assembler: Assembler, name: str, *arguments: str) -> str:
    return assembler.call("i64", name, *arguments, address=functools.partial(_exported, name))


class Job:
    """A function for each thread to run, in which the captured values keep their names."""

    def __init__(self, assembler: Assembler, captured: dict[str, str]) -> None:
        self.assembler, self.name = assembler, "@" + assembler.name("job")[1:]
        self.captured = {name: type for name, type in captured.items() if name.startswith("%")}

    def run(self, chunks: Integer, deadline: str = "null") -> str:
        """Returns the status."""
        assembler = self.assembler
        context = assembler.slot(f"[{len(self.captured)} x i64]")
        for k, (value, type) in enumerate(self.captured.items()):
            assembler.set(type, assembler.offset(context, "i64", k), value)
        pointers = f"ptr {self.name}", f"ptr {context}"
        return _call(assembler, "ut_parallel", *pointers, f"i64 {chunks}", f"ptr {deadline}")

    def unpack(self, assembler: Assembler) -> None:
        for k, (value, type) in enumerate(self.captured.items()):
            assembler.do(f"{value} = load {type}, ptr {assembler.offset('%context', 'i64', k)}")

    @contextmanager
    def each_chunk(self, assembler: Assembler) -> Iterator[str]:
        assembler.do(f"br label {(claim := assembler.name('claim'))}")
        assembler.start(claim)
        chunk = _call(assembler, "ut_claim", "ptr %claims")
        run, done = assembler.name("run"), assembler.name("done")
        assembler.do(
            f"br i1 {assembler.let(f'icmp sge i64 {chunk}, 0')}, label {run}, label {done}"
        )
        assembler.start(run)
        yield chunk
        assembler.do(f"br label {claim}")
        assembler.start(done)

    def define(self, assembler: Assembler, status: Integer) -> None:
        assembler.do(f"ret i32 {status}")
        header = f"define internal i32 {self.name}({', '.join(PARAMETERS)}) nounwind noinline"
        assembler.define(self.name, header)


@contextmanager
def for_each_chunk(
    assembler: Assembler, captured: dict[str, str], chunks: Integer
) -> Iterator[str]:
    """For code that cannot fail, and needs no workspace."""
    job = Job(assembler, captured)
    job.run(chunks)
    outer, assembler.entry, assembler.lines = (assembler.entry, assembler.lines), [], []
    job.unpack(assembler)
    with job.each_chunk(assembler) as chunk:
        yield chunk
    job.define(assembler, 0)
    assembler.entry, assembler.lines = outer
