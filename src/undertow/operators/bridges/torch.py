"""A layer as a function of PyTorch's autograd, in both modes and under `torch.func`."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake

from undertow.backends.torch import Torch
from undertow.errors import UnsupportedError
from undertow.operators.bridges.layers import CallLayer, Layer, LinearLayer, Mask, Type
from undertow.operators.bridges.torch_reads import Reads
from undertow.operators.derived import Args, Keywords
from undertow.tracing.locations import user_location


class _Call(CallLayer):
    """Runs in the caller's grad mode, where NumPy cannot read a tensor that needs a gradient."""

    def __init__(self, f: Any, backend: Any, args: Args, kwargs: Keywords) -> None:
        super().__init__(f, backend, args, kwargs, torch.is_tensor)
        self.is_recording, self.recorder = torch.is_grad_enabled(), _recorder()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        reads, self.recorder = Reads(self.recorder), None
        with torch.set_grad_enabled(self.is_recording), reads:
            outputs = super().run(arrays)
        if reads.refusal is not None:
            raise reads.refusal
        return outputs


def call(f: Any, backend: Any, args: Args, kwargs: Keywords) -> Any:
    """`torch.compile` is to leave it alone. Importing that takes seconds, so we never do."""
    return (_uncompiled() if "torch._dynamo" in sys.modules else _call)(f, backend, args, kwargs)


@functools.cache
def _uncompiled() -> Any:
    return torch.compiler.disable(_call)


def _call(f: Any, backend: Any, args: Args, kwargs: Keywords) -> Any:
    if torch.jit.is_tracing():
        raise _untraceable("torch.jit.trace")
    layer = _Call(f, backend, args, kwargs)
    operands, layer.operands = layer.operands, []
    mask = _mask(layer, [x.requires_grad and torch.is_grad_enabled() for x in operands])
    layer.to_keep = mask if any(mask) and layer.recorder is None else None
    outputs = _Layer.apply(layer, *operands)
    return layer.result(outputs)


def _untraceable(how: str) -> UnsupportedError:
    return UnsupportedError(
        f"{how} cannot record a function from differentiate_with, which Python has to run",
        "call the model as it is, or under torch.compile",
        user_location(),
    )


def _recorder() -> Any:
    """That of `make_fx`, on which `torch.func.linearize` stands, if it is running."""
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return module and module.get_proxy_mode()


def _run(layer: Layer, operands: Args) -> Args:
    outputs = layer.run([x.numpy(force=True) for x in operands])
    return tuple(torch.from_numpy(y).to(operands[0].device) for y in outputs)


def _recorded(tracer: Any, layer: Layer, operands: Args) -> Args:
    """The graph gets a call. It would take the results of NumPy for constants."""
    from torch.fx.experimental import proxy_tensor

    def undertow_layer(*operands: Any) -> Args:
        return _Layer.apply(layer, *operands)  # type: ignore[no-any-return]

    layer.run_later()  # which refuses what a graph could not repeat
    with proxy_tensor.disable_proxy_modes_tracing():
        outputs = _run(layer, operands)
    inputs = tuple(map(tracer.unwrap_proxy, operands))
    node = tracer.create_proxy("call_function", undertow_layer, inputs, {})
    proxy_tensor.track_tensor_tree(outputs, node, constant=None, tracer=tracer)
    return outputs


def _mask(layer: Layer, wanted: Sequence[bool]) -> Mask:
    return tuple(bool(a and b) for a, b in zip(layer.takes_tangent, wanted))


def _types(tensors: Sequence[Any]) -> list[Type]:
    return [Torch().type_of(x) for x in tensors]


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(layer: Layer, *operands: Any) -> Args:
        mode = _recorder()
        if any(map(is_fake, operands)) or (mode and mode.pre_dispatch):
            raise _untraceable("torch.export, or a make_fx like it,")
        return _recorded(mode.tracer, layer, operands) if mode else _run(layer, operands)

    @staticmethod
    def setup_context(context: Any, inputs: Args, output: Args) -> None:
        context.layer, *operands = inputs
        context.save_for_backward(*operands)
        context.save_for_forward(*operands)
        context.mark_non_differentiable(
            *(y for y, varies in zip(output, context.layer.varies) if not varies)
        )

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Args:
        layer, operands = context.layer, context.saved_tensors
        mask = _mask(layer, context.needs_input_grad[1:])
        if not any(mask):
            return (None,) * (1 + len(mask))
        adjoint = LinearLayer(layer, mask, _types(operands), is_adjoint=True)
        seeds = itertools.compress(cotangents, layer.varies)
        found = iter(_Layer.apply(adjoint, *operands, *seeds))
        return None, *(next(found) if is_chosen else None for is_chosen in mask)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Args:
        layer, operands = context.layer, context.saved_tensors
        are_inexact = [x.is_floating_point() or x.is_complex() for x in operands]
        mask = _mask(layer, [v is not None and ok for v, ok in zip(tangents, are_inexact)])
        linear = LinearLayer(layer, mask, _types(operands), is_adjoint=False)
        if any(mask):
            found = iter(_Layer.apply(linear, *operands, *itertools.compress(tangents, mask)))
        else:
            found = (Torch().asarray(np.zeros(*kind)) for kind in linear.infer(()))
        return tuple(next(found) if varies else None for varies in layer.varies)

    @staticmethod
    def vmap(info: Any, axes: Args, layer: Layer, *operands: Any) -> tuple[Args, Args]:
        if isinstance(layer, CallLayer):
            layer.to_keep = None  # a pullback would be that of one row
        rows = [
            _Layer.apply(
                layer, *(x if a is None else x.select(a, k) for x, a in zip(operands, axes[1:]))
            )
            for k in range(info.batch_size)
        ]
        outputs = tuple(map(torch.stack, zip(*rows)))
        return outputs, (0,) * len(outputs)
