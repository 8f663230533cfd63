"""`np.einsum`, as views, sums and matrix products."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, ZERO, Dim, as_value
from undertow.library.arrays import (
    TYPICAL_LENGTH,
    broadcast,
    broadcast_shape,
    into,
    permuted,
    require_same_length,
    to_array,
    to_dtype,
    to_order,
    unwrapped,
    with_unknown_layout,
)
from undertow.library.numpy import creation
from undertow.library.samples import CUBE, INDICES, MATRIX, SHORT, SQUARE, Expression
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import ArrayTracer, require, view_of, wrap_length

Label = str | int  # a letter, or an axis of the ellipsis counted from its end
Term = tuple[ArrayTracer, list[Label]]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def spelled(numbers: Any) -> str:
        return "".join("..." if n is ... else _LETTERS[operator.index(n)] for n in numbers)

    subscripts = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{spelled(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _labels(subscripts: str, rank: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before + after)
    require(set(before + after) <= set(_LETTERS), ValueError, "subscripts must be letters")
    require(
        hidden >= 0 if ellipsis else hidden == 0,
        ValueError,
        "the subscripts do not match the dimensions",
    )
    return [*before, *range(-hidden, 0), *after]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(*pair) for pair in zip(left.split(","), ranks, strict=True)]
    counts = Counter(itertools.chain(*inputs))
    if not arrow:
        once = (x for x, count in counts.items() if count == 1 and isinstance(x, str))
        right = "..." + "".join(sorted(once))
    hidden = sum(isinstance(label, int) for label in counts)
    output = _labels(right, len(right.replace("...", "")) + hidden)
    require(
        len(set(output)) == len(output) and set(output) <= set(counts),
        ValueError,
        "each output subscript must appear once, and in an input",
    )
    return inputs, output


def _without_repeats(array: ArrayTracer, labels: list[Label]) -> Term:
    """A repeated label takes a diagonal."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return array, labels
    for label, n in zip(labels, array.shape):
        require_same_length(n, array.shape[labels.index(label)], "the lengths of a diagonal")
    shape = tuple(as_value(array.ir.shape[labels.index(label)]) for label in distinct)
    steps = {(axis, distinct.index(label)): ONE for axis, label in enumerate(labels)}
    return view_of(array, Window((ZERO,) * array.ndim, shape, steps)), distinct


def _arranged(term: Term, order: Sequence[Label]) -> Any:
    """With one axis for each label of `order`, of length 1 where the term lacks it."""
    array, labels = term
    return permuted(array, [labels.index(x) if x in labels else None for x in order])


def _summed(term: Term, needed: set[Label]) -> Term:
    array, labels = term
    axes = tuple(k for k, label in enumerate(labels) if label not in needed)
    if not axes:
        return term
    return to_array(array.sum(axes, array.dtype)), [x for x in labels if x in needed]


def _as_matrices(term: Term, batch: list[Label], rows: list[Label], columns: list[Label]) -> Any:
    array = _arranged(term, batch + rows + columns)
    if len(rows) == len(columns) == 1:
        return array
    shape, first, last = array.shape, len(batch), len(batch + rows)
    if not array.is_contiguous and _arranged(term, batch + columns + rows).is_contiguous:
        return _as_matrices(term, batch, columns, rows).mT
    dense = array if array.is_contiguous else array.copy()
    return dense.reshape(*shape[:first], math.prod(shape[first:last]), math.prod(shape[last:]))


def _contracted(a: Term, b: Term, needed: set[Label], lengths: dict[Label, Dim]) -> Term:
    a, b = _summed(a, needed | set(b[1])), _summed(b, needed | set(a[1]))
    shared = [x for x in a[1] if x in b[1]]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in labels if x not in shared] for _, labels in (a, b))
    # A product with a vector is not worth a transposed copy of the other factor.
    large, free = (a, rows) if rows else (b, columns)
    is_matrix = len(large[1]) == 2 or any(
        _arranged(large, order).is_contiguous for order in (free + inner, inner + free) if not batch
    )
    if inner and ((rows and columns) or (free and not batch and is_matrix)):
        product = _as_matrices(a, batch, rows, inner) @ _as_matrices(b, batch, inner, columns)
        labels = batch + rows + columns
        return to_array(product.reshape([wrap_length(lengths[x]) for x in labels])), labels
    labels = list(dict.fromkeys(a[1] + b[1] if len(a[1]) >= len(b[1]) else b[1] + a[1]))
    return _summed((to_array(_arranged(a, labels) * _arranged(b, labels)), labels), needed)


def _contract_cheapest_pair(
    terms: list[Term], output: list[Label], lengths: dict[Label, Dim]
) -> list[Term]:
    def others(pair: tuple[int, int]) -> list[Term]:
        return [term for k, term in enumerate(terms) if k not in pair]

    def needed(pair: tuple[int, int]) -> set[Label]:
        return set(output).union(*(labels for _, labels in others(pair)))

    def size(labels: set[Label]) -> int:
        known = (lengths[x] for x in labels)
        return math.prod(n if isinstance(n, int) else TYPICAL_LENGTH for n in known)

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        involved = {*terms[pair[0]][1], *terms[pair[1]][1]}
        given = sum(size({*terms[k][1]}) for k in pair)
        return size(involved & needed(pair)) - given, size(involved)

    pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
    return [*others(pair), _contracted(terms[pair[0]], terms[pair[1]], needed(pair), lengths)]


@overlay(
    np.einsum,
    cases=[
        Case("ij,kj", MATRIX, SQUARE),
        Case("ii", SQUARE),
        Case("ij,ij->i", MATRIX, MATRIX[:1]),
        Case("...jk,j->k...", CUBE, SHORT),
        Case("bij,bik->bkj", CUBE, CUBE[..., :2]),
        Case("i,ij,kj->k", SHORT, SQUARE, MATRIX, optimize=True),
        Case(SHORT, [1], INDICES, [0]),
        Expression("target('ii->i', a).fill(b)", a=SQUARE, b=0.7),
    ],
)
def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    is_spelled = isinstance(arguments[0], str)
    subscripts, operands = (
        (arguments[0], arguments[1:]) if is_spelled else _from_sublists(arguments)
    )
    arrays = [to_array(x) for x in operands]
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else to_dtype(dtype)
    inputs, output = _parse(subscripts, [x.ndim for x in arrays])
    terms = [
        _without_repeats(to_array(x.astype(dtype, casting=casting, copy=False)), labels)
        for x, labels in zip(arrays, inputs)
    ]
    lengths: dict[Label, Dim] = {}
    for array, labels in terms:
        for label, n in zip(labels, array.ir.shape):
            (lengths[label],) = broadcast_shape([[lengths.get(label, 1)], [n]])
    if len(terms) == 1 and len(terms[0][1]) == len(output):  # NumPy returns a view too
        return into(out, unwrapped(_arranged(terms[0], output)))
    terms = [(broadcast(x, [lengths[label] for label in labels]), labels) for x, labels in terms]
    while len(terms) > 1:
        terms = _contract_cheapest_pair(terms, output, lengths)
    result = _arranged(_summed(terms[0], set(output)), output)
    if to_order(order, "K") in ("C", "F"):
        return into(out, unwrapped(creation.asarray(result, order=order)))
    return into(out, unwrapped(with_unknown_layout(result)))
