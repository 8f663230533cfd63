"""Optimises LLVM text, and loads the machine code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import llvmlite
import llvmlite.binding as binding

from undertow.engines.cpu import cache
from undertow.engines.cpu.symbols import python_function
from undertow.engines.llvm.assembler import Address
from undertow.ir.verifier import VERIFY

RUNTIME_FUNCTIONS = (
    "ut_reserve",
    "ut_rotate",
    "ut_bump",
    "ut_reset",
    "ut_release",
    "ut_power",
    "ut_poll",
    "ut_now",
)
_RUNTIME_NEEDS = ("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals")
LIBRARIES_PER_LINKER = 16
# llvmlite takes this for each of its calls. A target machine serves one compilation at a time,
# so we hold it for longer. A fork waits for it, or the child might inherit it locked.
# It is private, which is one reason why pyproject.toml admits a single series of llvmlite.
_lock = binding.ffi.lib._lock._lock
_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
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
def has_fused_multiply_add() -> bool:
    is_arm = binding.get_process_triple().startswith(("aarch64", "arm64"))
    return is_arm or bool(binding.get_host_cpu_features().get("fma"))


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KB for each library that it ever had. It is freed with the last of them."""
    return binding.create_lljit_compiler(target_machine(0), use_jit_link=True)


def parse(text: str) -> Any:
    machine = target_machine()
    module = binding.parse_assembly(
        f'target datalayout = "{machine.target_data}"\n{text}', binding.create_context()
    )
    module.triple = machine.triple
    if VERIFY:
        module.verify()
    return module


def _tuned(text: str) -> str:
    """Asks for generic x86 tuning, which unrolls less: as fast to run, and quicker to compile."""
    if not target_machine().triple.startswith("x86_64"):
        return text
    # Processors from before this extension lower their clock for the widest vectors.
    width = 512 if binding.get_host_cpu_features().get("avx512vbmi2") else 256
    attributes = f'"tune-cpu"="generic" "prefer-vector-width"="{width}"'
    return re.sub(r"(?m)^(define .*) \{$", rf"\1 {attributes} {{", text)


def optimised(text: str) -> Any:
    with _lock:
        module = parse(_tuned(text))
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        # LLVM 22's straight-line vectoriser can move a gather above the stores that it reads.
        tuning.slp_vectorization = False
        builder = binding.create_pass_builder(target_machine(), tuning)
        _run(builder.getModulePassManager(), module, builder)
        _inline_late(module, builder)
        return module


def _inline_late(module: Any, builder: Any) -> None:
    late = [function for function in module.functions if function.linkage.name == "weak_any"]
    for function in late:
        function.linkage = "internal"
        function.add_function_attribute("alwaysinline")
    if late:
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        _run(passes, module, builder)


def _run(passes: Any, module: Any, builder: Any) -> None:
    passes.run(module, builder)
    # The method that llvmlite finds first does nothing, which leaks each pass and its tables.
    binding.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()


def source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


@functools.cache
def toolchain() -> str:
    """All that decides the machine code, beside the text. This file holds the options."""
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    versions = llvmlite.__version__, binding.llvm_version_info
    return repr((binding.get_default_triple(), processor, versions, source("jit.py")))


def _machine_code(text: str, optimise: bool) -> bytes:
    def build() -> bytes:
        module = optimised(text) if optimise else parse(text)
        return bytes(target_machine(2 if optimise else 0).emit_object(module))

    return cache.fetch(f"{toolchain()}{optimise}{text}".encode(), build)


def _link(code: bytes, symbols: Mapping[str, int], exports: Sequence[str]) -> Any:
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in symbols.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    number = next(_numbers)
    return library.link(_linker(number // LIBRARIES_PER_LINKER), f"undertow{number}")


@functools.cache
def _runtime() -> Any:
    symbols = {name: python_function(name) for name in _RUNTIME_NEEDS}
    return _link(_machine_code(source("runtime.ll"), optimise=False), symbols, RUNTIME_FUNCTIONS)


def load_runtime() -> dict[str, int]:
    """The addresses of the functions in runtime.ll, which is linked once and stays."""
    with _lock:
        return {name: _runtime()[name] for name in RUNTIME_FUNCTIONS}


def compile_text(text: str) -> bytes:
    with _lock:
        return _machine_code(text, optimise=True)


def link(code: bytes, symbols: Mapping[str, Address], exports: Sequence[str]) -> Any:
    """The exported addresses, by name. The code lives as long as the result does."""
    addresses = {name: find() for name, find in symbols.items()}
    with _lock:
        return _link(code, {**load_runtime(), **addresses}, exports)


def load(text: str, symbols: Mapping[str, Address], exports: Sequence[str]) -> Any:
    return link(compile_text(text), symbols, exports)


def workspace_releaser() -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(
        load_runtime()["ut_release"]
    )
