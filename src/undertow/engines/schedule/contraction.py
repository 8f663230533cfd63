"""Lets a matrix product write straight into the place, and in the order, that it is wanted."""

from __future__ import annotations

from collections import Counter

from undertow.engines.schedule.fusion import is_pointwise
from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.memory import Window
from undertow.ir.nodes import Effect, Function, Op, Primitive, Value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.linalg import matmul

add_product = Primitive(
    "add_product", lambda target, a, b: target.__iadd__(a @ b), lambda *operands: (), Effect.WRITE
)


def _swap(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


class TransposeProducts(Transformer):
    """`(a @ b).T` becomes `b.T @ a.T`, if the product is used in no other way."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        uses, aliasing = Counter(function.uses()), Aliasing(function)
        self.products = {
            product
            for op in function.walk()
            if op.primitive is memory.view
            and (product := op.operands[0].made_by(matmul))
            and uses[product.result] == 1
            and Window.of(op).whole_axes(product.result) == _swap(product.result.ndim)
            and not aliasing.is_written(product.result)
            and not any(aliasing.may_overlap(x, product.result) for x in function.results)
        }

    def transposed(self, matrices: Value) -> Value:
        axes = _swap(matrices.ndim)
        window = Window.onto_axes(axes, [matrices.shape[k] for k in axes], matrices.ndim)
        return window.apply(self.builder, matrices)

    def on_matmul(self, op: Op) -> Results:
        if op not in self.products:
            return self.default(op)
        b, a = map(self.transposed, reversed(self.operands(op)))
        return [self.transposed(self.builder.apply(matmul, b, a, **op.attributes))]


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
