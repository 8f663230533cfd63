"""JAX's programs."""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from undertow.backends.protocol import Flat
from undertow.backends.tools import load
from undertow.library.numpy.creation import without_gradient
from undertow.rules.translation.graphs import (
    SHARED,
    Graph,
    Name,
    Step,
    Untranslatable,
    numpy_names,
    special,
    with_part,
)
from undertow.tracing.trace import call


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    lengths = dict(zip(broadcast_dimensions, np.shape(x)))
    return np.broadcast_to(np.reshape(x, [lengths.get(k, 1) for k in range(len(shape))]), shape)


def _dot(a: Any, b: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    (summed, shared), letters = dimension_numbers, iter(string.ascii_letters)
    left, right = ([next(letters) for _ in x.shape] for x in (a, b))
    for i, j in (*zip(*summed), *zip(*shared)):
        right[j] = left[i]
    kept = [left[i] for i in shared[0]] + [x for x in left + right if (x in left) != (x in right)]
    return np.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def _pad(x: Any, fill: Any, *, padding_config: Any) -> Any:
    if any(min(widths) < 0 for widths in padding_config):
        raise Untranslatable
    spans = [max(n + (n - 1) * gap, 0) for n, (_, _, gap) in zip(x.shape, padding_config)]
    key = [slice(low, low + n, gap + 1) for n, (low, _, gap) in zip(spans, padding_config)]
    shape = [low + n + high for n, (low, high, _) in zip(spans, padding_config)]
    return with_part(np.broadcast_to(fill, shape), tuple(key), x)


def _window(x: Any, starts: Sequence[Any], sizes: Sequence[int]) -> tuple[Any, ...]:
    """JAX moves a window that reaches past an end."""
    firsts = (np.clip(start, 0, n - size) for start, size, n in zip(starts, sizes, x.shape))
    return np.ix_(*(first + call(np.arange, size) for first, size in zip(firsts, sizes)))


def _scatter(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Of one window, as `x.at[2:5]` has. A window that is out of range is skipped."""

    def scatter(x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, **_: Any) -> Any:
        dropped, given = dimension_numbers.inserted_window_dims, iter(np.shape(updates))
        if np.ndim(indices) != 1 or dimension_numbers.operand_batching_dims:
            raise Untranslatable
        sizes = [1 if k in dropped else next(given) for k in range(x.ndim)]
        named = {
            k: indices[j] for j, k in enumerate(dimension_numbers.scatter_dims_to_operand_dims)
        }
        starts = [named.get(k, 0) for k in range(x.ndim)]
        fits = [(0 <= k) & (k + size <= n) for k, size, n in zip(starts, sizes, x.shape)]
        old = x[key := _window(x, starts, sizes)]
        new = combine(old, np.reshape(updates, sizes))
        return with_part(x, key, np.where(functools.reduce(np.logical_and, fits), new, old))

    return scatter


def _reduction(function: Any) -> Callable[..., Any]:
    return lambda x, *, axes, **_: function(x, tuple(axes))


def _plain(function: Any) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


def _divide(a: Any, b: Any) -> Any:
    if np.result_type(a).kind != "f":
        raise Untranslatable
    return a / b


_ELEMENTWISE = numpy_names(
    "add sub:subtract max:maximum min:minimum rem:fmod is_finite:isfinite "
    "and:bitwise_and or:bitwise_or not:invert"
) | {"div": _divide, "logistic": special("expit"), "stop_gradient": without_gradient}
_SAME = ("convert_element_type", "copy", "copy_p")
_TABLE: dict[str, Callable[..., Any]] = {
    **{name: _plain(function) for name, function in (SHARED | _ELEMENTWISE).items()},
    **dict.fromkeys(_SAME, _plain(lambda x: x)),
    **{f"reduce_{x}": _reduction(getattr(np, x)) for x in ("sum", "max", "min", "prod")},
    "integer_pow": lambda x, *, y: x**y,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "select_n": lambda which, a, b: np.where(which, b, a),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, *, new_sizes, dimensions, **_: np.reshape(
        x if dimensions is None else np.transpose(x, dimensions), new_sizes
    ),
    "squeeze": lambda x, *, dimensions: np.squeeze(x, tuple(dimensions)),
    "transpose": lambda x, *, permutation: np.transpose(x, permutation),
    "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: [np.take(x, k, axis) for k in range(x.shape[axis])],
    "split": lambda x, *, sizes, axis: np.split(x, [*itertools.accumulate(sizes)][:-1], axis),
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": lambda x, part, *at: with_part(x, _window(x, at, part.shape), part),
    "scatter": _scatter(lambda old, new: new),
    "scatter-add": _scatter(np.add),
    "pad": _pad,
    "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
    "cumsum": lambda x, *, axis, reverse: (
        np.flip(np.cumsum(np.flip(x, axis), axis), axis) if reverse else np.cumsum(x, axis)
    ),
    "dot_general": _dot,
}


def _inner_program(equation: Any) -> Any:
    """Of a call. A derivative of JAX's own is the function's, but a user's need not be."""
    name, params = equation.primitive.name, equation.params
    if name == "custom_jvp_call":
        source = params["jvp_jaxpr_fun"].debug_info.func_src_info
        return params["call_jaxpr"] if str(Path(load("jax").__file__).parent) in source else None
    return params.get("jaxpr") if name in ("jit", "pjit") else None


def _steps(closed: Any, given: Sequence[Any], steps: list[Step], names: Iterator[Name]) -> Any:
    """Appends them, and returns what stands for the program's outputs."""
    program = closed.jaxpr
    known = dict(
        zip([*program.constvars, *program.invars], [*map(np.array, closed.consts), *given])
    )

    def read(x: Any) -> Any:
        return np.array(x.val, x.aval.dtype) if hasattr(x, "val") else known[x]

    for equation in program.eqns:
        args, primitive = [*map(read, equation.invars)], equation.primitive
        if (inner := _inner_program(equation)) is not None:
            known.update(zip(equation.outvars, _steps(inner, args, steps, names)))
            continue
        if primitive.name not in _TABLE:
            raise Untranslatable
        known.update(zip(equation.outvars, names))
        results = [(known[x], x.aval.dtype) for x in equation.outvars]
        function = functools.partial(_TABLE[primitive.name], **equation.params)
        steps.append(Step(function, args, {}, results, primitive.multiple_results))
    return [*map(read, program.outvars)]


def graph_of(function: Flat, examples: Sequence[Any]) -> Graph:
    jax, names, steps = load("jax"), map(Name, itertools.count()), list[Step]()
    closed = jax.make_jaxpr(lambda *arrays: function(*arrays))(*examples)  # which JAX has not kept
    if closed.effects:
        raise Untranslatable
    own, inputs = load("jax.extend.core").jaxpr_as_fun(closed), [next(names) for _ in examples]
    try:
        return Graph(own, inputs, steps, _steps(closed, inputs, steps, names), jax.jit)
    except Untranslatable:
        return Graph(own, inputs, None, [], jax.jit)
