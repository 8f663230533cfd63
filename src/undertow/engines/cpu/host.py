"""Checks what compiled code assumes of this process. docs/contributing.md lists it all."""

from __future__ import annotations

import ctypes
import functools
import platform
import sys

import numpy as np
import scipy

from undertow.engines.cpu import jit, symbols

_NUMPY_ABI = 2  # the major version, within which the C functions keep their places


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _has_known_layouts() -> bool:
    """No field is followed as a pointer until it is known to be one."""
    array = np.empty((3, 5))
    items = None, array
    fields = symbols.ARRAY_DATA, symbols.ARRAY_SHAPE, symbols.ARRAY_STRIDES
    data, shape, strides = (_word(id(array) + offset) for offset in fields)
    return (
        _word(id(items) + symbols.TUPLE_ITEMS + 8) == id(array)
        and data == array.ctypes.data
        and strides == shape + 8 * array.ndim  # NumPy keeps the two in one allocation
        and tuple(_word(shape + 8 * k) for k in range(4)) == (*array.shape, *array.strides)
    )


@functools.cache
def obstacle() -> str | None:
    """Why the native engine cannot run here, if it cannot."""
    is_known = platform.machine() in ("x86_64", "aarch64", "arm64") and sys.maxsize > 2**32
    if platform.system() not in ("Linux", "Darwin") or not is_known:
        return "it needs a 64-bit Python on Linux or macOS, and an x86 or Arm processor"
    if symbols.numpy_abi() >> 24 != _NUMPY_ABI or not _has_known_layouts():
        return f"it does not know the objects of NumPy {np.__version__} under this Python"
    if scipy.show_config(mode="dicts")["Build Dependencies"]["blas"].get("cython blas ilp64"):
        return "this SciPy's BLAS takes 64-bit integers"
    try:
        jit.load_runtime()
    except RuntimeError as error:  # as where the system forbids new executable memory
        return f"LLVM could not load machine code ({error})"
    return None
