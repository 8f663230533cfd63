"""Lets a matrix product add straight into its destination."""

from __future__ import annotations

from collections import Counter

from undertow.ir.aliasing import Aliasing
from undertow.ir.nodes import Effect, Function, Op, Primitive
from undertow.ir.transformer import Results, Transformer
from undertow.native.fusion import is_pointwise
from undertow.primitives.linalg import matmul

add_product = Primitive(
    "add_product", lambda target, a, b: target.__iadd__(a @ b), lambda *operands: (), Effect.WRITE
)


class AddProducts(Transformer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing, self.uses = Aliasing(function), Counter(function.uses())

    def on_accumulate(self, op: Op) -> Results:
        target, value, *indices = op.operands
        product = value.made_by(matmul)
        if product is None or indices or self.uses[value] > 1 or not is_pointwise(op, target):
            return self.default(op)
        if self.aliasing.loops[product] != self.aliasing.loops[op]:
            return self.default(op)
        if any(self.aliasing.is_overwritten_after(x, product) for x in product.operands):
            return self.default(op)
        return self.builder.emit(add_product, [self[target], *self.operands(product)])
