"""A layer as a JAX primitive, with rules for jit, jvp, transposition and vmap."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from undertow.backends.jax import is_key
from undertow.backends.tools import is_tracer
from undertow.errors import UnsupportedError
from undertow.operators.bridges.layers import CallLayer, Layer, LinearLayer, Type, hidden_value
from undertow.operators.derived import Args, Keywords

Batch = tuple[int, ...]

# The leading axes of every operand and result are `batch`, and the layer runs for each index.
_layer = Primitive("undertow")
_layer.multiple_results = True


def call(f: Any, backend: Any, args: Args, kwargs: Keywords) -> Any:
    layer = CallLayer(f, backend, args, kwargs, lambda x: isinstance(x, jax.Array))
    operands, layer.operands = layer.operands, []
    for x in operands:
        if is_key(x) or x.dtype.kind not in "biufc":
            raise UnsupportedError(
                f"NumPy has no arrays of {x.dtype}",
                "convert it with .astype(float), or jax.random.key_data for a key",
            )
        if x.dtype.kind in "fc" and x.dtype != jax.dtypes.canonicalize_dtype(x.dtype):
            raise UnsupportedError(
                f"an argument holds {x.dtype}, which JAX would narrow in the result",
                'call jax.config.update("jax_enable_x64", True)',
            )
    if "item" in layer.state.names and layer.state.holds(is_tracer):  # JAX lets that read it
        raise hidden_value()
    try:
        outputs = _layer.bind(*operands, layer=layer, batch=())
    except jax.errors.UnexpectedTracerError as error:
        raise hidden_value() from error
    return layer.result(outputs)


def _types(operands: Sequence[Any], batch: Batch) -> list[Type]:
    arrays = [x if hasattr(x, "shape") else jax.typeof(x) for x in operands]  # a number has none
    return [(x.shape[len(batch) :], x.dtype) for x in arrays]


def _result_types(*operands: Any, layer: Layer, batch: Batch) -> list[Any]:
    return [
        jax.core.ShapedArray(batch + shape, jax.dtypes.canonicalize_dtype(dtype))
        for shape, dtype in layer.infer(_types(operands, batch))
    ]


def _narrowed(y: Any, dtype: np.dtype[Any]) -> Any:
    """With x64 off a float is rounded, but an integer would wrap."""
    narrow = y.astype(dtype, copy=False)
    if dtype.kind in "iu" and not np.array_equal(narrow, y):
        raise UnsupportedError(
            f"a function from differentiate_with returns an integer that does not fit in {dtype}",
            'call jax.config.update("jax_enable_x64", True)',
        )
    return narrow


def _run(*operands: Any, layer: Layer, batch: Batch) -> list[Any]:
    arrays = [np.asarray(x, kind[1]) for x, kind in zip(operands, _types(operands, batch))]
    rows = [layer.run([x[(*index, ...)] for x in arrays]) for index in np.ndindex(batch)]
    types = _result_types(*operands, layer=layer, batch=batch)
    if not batch:
        return [jax.device_put(_narrowed(y, kind.dtype)) for y, kind in zip(*rows, types)]
    columns = [
        _narrowed(np.array([row[k] for row in rows]), kind.dtype) for k, kind in enumerate(types)
    ]
    return [jax.device_put(y.reshape(kind.shape)) for y, kind in zip(columns, types)]


def _call_back(*operands: Any, layer: Layer, batch: Batch) -> Any:
    """Unlike `pure_callback`, this hands over XLA's own buffers, whatever a thread's x64 flag."""
    callback = functools.partial(_run_on_buffers, layer.run_later(), batch)
    return buffer_callback(callback, _result_types(*operands, layer=layer, batch=batch))(*operands)


def _run_on_buffers(
    run: Callable[..., Any], batch: Batch, context: Any, results: Any, *operands: Any
) -> None:
    arrays, targets = [*map(np.asarray, operands)], [*map(np.asarray, results)]
    for index in np.ndindex(batch):
        for target, y in zip(targets, run([x[(*index, ...)] for x in arrays])):
            target[index] = _narrowed(y, target.dtype)


def _jvp(primals: Args, tangents: Args, *, layer: Layer, batch: Batch) -> Any:
    mask = tuple(
        takes and type(v) is not ad.Zero and jax.typeof(x).dtype.kind in "fc"
        for x, v, takes in zip(primals, tangents, layer.takes_tangent)
    )
    if isinstance(layer, CallLayer):
        layer.to_probe = mask
    values = _layer.bind(*primals, layer=layer, batch=batch)
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in values]
    if not (any(mask) and any(layer.varies)):
        return values, zeros
    linear = LinearLayer(layer, mask, _types(primals, batch), is_adjoint=False)
    seeds = itertools.compress(tangents, mask)
    slopes = iter(_layer.bind(*primals, *seeds, layer=linear, batch=batch))
    return values, [next(slopes) if varies else zero for zero, varies in zip(zeros, layer.varies)]


def _transpose(cotangents: Args, *operands: Any, layer: Layer, batch: Batch) -> list[Any]:
    count = len(layer.mask) if isinstance(layer, LinearLayer) else len(operands)
    if not isinstance(layer, LinearLayer) or any(map(ad.is_undefined_primal, operands[:count])):
        raise UnsupportedError(
            "JAX transposes a function from differentiate_with, which is not known to be linear",
            "use jax.vjp",
        )
    # Our pullback is the adjoint, and JAX wants the transpose.
    seeds = [jnp.conj(ad.instantiate_zeros(x)) for x in cotangents]
    found = _layer.bind(*operands[:count], *seeds, layer=layer.transposed(), batch=batch)
    wanted = map(ad.is_undefined_primal, operands[count:])
    return [None] * count + [jnp.conj(x) if keep else None for x, keep in zip(found, wanted)]


def _vmap(operands: Args, axes: Args, *, layer: Layer, batch: Batch) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    leading = [
        jnp.broadcast_to(x, (size, *jnp.shape(x))) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes)
    ]
    results = _layer.bind(*leading, layer=layer, batch=(size, *batch))
    return results, [0] * len(results)


_layer.def_impl(_run)
_layer.def_abstract_eval(_result_types)
mlir.register_lowering(_layer, mlir.lower_fun(_call_back, multiple_results=True))
ad.primitive_jvps[_layer] = _jvp
ad.primitive_transposes[_layer] = _transpose
batching.primitive_batchers[_layer] = _vmap
