"""Which objects stand on an array's memory, and which code may have kept its address."""

from __future__ import annotations

import array
import contextlib
import ctypes
import mmap
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow.capture.interpreter.callables import STABLE_PACKAGES, module_of, package_of
from undertow.errors import is_installed
from undertow.trees import is_python_class

Bounds = tuple[int, int]
ANYWHERE: Bounds = 0, 2**64
_C_DATA: Any = ctypes.Array.__base__
_C_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_C_PACKAGES = ("ctypes", "_ctypes", "cffi", "_cffi_backend")
_BUFFERS = (memoryview, bytearray, array.array, mmap.mmap)
_VIEWS = (np.ndarray, np.flatiter, _C_DATA, *_BUFFERS)
_LOWEST_ADDRESS = 1 << 16
TRUSTED = STABLE_PACKAGES | sys.stdlib_module_names | {"undertow"}


def is_view_type(cls: Any) -> bool:
    return issubclass(cls, _VIEWS) or hasattr(cls, "__dlpack__") or _is_cffi(cls)


def is_second_view(x: Any) -> bool:
    """Other than an array, which hooks replace by a tracer."""
    return is_view_type(type(x)) and type(x) is not np.ndarray


def _is_cffi(cls: type) -> bool:
    return cls.__module__ == "_cffi_backend"


def bounds_of(x: Any) -> Bounds | None:
    """The memory that is read through `x`. For a pointer that is its first byte."""
    cls = type(x)
    if issubclass(cls, np.ndarray | np.flatiter):
        return byte_bounds(x.base if cls is np.flatiter else x)
    if issubclass(cls, ctypes._Pointer | ctypes.c_void_p):
        address = ctypes.cast(x, ctypes.c_void_p).value or 0
        return address, address + 1
    if issubclass(cls, _C_DATA):
        return ctypes.addressof(x), ctypes.addressof(x) + ctypes.sizeof(x)
    if _is_cffi(cls):
        return ANYWHERE
    # It may be closed, or on another device.
    with contextlib.suppress(BufferError, RuntimeError, TypeError, ValueError):
        if issubclass(cls, _BUFFERS):
            return byte_bounds(np.asarray(memoryview(x)))
        if hasattr(cls, "__dlpack__"):
            return byte_bounds(np.from_dlpack(x.detach() if hasattr(cls, "detach") else x))
    return None


def memory_behind(objects: Iterable[Any]) -> Iterator[Bounds]:
    """Of those that are second views, or integers that may be addresses."""
    for x in objects:
        if type(x) is int and x >= _LOWEST_ADDRESS:
            yield x, x + 1
        elif is_second_view(x) and (bounds := bounds_of(x)) and bounds is not ANYWHERE:
            yield bounds


def leads_to_c(x: Any) -> bool:
    """Whether this is a shared library, one of its functions, or data that is meant for it."""
    cls = type(x)
    if cls is ModuleType:
        return x.__name__ in _C_PACKAGES
    return issubclass(cls, (_C_DATA, ctypes.CDLL)) or _is_cffi(cls)


def is_c_function(x: Any) -> bool:
    owner = getattr(x, "__self__", None)
    return issubclass(type(x), _C_FUNCTION) or _is_cffi(type(x)) or _is_cffi(type(owner))


def may_follow_pointers(function: Any, args: Any) -> bool:
    """Whether this call may read memory that it is not given as an array."""
    if is_c_function(function):
        return True
    if type(function) is FunctionType or package_of(function) in TRUSTED:
        return function is ctypes.string_at
    file = getattr(sys.modules.get(module_of(function)), "__file__", None)
    return not (file and is_installed(file)) or any(map(_is_opaque, map(type, (function, *args))))


def _is_opaque(cls: type) -> bool:
    """Of an extension module, so that nothing shows what its objects hold."""
    compiled = (base for base in cls.__mro__ if not is_python_class(base))
    is_foreign = any(str(base.__module__).partition(".")[0] not in TRUSTED for base in compiled)
    return is_foreign and not is_view_type(cls)
