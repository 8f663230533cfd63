"""Sorts every public name of NumPy by how undertow treats it."""

import importlib
import inspect

import numpy as np
from numpy import polynomial

from tests.library.from_source import CONVERSIONS, FAMILIES, FROM_SOURCE, TYPE_QUESTIONS
from tests.library.registered import all_entries, label
from undertow.library.samples import Unstaged
from undertow.solvers import others
from undertow.tracing.registry import Applies

NAMESPACES = {
    "numpy": np,
    "numpy.ndarray": np.ndarray,
    "numpy.ufunc": np.ufunc,
    "numpy.linalg": np.linalg,
    "numpy.fft": np.fft,
    "numpy.lib.stride_tricks": np.lib.stride_tricks,
    "numpy.polynomial": polynomial,
    **{module.__name__: module for module in (*FAMILIES.values(), polynomial.polyutils)},
}

SUPPORTED = "Supported"
FOLLOWED = "Supported through NumPy's own source"
NO_DERIVATIVE = "No derivative, and takes differentiated values"
PASSIVE = "Takes no floats, and runs as it is"


def _names(text, prefix="numpy"):
    return {f"{prefix}.{name}" for name in text.split()}


# Tracers have these themselves.
BUILT_IN = _names("dtype ndim shape size", "numpy.ndarray")

NEVER_FLOATS = {f"numpy.{name}" for name in CONVERSIONS + TYPE_QUESTIONS if "float" not in name}

TAKE_NO_FLOATS = {
    *_names("bartlett blackman hamming hanning mask_indices ndindex ravel_multi_index"),
    *_names("base_repr binary_repr bitwise_count gcd lcm packbits unpackbits"),
    *_names("dtype finfo iinfo isdtype issubdtype mintypecode promote_types typename"),
    *_names("character complexfloating flexible floating generic inexact integer number"),
    *_names("signedinteger unsignedinteger flatiter ufunc index_exp s_"),
    *_names("busday_count busday_offset busdaycalendar datetime64 datetime_as_string"),
    *_names("datetime_data is_busday isnat timedelta64"),
    *_names("frombuffer fromfile fromregex fromstring genfromtxt load loadtxt memmap"),
    *_names("errstate get_include get_printoptions getbufsize geterr geterrcall info printoptions"),
    *_names("set_printoptions setbufsize seterr seterrcall show_config show_runtime test"),
    *_names("identity nargs nin nout ntypes resolve_dtypes signature types", "numpy.ufunc"),
    *_names("LinAlgError", "numpy.linalg"),
    *_names("errstate geterr seterr", "scipy.special"),
    *_names("set_default_printstyle", "numpy.polynomial"),
    *_names("format_float", "numpy.polynomial.polyutils"),
    *_names("chebpts1 chebpts2", "numpy.polynomial.chebyshev"),
    *(f"{module.__name__}.{prefix}gauss" for prefix, module in FAMILIES.items()),
}

NO_RULE = "Runs, but the derivative of its result is refused. See [solvers](solvers.md#errors)"
UNSUPPORTED = {
    NO_RULE: {
        label(getattr(importlib.import_module(module), name))
        for module, (names, _) in others.WITHOUT_RULE.items()
        for name in names
    },
    "Only single and double precision are traced": _names(
        "float16 half float96 float128 longdouble complex192 complex256 clongdouble"
    ),
    "Write `int64` or `uint64`": _names("longlong ulonglong"),
    "Arrays of objects, text and records are not traced": _names(
        "bytes_ str_ void object_ record recarray frompyfunc"
    ),
    "`matrix` changes the meaning of the operators: use a plain array": _names(
        "asmatrix bmat matrix"
    ),
    "The numbers would leave without their derivative: call `stop_gradient` first": {
        *_names("from_dlpack save savetxt savez savez_compressed"),
        *_names("ctypes data dump dumps tobytes tofile tostring", "numpy.ndarray"),
    },
    "This reinterprets or reallocates an array's bytes": _names(
        "byteswap getfield setfield resize", "numpy.ndarray"
    ),
    "This iterates in compiled code: loop over `np.ndindex` or `.flat`": _names("nested_iters"),
}


def public_names():
    """Everything that can be called, subscripted or read from an array. Constants are left out."""
    for prefix, namespace in NAMESPACES.items():
        for name in sorted(getattr(namespace, "__all__", dir(namespace))):
            x = getattr(namespace, name, None) if not name.startswith("_") else None
            is_indexer = type(x).__module__.startswith("numpy.lib")
            if callable(x) or inspect.isdatadescriptor(x) or is_indexer:
                yield f"{prefix}.{name}", x


def stages(entry):
    return not entry.cases or not all(isinstance(case, Unstaged) for case in entry.cases)


def statuses(name, target, entries):
    """Every heading under which this name belongs. There should be exactly one."""
    found = [reason for reason, names in UNSUPPORTED.items() if name in names]
    if NO_RULE in found:
        return found
    if name in TAKE_NO_FLOATS:
        return [*found, PASSIVE]
    if (entry := entries.get(target.__call__ if target is np.vectorize else target)) is not None:
        is_constant = entry.applies is Applies.WITHOUT_VALUES or name in NEVER_FLOATS
        return [*found, NO_DERIVATIVE if is_constant else SUPPORTED]
    return found + [SUPPORTED] * (name in BUILT_IN) + [FOLLOWED] * has_own_case(target)


def has_own_case(target):
    return any(target is known for known, _ in FROM_SOURCE.values())


def classified():
    entries = all_entries()
    return {name: (x, statuses(name, x, entries)) for name, x in public_names()}
