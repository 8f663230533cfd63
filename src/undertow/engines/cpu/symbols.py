"""Where compiled code finds the C functions that it calls, and the fields that it reads."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
from typing import Any

from undertow.engines.llvm.assembler import Address

# Offsets in bytes. An object's head is longer in some builds of Python.
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES = (object.__basicsize__ + 8 * k for k in (0, 2, 3))
TUPLE_ITEMS = tuple.__basicsize__
_ABI_VERSION, _NEW_FROM_DESCR = 0, 94  # places in NumPy's table of functions
_MODULES = {
    "blas": "scipy.linalg.cython_blas",
    "lapack": "scipy.linalg.cython_lapack",
    "special": "scipy.special.cython_special",
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _unwrap(capsule: Any) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


@functools.cache
def _numpy_function(place: int) -> int:
    table = _unwrap(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[place])


def numpy_abi() -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_uint)(_numpy_function(_ABI_VERSION))())


def new_array_function() -> int:
    return _numpy_function(_NEW_FROM_DESCR)


@functools.cache
def scipy_function(library: str, name: str, signature: str | None = None) -> int:
    """Zero if SciPy exports no such function."""
    for exported, capsule in importlib.import_module(_MODULES[library]).__pyx_capi__.items():
        if re.sub(r"^__pyx_fuse_[\d_]+", "", exported) == name:
            if signature is None or _capsule_name(capsule).decode() == signature:
                return _unwrap(capsule)
    return 0


def fortran_routine(name: str) -> int:
    return scipy_function("blas", name) or scipy_function("lapack", name)


def special_function(name: str, count: int) -> Address | None:
    """In double precision."""
    signature = f"double ({'double, ' * count}int __pyx_skip_dispatch)"
    name = "psi" if name == "digamma" else name
    find = functools.partial(scipy_function, "special", name, signature)
    return find if find() else None
