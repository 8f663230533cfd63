"""Optimises LLVM text, and loads the machine code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import llvmlite.binding as binding

RUNTIME_FUNCTIONS = ("ut_reserve", "ut_rotate", "ut_bump", "ut_reset", "ut_release", "ut_power")
_lock = threading.RLock()  # a target machine serves one compilation at a time
_numbers = itertools.count()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def target_machine(level: int = 2) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
        level,
        "pic",
        "small",
    )


@functools.cache
def _linker() -> Any:
    return binding.create_lljit_compiler(target_machine(0), use_jit_link=True)


def parse(text: str) -> Any:
    machine = target_machine()
    module = binding.parse_assembly(
        f'target datalayout = "{machine.target_data}"\n{text}', binding.create_context()
    )
    module.triple = machine.triple
    module.verify()
    return module


def optimised(text: str) -> Any:
    with _lock:
        module = parse(text)
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = True
        builder = binding.create_pass_builder(target_machine(), tuning)
        builder.getModulePassManager().run(module, builder)
        return module


def _link(code: bytes, symbols: Mapping[str, int], exports: Sequence[str]) -> Any:
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in symbols.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    return library.link(_linker(), f"undertow{next(_numbers)}")


@functools.cache
def runtime() -> Any:
    text = resources.files("undertow.native").joinpath("runtime.ll").read_text()
    return _link(target_machine(0).emit_object(parse(text)), {}, RUNTIME_FUNCTIONS)


def load(text: str, symbols: Mapping[str, int], exports: Sequence[str]) -> Any:
    """The exported addresses, by name. The code lives as long as the result does."""
    with _lock:
        helpers = {name: runtime()[name] for name in RUNTIME_FUNCTIONS}
        return _link(target_machine().emit_object(optimised(text)), {**helpers, **symbols}, exports)


def workspace_releaser() -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(
        runtime()["ut_release"]
    )
