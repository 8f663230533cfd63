"""The addresses of the C functions that compiled code calls."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
from typing import Any

_NEW_FROM_DESCR = 94  # its place in NumPy's table, which is part of NumPy's stable ABI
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
def new_array_function() -> int:
    table = _unwrap(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[_NEW_FROM_DESCR])


@functools.cache
def scipy_function(library: str, name: str, signature: str | None = None) -> int:
    """Zero if SciPy exports no such function."""
    for exported, capsule in importlib.import_module(_MODULES[library]).__pyx_capi__.items():
        if re.sub(r"^__pyx_fuse_[\d_]+", "", exported) == name:
            if signature is None or _capsule_name(capsule).decode() == signature:
                return _unwrap(capsule)
    return 0
