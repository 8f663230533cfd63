"""PyTorch's graphs, in its core set of operations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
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
    along,
    numpy_names,
    special,
    with_part,
)
from undertow.tracing.trace import call


def _span(x: Any, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return along(axis, slice(start, end and min(end, x.shape[axis]), step), x.ndim)


def _reduction(function: Any) -> Callable[..., Any]:
    return lambda x, axes=None, keeps=False, **_: function(
        x, tuple(axes) if axes and x.ndim else None, keepdims=keeps
    )


def _softmax(x: Any, axis: int, _: bool) -> Any:
    weights = np.exp(x - without_gradient(np.max(x, axis, keepdims=True)))
    return weights / np.sum(weights, axis, keepdims=True)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return x * special("ndtr")(x)


def _squeeze(x: Any, axes: Any) -> Any:
    return np.squeeze(x, tuple(k for k in np.atleast_1d(axes).tolist() if x.shape[k] == 1))


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else x for x in indices)


_SAME = ("clone", "alias", "_to_copy", "lift_fresh", "lift_fresh_copy", "scalar_tensor")
_TABLE: dict[str, Callable[..., Any]] = {
    **SHARED,
    **numpy_names("maximum minimum where reciprocal logical_and logical_or logical_not log2"),
    **numpy_names("bitwise_and bitwise_or bitwise_not:invert mm:matmul bmm:matmul remainder"),
    **dict.fromkeys(_SAME, lambda x, **_: x),
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "amax", "amin")},
    "detach": without_gradient,
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else alpha * b),
    "div": lambda a, b: a / b,
    "addmm": lambda c, a, b, beta=1, alpha=1: beta * c + alpha * (a @ b),
    "sigmoid": special("expit"),
    "relu": lambda x: np.where(x > 0, x, 0 * x),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "elu": lambda x, a=1, scale=1, rate=1: scale * np.where(x > 0, x, a * np.expm1(rate * x)),
    "gelu": _gelu,
    "_softmax": _softmax,
    "clamp": lambda x, low=None, high=None: np.clip(x, low, high),
    "hardtanh": lambda x, low=-1, high=1: np.clip(x, low, high),
    "linalg_vector_norm": lambda x, order=2, axes=None, keeps=False: np.linalg.vector_norm(
        x, axis=axes and tuple(axes), keepdims=keeps, ord=order
    ),
    "cumsum": lambda x, axis: np.cumsum(x, axis),
    "view": lambda x, shape: np.reshape(x, shape),
    "permute": lambda x, axes: np.transpose(x, axes),
    "flip": lambda x, axes: np.flip(x, tuple(axes)),
    "unsqueeze": np.expand_dims,
    "squeeze": _squeeze,
    "squeeze_": _squeeze,  # of a new product, whose old shape nothing sees
    "expand": lambda x, shape: np.broadcast_to(
        x, [x.shape[k - len(shape)] if n == -1 else n for k, n in enumerate(shape)]
    ),
    "cat": lambda parts, axis=0: np.concatenate(parts, axis),
    "split_with_sizes": lambda x, sizes, axis=0: np.split(
        x, [*itertools.accumulate(sizes)][:-1], axis
    ),
    "slice": lambda x, *span: x[_span(x, *span)],
    "select": lambda x, axis, k: x[along(axis, k, x.ndim)],
    "index": lambda x, indices: x[_key(indices)],
    "index_select": lambda x, axis, indices: np.take(x, indices, axis),
    "slice_scatter": lambda x, part, *span: with_part(x, _span(x, *span), part),
    "select_scatter": lambda x, part, axis, k: with_part(x, along(axis, k, x.ndim), part),
    "copy": lambda x, new: np.broadcast_to(new, x.shape),
    "full": lambda shape, fill, **_: call(np.full, shape, fill),
    "full_like": lambda x, fill, **_: call(np.full, x.shape, fill),
    "arange": lambda *bounds, **_: np.arange(*bounds),
    "fmod": np.fmod,
}


def _require_plain_derivatives(function: Flat, examples: Sequence[Any]) -> None:
    """The graph shows neither `no_grad` nor a `backward` of the user's, whose forward runs so."""
    torch = load("torch")

    class Watch(load("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not torch.is_grad_enabled() or torch.Tag.nondeterministic_seeded in op.tags:
                raise Untranslatable
            return op(*args, **kwargs or {})

    given = [x.clone().requires_grad_(x.is_floating_point()) * 1 for x in examples]
    with torch.enable_grad(), Watch():
        pending = [x.grad_fn for x in function(*given)]
    seen = set()
    while pending:
        if isinstance(node := pending.pop(), torch.autograd.function.BackwardCFunction):
            raise Untranslatable
        if node is not None and node not in seen:
            seen.add(node)
            pending += [x for x, _ in node.next_functions]


def _dtype(value: Any) -> Any:
    return np.dtype(str(value.dtype).removeprefix("torch."))


def _steps(module: Any) -> tuple[list[Step], list[Any]]:
    steps, known = [], dict[Any, Any]()

    def read(x: Any) -> Any:
        return load("torch.fx").map_arg(x, lambda node: known.get(node, Name(node.name)))

    for node in module.graph.nodes:
        if node.op == "get_attr":
            known[node] = getattr(module, node.target).numpy(force=True).copy()
        elif node.op == "call_function":
            name, value = node.target.__name__.partition(".")[0], node.meta.get("val")
            if name == "getitem":
                known[node] = Name((node.args[0].name, node.args[1]))
                continue
            if name not in _TABLE:
                raise Untranslatable
            has_many = isinstance(value, list | tuple)
            keys = [(node.name, k) for k in range(len(value))] if has_many else [node.name]
            results = [(Name(k), _dtype(x)) for k, x in zip(keys, value if has_many else [value])]
            steps.append(Step(_TABLE[name], read(node.args), read(node.kwargs), results, has_many))
        elif node.op == "output":
            outputs = [*read(node.args[0])]
    return steps, outputs


def graph_of(function: Flat, examples: Sequence[Any]) -> Graph:
    """Its tensors have no data, so nothing that the data decides can end up as a constant."""
    torch = load("torch")
    _require_plain_derivatives(function, examples)
    decompositions = {**torch.export.default_decompositions().materialize()}
    decompositions.pop(torch.ops.aten.detach.default, None)
    module = load("torch.fx.experimental.proxy_tensor").make_fx(
        torch.func.functionalize(lambda *arrays: function(*arrays)),
        decompositions,
        "fake",
        _allow_non_fake_inputs=True,
    )(*examples)
    inputs = [Name(node.name) for node in module.graph.nodes if node.op == "placeholder"]
    try:
        return Graph(module, inputs, *_steps(module))
    except Untranslatable:
        return Graph(module, inputs, None, [])
