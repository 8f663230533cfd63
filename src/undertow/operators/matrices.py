"""`jacobian`, `value_and_jacobian` and `hessian`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.program import Goal, Request
from undertow.operators.derived import Args, Keywords
from undertow.operators.differentiate import Argnums, Differentiation, derive, positions_of
from undertow.operators.sparse.assembly import dense_matrix, sparse_matrix
from undertow.operators.sparse.colouring import Pattern
from undertow.runtime.nesting import Captured, as_derivative, capture, like, run_function
from undertow.tracing.modes import EITHER, FORWARD, REVERSE
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced, lift, wrap
from undertow.transforms.batching.jacobians import in_many_directions, linear_map, unit_vectors
from undertow.trees import Structure
from undertow.trees.packings import ComplexArray, ComplexNumber

MODES = ("auto", "forward", "reverse")
Blocks = list[list[Any]]  # for each leaf of the result, for each leaf of the arguments


def _sizes(leaves: Sequence[Any]) -> list[Any]:
    return [math.prod(np.shape(x)) for x in leaves]


def _spans(leaves: Sequence[Any]) -> list[slice]:
    edges = itertools.accumulate(_sizes(leaves), initial=0)
    return [slice(*span) for span in itertools.pairwise(edges)]


def is_forward_cheaper(inputs: Any, outputs: Any) -> bool:
    """A length that is only known at run time is taken to be the larger."""
    if is_traced(inputs) or is_traced(outputs):
        return is_traced(outputs)
    return bool(inputs <= outputs or (outputs > 1 and 2 * inputs <= 3 * outputs))


def dense_blocks(captured: Captured, mode: str, may_compile: bool) -> Blocks:
    inputs, outputs = captured.variables, captured.objectives
    if (matrix := dense_matrix(captured, mode, may_compile)) is not None:
        return [[matrix[rows, columns] for columns in _spans(inputs)] for rows in _spans(outputs)]
    is_forward = mode in ("forward", "symmetric") or (
        mode == "auto" and is_forward_cheaper(sum(_sizes(inputs)), sum(_sizes(outputs)))
    )
    seeded = inputs if is_forward else outputs
    count = sum(_sizes(seeded))
    fixed = None if is_traced(count) else count

    def build() -> Any:
        linear = linear_map(captured.problem, is_forward)
        return in_many_directions(*linear, unit_vectors, (), not is_forward, fixed)

    function = captured.remembered(("dense", is_forward), build)
    operands = [*captured.operands, *([lift(count)] if is_traced(count) else [])]
    tables = [wrap(x) for x in run_function(function, operands)]
    spans = _spans(seeded)
    if is_forward:
        return [[table[..., span] for span in spans] for table in tables]
    return [[table[span] for table in tables] for span in spans]


def _finished(block: Any, output: Any, input: Any, of: int) -> Any:
    shape = (*np.shape(output), *np.shape(input))
    dtype = np.result_type(lift(output).dtype, lift(input).dtype)
    array = call(np.array, call(np.reshape, block, shape), dtype, order="C")
    marked = as_derivative(lift(array if shape else array[()]), np.ndim(input), of)
    return like(dtype.type(0), marked)


@dataclass
class _Entry:
    """One number or array of a tree: a real leaf, or a complex one as its two parts."""

    leaves: list[int]
    is_paired: bool = False  # the parts lie along its last axis

    @property
    def is_complex(self) -> bool:
        return self.is_paired or len(self.leaves) == 2


def map_entries(structure: Structure, visit: Callable[[_Entry], Any], leaves: Iterator[int]) -> Any:
    """Like a tangent, but a sparse matrix or a table gives a plain array for each of its parts."""
    if structure.index is not None:
        return visit(_Entry([next(leaves)]))
    if structure.parts is None:
        return None
    if structure.is_shared:
        raise TypeError("a Jacobian cannot follow a structure with cycles: use undertow.ravel")
    if isinstance(structure.packing, ComplexArray | ComplexNumber):
        own = [next(leaves) for _ in structure.parts]
        return visit(_Entry(own, is_paired=len(own) == 1))
    parts = {key: map_entries(part, visit, leaves) for key, part in structure.parts.items()}
    if structure.packing is not None:
        return parts[0] if len(parts) == 1 else tuple(parts.values())
    return trees.rebuild(structure.template, parts)


def _assembled(captured: Captured, blocks: Blocks) -> Any:
    def entry(output: _Entry, input: _Entry) -> Any:
        parts = [
            _finished(blocks[i][j], captured.objectives[i], captured.variables[j], output.leaves[0])
            for i in output.leaves
            for j in input.leaves
        ]
        if output.is_complex and input.is_complex:
            current().refuse(
                "a function from complex numbers to complex numbers has no complex Jacobian "
                "unless it is holomorphic",
                "take the real and the imaginary part as arguments, or use jvp or vjp",
            )
        if output.is_paired or input.is_paired:
            axis = np.ndim(captured.objectives[output.leaves[0]]) - 1 if output.is_paired else -1
            parts = [call(np.take, parts[0], k, axis) for k in (0, 1)]
        return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]

    def row(output: _Entry) -> Any:
        return map_entries(captured.arguments, lambda x: entry(output, x), itertools.count())

    return map_entries(captured.outputs, row, itertools.count())


@dataclass(frozen=True)
class Jacobian(Differentiation):
    mode: str
    sparse: Any

    def inside(self, f: Any, args: Args, kwargs: Keywords) -> Any:
        modes = ({"auto": EITHER, "reverse": REVERSE}.get(self.mode, FORWARD),)
        captured = capture(Request(f, args, kwargs, Goal(self.argnums, self.has_aux, False, modes)))
        may_compile = self.backend != "eager"
        if self.sparse:
            given = None if self.sparse is True else self.sparse
            matrix = sparse_matrix(captured, self.mode, given, may_compile)
            return self.arranged(captured.result, matrix)
        blocks = dense_blocks(captured, self.mode, may_compile) if captured.objectives else []
        return self.arranged(captured.result, _assembled(captured, blocks))


@dataclass(frozen=True)
class Hessian(Differentiation):
    sparse: Any

    def inside(self, f: Any, args: Args, kwargs: Keywords) -> Any:
        settings = self.backend, self.argnums, self.has_aux, False
        first = Jacobian(*settings, "reverse", False)
        second = Jacobian(*settings, "symmetric", self.sparse)
        return second.inside(lambda *args, **kwargs: first.inside(f, args, kwargs), args, kwargs)


def _checked(mode: str) -> str:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return mode


def _pattern(sparse: Any) -> bool | Pattern:
    return bool(sparse) if isinstance(sparse, bool | np.bool_) else Pattern.of(sparse)


def jacobian(
    f: Callable[..., Any] | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    mode: str = "auto",
    sparse: Any = False,
    backend: Any = "auto",
) -> Any:
    """A function that returns the Jacobian of `f`: the result's shape, then the argument's.

    For structures it is the result's structure, with the arguments' structure at each leaf.
    `mode` is "forward", "reverse", or "auto" for whichever takes fewer passes. With `sparse`,
    which is True or a pattern, it is a `scipy.sparse.csr_array` over the flattened numbers.
    """
    return derive(
        Jacobian(backend, positions_of(argnums), has_aux, False, _checked(mode), _pattern(sparse)),
        f,
    )


def value_and_jacobian(
    f: Callable[..., Any] | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    mode: str = "auto",
    sparse: Any = False,
    backend: Any = "auto",
) -> Any:
    """Like `jacobian`, but returns `(value, jacobian)`, or `((value, aux), jacobian)`."""
    return derive(
        Jacobian(backend, positions_of(argnums), has_aux, True, _checked(mode), _pattern(sparse)), f
    )


def hessian(
    f: Callable[..., Any] | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparse: Any = False,
    backend: Any = "auto",
) -> Any:
    """A function that returns the Jacobian of the Jacobian of `f`. `sparse` needs a scalar `f`."""
    return derive(Hessian(backend, positions_of(argnums), has_aux, False, _pattern(sparse)), f)
