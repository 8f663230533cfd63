"""Refuses to read the numbers of a tensor that PyTorch is differentiating from a closure."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from undertow.operators.bridges.layers import hidden_value

_READS = frozenset(["__float__", "__complex__", "item", "tolist", "numpy", "__array__"])
_DETACHES = frozenset(["detach", "__get__"])  # the second as in `.data`


class Reads(TorchFunctionMode):  # type: ignore[misc]
    """The function may have gradients of its own, of tensors that it makes."""

    def __init__(self, recorder: Any) -> None:
        super().__init__()
        self.traced = recorder.tracer.tensor_tracker if recorder else ()  # by `make_fx`
        self.own = WeakIdKeyDictionary()
        self.refusal: Exception | None = None  # kept, in case the function catches it

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(f, "__name__", "")
        given = [x for x in _tensors(args, kwargs) if x not in self.own]
        needs_gradient = any(x.requires_grad for x in given)
        result = f(*args, **kwargs)
        is_read = name in _READS and not kwargs.get("force")
        # Forward mode is off inside a custom function, so any operation loses a tangent.
        is_used = name not in _DETACHES and any(map(_is_inexact, _tensors(result)))
        loses_gradient = is_read and needs_gradient and torch.is_grad_enabled()
        is_baked = (is_read or bool(_tensors(result))) and any(x in self.traced for x in given)
        if loses_gradient or is_baked or ((is_read or is_used) and any(map(_is_dual, given))):
            self.refusal = hidden_value()
            raise self.refusal
        if not needs_gradient:
            self.own.update(dict.fromkeys(x for x in _tensors(given, result) if x.requires_grad))
        return result


def _tensors(*trees: Any) -> list[Any]:
    return [x for x in pytree.tree_leaves(trees) if isinstance(x, torch.Tensor)]


def _is_inexact(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _is_dual(x: Any) -> bool:
    with forward_ad._set_fwd_grad_enabled(True):
        return _is_inexact(x) and forward_ad.unpack_dual(x).tangent is not None
