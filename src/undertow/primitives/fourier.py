"""Complex arrays as pairs of real numbers, and the Fourier and cosine transforms."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from undertow.ir.nodes import Primitive, Trait, Type, Value, array_type, as_dim
from undertow.trees.overlap import as_complex, as_pairs

_REALS = np.sin(np.arange(1.0, 19.0) ** 2).reshape(3, 6)
_PAIRS = _REALS.reshape(3, 3, 2)


def _interleave(real: Any, imaginary: Any) -> Any:
    pairs = np.empty((*real.shape, 2), real.dtype)
    pairs[..., 0] = real
    pairs[..., 1] = imaginary
    return pairs


interleave: Primitive = Primitive(
    "interleave",
    _interleave,
    lambda real, imaginary: array_type(real.dtype, (*real.shape, 2)),
    jvp=lambda out, operands, tangents: interleave(
        *(np.zeros_like(operands[0]) if tangent is None else tangent for tangent in tangents)
    ),
    transpose=lambda cotangent, index, operands: cotangent[..., index].copy(),
    expand=_interleave,
    traits=Trait.ONLY_ADDS,
    cases=[(_REALS, _REALS**2)],
)


def _fourier(x: Any, n: int, axis: int, kind: str) -> Any:
    norm = "forward" if kind.startswith("i") else "backward"
    result = getattr(np.fft, kind)(x if kind == "rfft" else as_complex(x), int(n), axis, norm)
    return np.ascontiguousarray(result if kind == "irfft" else as_pairs(result))


def _fourier_type(x: Value, n: Value, count: Value, axis: int, kind: str) -> Type:
    shape = [*x.shape, 2] if kind == "rfft" else list(x.shape[: -1 if kind == "irfft" else None])
    shape[axis] = as_dim(count)
    return array_type(x.dtype, shape)


def _fourier_transpose(cotangent: Any, index: int, operands: Any, axis: int, kind: str) -> Any:
    x, n, _ = operands
    if kind in ("fft", "ifft"):
        return fourier(cotangent, n, n, axis=axis, kind="ifft" if kind == "fft" else "fft")
    # All the coefficients of a real signal but the first and the middle one stand for two.
    spectrum = cotangent if kind == "rfft" else x
    k = np.arange(spectrum.shape[axis])[(..., *[None] * (spectrum.ndim - axis - 1))]
    multiplicity = np.where((k == 0) | (2 * k == n), 1, 2).astype(x.dtype)
    if kind == "rfft":
        return fourier(cotangent / multiplicity, n, n, axis=axis, kind="irfft")
    return fourier(cotangent, n, x.shape[axis], axis=axis, kind="rfft") * multiplicity


# The transform of `n` samples along one axis, with no normalisation in either direction. `kind` is
# fft, ifft, rfft or irfft, and the result has `count` entries along the axis.
fourier: Primitive = Primitive(
    "fourier",
    lambda x, n, count, axis, kind: _fourier(x, n, axis, kind),
    _fourier_type,
    jvp=lambda out, operands, tangents, **how: fourier(tangents[0], *operands[1:], **how),
    transpose=_fourier_transpose,
    cases=[
        (_PAIRS, 3, 3, {"axis": 0, "kind": "fft"}),
        (_PAIRS, 3, 3, {"axis": 1, "kind": "ifft"}),
        (_REALS, 6, 4, {"axis": 1, "kind": "rfft"}),
        (_REALS, 3, 2, {"axis": 0, "kind": "rfft"}),
        (_PAIRS, 4, 4, {"axis": 1, "kind": "irfft"}),
        (_PAIRS, 5, 5, {"axis": 0, "kind": "irfft"}),
    ],
)


def _trigonometric(x: Any, axis: int, kind: str, type: int) -> Any:
    transform = getattr(importlib.import_module("scipy.fft"), kind)
    return np.ascontiguousarray(transform(x, type, axis=axis, norm="ortho"))


INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

# The orthogonal form of a `dct` or a `dst`, whose transpose is therefore its inverse.
trigonometric: Primitive = Primitive(
    "trigonometric",
    _trigonometric,
    lambda x, **how: x.type,
    jvp=lambda out, operands, tangents, **how: trigonometric(tangents[0], **how),
    transpose=lambda cotangent, index, operands, axis, kind, type: trigonometric(
        cotangent, axis=axis, kind=kind, type=INVERSE_TYPE[type]
    ),
    cases=[
        (_REALS, {"axis": 1, "kind": "dct", "type": 2}),
        (_REALS, {"axis": 0, "kind": "dst", "type": 1}),
    ],
)
