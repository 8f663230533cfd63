"""What the leaves of a tree are, and which of them have tangents."""

from __future__ import annotations

import enum
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np

from undertow.errors import UnsupportedError
from undertow.trees.packings import Fields, Packing, hides_floats, is_packed_type, unpack

NUMBERS = (int, float, complex, np.number, np.bool_)
# No call can change these, and they hold no float.
CONSTANTS = (NoneType, EllipsisType, str, bytes, int, slice, range, type, np.dtype, enum.Enum)
# What a subclass of ndarray may redefine and still compute as a plain array does.
_HARMLESS = frozenset(
    "__new__ __init__ __doc__ __array_finalize__ __array_priority__ __repr__ __str__ __hash__ "
    "__reduce__ __reduce_ex__ __setstate__".split()
)


def is_float(x: object) -> bool:
    """Whether this is a leaf with a tangent. A tracer passes for what it stands for."""
    return isinstance(x, float | np.floating) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")


def describe(x: object) -> str:
    """For a message."""
    if isinstance(x, np.ndarray):
        return f"an array of {x.dtype} and shape {x.shape}"
    if isinstance(x, dict):
        return f"a dict with the keys {list(x)}"
    size = f" of {len(x)}" if isinstance(x, tuple | list) else ""
    name = x.__class__.__name__
    return "None" if x is None else f"{'an' if name[0] in 'aeiou' else 'a'} {name}{size}"


def as_numpy(x: Any) -> Any:
    """Another tool's array as one of NumPy's. Anything else stays as it is."""
    is_foreign = hasattr(type(x), "__dlpack__") and not isinstance(x, np.ndarray)
    return np.asarray(x.detach() if hasattr(x, "detach") else x) if is_foreign else x


def differentiable_parts(x: Any) -> tuple[Packing, tuple[Any, ...]] | None:
    found = unpack(x)
    if found is None:
        is_odd = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "cV"
        if is_odd or isinstance(x, complex) or is_packed_type(type(x)) or hides_floats(x):
            what = f"values of dtype {x.dtype}" if is_odd else f"this {type(x).__name__}"
            no_tangent(what, "pass floats, or arrays of floats or complex numbers")
        return None
    packing, parts = found
    if type(packing) is Fields:
        return found
    has_tangent = [
        isinstance(part, np.ndarray | np.floating) and part.dtype.kind in "fc" for part in parts
    ]
    if not any(has_tangent):
        if hides_floats(x):
            no_tangent(f"this {type(x).__name__}: {packing.objection}", "use .astype(float)")
        return None
    if packing.objection or not all(has_tangent):
        reason = packing.objection or "only some of its columns hold floats"
        no_tangent(f"this {x.__class__.__name__}: {reason}", "pass the floats on their own")
    return found


def harmless_array(x: Any) -> Any:
    """A float array of a subclass as a plain view, if it computes as one. Else `x` itself."""
    cls = type(x)
    if cls is np.ndarray or not issubclass(cls, np.ndarray) or x.dtype.kind in "biu":
        return x
    bases = cls.__mro__[: cls.__mro__.index(np.ndarray)]
    names = {name for base in bases if base is not np.memmap for name in vars(base)}
    if redefined := sorted(name for name in names - _HARMLESS if name in vars(np.ndarray)):
        no_tangent(
            f"a {cls.__name__}, which computes in its own way (it redefines {redefined[0]})",
            "pass np.asarray(x)",
        )
    return np.asarray(x)


def no_tangent(what: str, fix: str) -> NoReturn:
    raise UnsupportedError(f"undertow has no tangent for {what}", fix)
