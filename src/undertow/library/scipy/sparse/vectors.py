"""The sparse array of one dimension that a row or a column of a sparse array is."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.interpreter.callables import name_of
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import Container, unsupported
from undertow.library.scipy.sparse.tracers import Sparse, is_number, is_sparse, matmul
from undertow.tracing.registry import MAKERS, REGISTRY, Family, compose
from undertow.tracing.tracers import dispatch
from undertow.trees.packings import Packing, SparsePattern


@dataclass(frozen=True)
class _OneRow(Packing):
    cls: Any
    pattern: SparsePattern
    objection = "it has one dimension"

    def __str__(self) -> str:
        return f"a {self.cls.__name__} of one dimension"

    def restore(self, parts: Sequence[Any]) -> Any:
        return self.cls(self.pattern.restore(parts).reshape(-1))


class SparseVector(Container):
    """It can be scaled, summed, multiplied and made dense, as on its way back into a matrix."""

    __slots__ = ("as_row", "cls")
    PUBLIC = frozenset("dot dtype ndim shape sum toarray todense".split())
    ndim = 1

    def __init__(self, cls: Any, as_row: Sparse) -> None:
        super().__init__(as_row.entries)
        self.cls, self.as_row = cls, as_row
        self.trace_of.journal.born(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.cls  # type: ignore[no-any-return]

    @property
    def packing(self) -> Any:
        return _OneRow(self.cls, self.as_row.packing)

    def example(self) -> Any:
        return self.cls((2,), dtype=self.dtype)

    @property
    def dtype(self) -> Any:
        return self.as_row.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.as_row.shape[1:]

    def toarray(self) -> Any:
        return self.as_row.toarray()[0]

    todense = toarray

    def sum(self) -> Any:
        return self.as_row.sum()

    def dot(self, other: Any) -> Any:
        return _product(self, other)

    def __imul__(self, factor: Any) -> Any:
        self.as_row.__imul__(factor)
        return self

    def __itruediv__(self, divisor: Any) -> Any:
        self.as_row.__itruediv__(divisor)
        return self


MAKERS[_OneRow] = lambda packing, parts: SparseVector(packing.cls, compose(packing.pattern, parts))
VECTORS = Family(
    lambda x: type(x) is SparseVector,
    lambda target, *args, **kwargs: unsupported(f"{name_of(target)} of a sparse vector"),
)
REGISTRY.families.insert(0, VECTORS)


def _arithmetic(operation: Any, *operands: Any) -> Any:
    others = [x for x in operands if type(x) is not SparseVector]
    if any(is_sparse(x) or np.ndim(x) > 1 for x in others):
        unsupported("arithmetic between a sparse vector and a matrix")
    found = dispatch(operation, *(x.as_row if type(x) is SparseVector else x for x in operands))
    if not is_sparse(found):
        return found[0]
    models = (
        x.example() if type(x) is SparseVector else np.ones((2,) * np.ndim(x))[()] for x in operands
    )
    return SparseVector(type(operation(*models)), found)


def _product(a: Any, b: Any) -> Any:
    vector, other = (a, b) if type(a) is SparseVector else (b, a)
    if type(other) is SparseVector or is_sparse(other) or is_number(other):
        unsupported("this product of a sparse vector")
    other = to_any_array(other)
    return matmul(vector.as_row, other if vector is a else other.T)[0]


for _name in ("add", "sub", "mul", "truediv", "neg"):
    _operation = getattr(operator, _name)
    VECTORS.overlay(_operation)(functools.partial(_arithmetic, _operation))
VECTORS.overlay(operator.matmul, np.matmul)(_product)
VECTORS.overlay(np.sum)(SparseVector.sum)
