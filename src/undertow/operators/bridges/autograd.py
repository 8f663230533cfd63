"""A layer as a primitive of HIPS autograd."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import builtins, extend, tracer

from undertow.backends.leaves import Leaves, leaves_of
from undertow.operators.bridges.layers import CallLayer, Layer, LinearLayer, Mask, Type
from undertow.operators.derived import Args, Keywords


def call(f: Any, backend: Any, args: Args, kwargs: Keywords) -> Any:
    args, kwargs = _opened(args), _opened(kwargs)
    layer = CallLayer(f, backend, args, kwargs, tracer.isbox)
    operands, layer.operands = layer.operands, []
    layer.to_keep = layer.takes_tangent if any(layer.takes_tangent) else None
    constants: list[Any] = []
    found = _run(layer, constants, *operands)
    varied = (found[k] for k in itertools.count())
    return layer.result([next(varied) if v else y for y, v in zip(constants, layer.varies)])


def _opened(tree: Any) -> Any:
    """autograd boxes a whole container. This boxes its arrays instead."""

    def open_box(x: Any, is_varied: bool) -> Any:
        value = tracer.getval(x)
        if not (tracer.isbox(x) and isinstance(value, tuple | list | dict)):
            return x
        if isinstance(value, dict):
            return {key: open_box(x[key], is_varied) for key in value}
        items = [open_box(x[k], is_varied) for k in range(len(value))]
        return getattr(value, "_make", type(value))(items)

    def visit(x: Any) -> Any:
        return Leaves().copy(open_box, x) if any(map(tracer.isbox, leaves_of(x))) else x

    if isinstance(tree, dict):
        return {name: visit(x) for name, x in tree.items()}
    return tuple(map(visit, tree))


@extend.primitive  # type: ignore[untyped-decorator]
def _run(layer: Layer, outputs: list[Any], *operands: Any) -> Args:
    """The outputs that have tangents. All of them are put in `outputs`."""
    outputs[:] = [y if y.ndim else y[()] for y in layer.run([*map(np.asarray, operands)])]
    return tuple(itertools.compress(outputs, layer.varies))


def _types(operands: Sequence[Any]) -> list[Type]:
    return [(x.shape, x.dtype) for x in (np.asarray(tracer.getval(x)) for x in operands)]


def _mask(layer: Layer, positions: Sequence[int]) -> Mask:
    return tuple(takes and k in positions for k, takes in enumerate(layer.takes_tangent, 2))


def _conjugate(x: Any) -> Any:
    return anp.conj(x) if np.iscomplexobj(tracer.getval(x)) else x


def _vjp(positions: Args, result: Any, args: Args, kwargs: Keywords) -> Callable[[Any], Args]:
    layer, _, *operands = args
    mask, types = _mask(layer, positions), _types(operands)

    def pull(cotangents: Any) -> Args:  # autograd wants the transpose, not the adjoint
        seeds = [_conjugate(cotangents[k]) for k in range(sum(layer.varies))]
        found = (
            _run(LinearLayer(layer, mask, types, True), [], *operands, *seeds) if any(mask) else ()
        )
        given = (_conjugate(found[k]) for k in itertools.count())
        return tuple(next(given) if mask[k - 2] else np.zeros(*types[k - 2]) for k in positions)

    return pull


def _jvp(positions: Args, tangents: Args, result: Any, args: Args, kwargs: Keywords) -> Any:
    layer, _, *operands = args
    mask = _mask(layer, positions)
    linear = LinearLayer(layer, mask, _types(operands), False)
    if not any(mask):
        return builtins.tuple([np.zeros(*kind) for kind in linear.infer(())])
    return _run(linear, [], *operands, *(v for k, v in zip(positions, tangents) if mask[k - 2]))


extend.defvjp_argnums(_run, _vjp)
extend.defjvp_argnums(_run, _jvp)
