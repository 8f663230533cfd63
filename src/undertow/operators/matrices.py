"""`jacobian` and `hessian`, and their forms that give the value too."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.directions import Linearised, has_complex, unit_rows, width, widths
from undertow.backends.flattening import FlatCall
from undertow.backends.protocol import has_pushforward
from undertow.backends.selection import levels, one_backend
from undertow.capture.program import Request
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Function, Keywords, applied
from undertow.operators.differentiate import Argnums, Differentiation, derive, positions_of
from undertow.operators.sparse.assembly import dense_matrix, sparse_matrix
from undertow.operators.sparse.by_backend import sparse_by_backend
from undertow.operators.sparse.colouring import Pattern
from undertow.runtime.nesting import Captured, as_derivative, capture, like, run_function
from undertow.tracing.modes import EITHER, FORWARD, REVERSE
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced, lift, wrap
from undertow.transforms.batching.jacobians import in_many_directions, linear_map, unit_vectors
from undertow.trees import Structure
from undertow.trees.floats import size_of, spans
from undertow.trees.packings import ComplexArray, ComplexNumber

MODES = ("auto", "forward", "reverse")
_NOT_HOLOMORPHIC = (
    "a function from complex numbers to complex numbers has no complex Jacobian unless it is "
    "holomorphic",
    "take the real and the imaginary part as arguments, or use jvp or vjp",
)
Blocks = list[list[Any]]  # for each leaf of the result, for each leaf of the arguments


def is_forward_cheaper(inputs: Any, outputs: Any) -> bool:
    """A length that is only known at run time is taken to be the larger."""
    if is_traced(inputs) or is_traced(outputs):
        return is_traced(outputs)
    return bool(inputs <= outputs or (outputs > 1 and 2 * inputs <= 3 * outputs))


def dense_blocks(captured: Captured, mode: str, may_compile: bool) -> Blocks:
    inputs, outputs = [*map(size_of, captured.variables)], [*map(size_of, captured.objectives)]
    if (matrix := dense_matrix(captured, mode, may_compile)) is not None:
        return [[matrix[rows, columns] for columns in spans(inputs)] for rows in spans(outputs)]
    is_forward = mode in ("forward", "symmetric") or (
        mode == "auto" and is_forward_cheaper(sum(inputs), sum(outputs))
    )
    seeded = inputs if is_forward else outputs
    count = sum(seeded)
    fixed = None if is_traced(count) else count

    def build() -> Any:
        linear = linear_map(captured.problem, is_forward)
        return in_many_directions(*linear, unit_vectors, (), not is_forward, fixed)

    function = captured.remembered(("dense", is_forward), build)
    operands = [*captured.operands, *([lift(count)] if is_traced(count) else [])]
    tables = [wrap(x) for x in run_function(function, operands)]
    if is_forward:
        return [[table[..., span] for span in spans(seeded)] for table in tables]
    return [[table[span] for table in tables] for span in spans(seeded)]


def _finished(block: Any, output: Any, input: Any, of: int) -> Any:
    shape = (*np.shape(output), *np.shape(input))
    dtype = np.result_type(lift(output).dtype, lift(input).dtype)
    array = call(np.array, call(np.reshape, block, shape), dtype, order="C")
    marked = as_derivative(lift(array if shape else array[()]), np.ndim(input), of)
    return like(dtype.type(0), marked)


@dataclass
class _Component:
    """One number or array of a tree: a real leaf, or a complex one as its two parts."""

    leaves: list[int]
    is_paired: bool = False  # the parts lie along its last axis

    @property
    def is_complex(self) -> bool:
        return self.is_paired or len(self.leaves) == 2


def _map_entries(structure: Structure, visit: Callable[[_Component], Any]) -> Any:
    """Like a tangent, but a sparse matrix or a table gives a plain array for each of its parts."""
    if structure.index is not None:
        return visit(_Component([structure.index]))
    if structure.parts is None:
        return None
    if structure.is_shared:
        raise TypeError("a Jacobian cannot follow a structure with cycles: use undertow.ravel")
    if isinstance(structure.packing, ComplexArray | ComplexNumber):
        own = structure.places()
        return visit(_Component(own, is_paired=len(own) == 1))
    parts = {key: _map_entries(part, visit) for key, part in structure.parts.items()}
    if structure.packing is not None:
        return parts[0] if len(parts) == 1 else tuple(parts.values())
    return trees.rebuild(structure.template, parts)


def _nested(
    outputs: Structure, inputs: Structure, entry: Callable[[_Component, _Component], Any]
) -> Any:
    """The result's structure, with the arguments' structure at each leaf."""

    def row(output: _Component) -> Any:
        return _map_entries(inputs, functools.partial(entry, output))

    return _map_entries(outputs, row)


def _assembled(captured: Captured, blocks: Blocks) -> Any:
    def entry(output: _Component, input: _Component) -> Any:
        parts = [
            _finished(blocks[i][j], captured.objectives[i], captured.variables[j], output.leaves[0])
            for i in output.leaves
            for j in input.leaves
        ]
        if output.is_complex and input.is_complex:
            current().refuse(*_NOT_HOLOMORPHIC)
        if output.is_paired or input.is_paired:
            axis = np.ndim(captured.objectives[output.leaves[0]]) - 1 if output.is_paired else -1
            parts = [call(np.take, parts[0], k, axis) for k in (0, 1)]
        return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]

    return _nested(captured.outputs, captured.arguments, entry)


def _linearised(flat: FlatCall, mode: str) -> Linearised:
    backend = flat.backend
    mode = mode if len(backend.modes) > 1 else backend.modes[0]
    is_forward = mode in ("forward", "symmetric")
    method = backend.linearize if is_forward else backend.pullback
    values, linear = method(flat.function, flat.primals)
    if mode == "auto" and is_forward_cheaper(width(flat.inputs.types), width(flat.outputs.types)):
        is_forward = True
        if has_pushforward(backend):
            linear = backend.linearize(flat.function, flat.primals)[1]
        else:
            linear = backend.transpose(linear, values)
    return Linearised(flat, values, linear, is_forward)


def _dense_by_backend(derivative: Linearised) -> Any:
    flat, seeded = derivative.flat, derivative.seeded
    xp, inputs, outputs = flat.backend.namespace, flat.inputs.types, flat.outputs.types
    if has_complex(inputs) and has_complex(outputs):
        raise UnsupportedError(*_NOT_HOLOMORPHIC)
    count, places = width(seeded), spans(widths(seeded))
    tables: Any = outputs and derivative.along(count, unit_rows(count))

    def entry(output: _Component, input: _Component) -> Any:
        (i,), (j,) = output.leaves, input.leaves
        k, other = (j, i) if derivative.is_forward else (i, j)
        rows = tables[other][places[k]]
        rows = rows[::2] + 1j * rows[1::2] if seeded[k].dtype.kind == "c" else rows
        rows = xp.moveaxis(rows, 0, -1) if derivative.is_forward else rows
        found = xp.reshape(rows, outputs[i].shape + inputs[j].shape)
        if flat.is_nested:
            return found
        dtype = np.result_type(outputs[i].dtype, inputs[j].dtype)
        array = np.array(flat.backend.to_numpy(found), dtype, order="C")
        return array if array.ndim else array[()]

    return _nested(flat.outputs.structure, flat.inputs.structure, entry)


@dataclass(frozen=True)
class Jacobian(Differentiation):
    mode: str
    sparse: bool | Pattern

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        mode = {"auto": EITHER, "reverse": REVERSE}.get(self.mode, FORWARD)
        captured = capture(Request(f, args, kwargs, self.goal(False, mode)))
        may_compile = self.backend != "eager"
        if self.sparse:
            matrix = sparse_matrix(captured, self.mode, self._pattern, may_compile)
            return self.arranged(captured.result, matrix)
        blocks = dense_blocks(captured, self.mode, may_compile) if captured.objectives else []
        return self.arranged(captured.result, _assembled(captured, blocks))

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        flat = FlatCall(one_backend(self.backend), Request(f, args, kwargs, self.goal(False)))
        with flat.scope():
            derivative = _linearised(flat, self.mode)
            if self.sparse:
                matrix = sparse_by_backend(derivative, self.mode, self._pattern)
            else:
                matrix = _dense_by_backend(derivative)
            return self.arranged(flat.result_with(derivative.values), matrix)

    @property
    def _pattern(self) -> Pattern | None:
        return None if isinstance(self.sparse, bool) else self.sparse


@dataclass(frozen=True)
class Hessian(Differentiation):
    order = 2
    sparse: bool | Pattern

    def _jacobians(self) -> tuple[Jacobian, Jacobian]:
        (outer, inner), settings = levels(self.backend), (self.argnums, self.has_aux, False)
        first = Jacobian(inner, *settings, "reverse", False)
        return first, Jacobian(outer, *settings, "symmetric", self.sparse)

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        first, second = self._jacobians()
        return second.inside(lambda *args, **kwargs: first.inside(f, args, kwargs), args, kwargs)

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        first, second = self._jacobians()
        return second(functools.partial(applied, first, f), *args, **kwargs)


@dataclass(frozen=True)
class ValueGradAndHessian(Hessian):
    """The value rides through the outer derivative as auxiliary data."""

    def _jacobians(self) -> tuple[Jacobian, Jacobian]:
        outer, inner = levels(self.backend)
        first = Jacobian(inner, self.argnums, self.has_aux, True, "reverse", False)
        return first, Jacobian(outer, self.argnums, True, True, "symmetric", self.sparse)

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        first, second = self._jacobians()
        (gradient, value), hessian = second.inside(
            lambda *args, **kwargs: first.inside(f, args, kwargs)[::-1], args, kwargs
        )
        return value, gradient, hessian

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        first, second = self._jacobians()
        (gradient, value), hessian = second(functools.partial(_swapped, first, f), *args, **kwargs)
        return value, gradient, hessian

    def place_of_derivative(self) -> int:
        return 2


def _swapped(operator: Jacobian, f: Function, /, *args: Any, **kwargs: Any) -> Any:
    return operator(f, *args, **kwargs)[::-1]


def _checked(mode: str) -> str:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return mode


def _pattern(sparse: Any) -> bool | Pattern:
    if sparse is not False:  # its import adds a filter of warnings, which would undo a staging
        importlib.import_module("scipy.sparse")
    return bool(sparse) if isinstance(sparse, bool | np.bool_) else Pattern.of(sparse)


def jacobian(
    f: Function | None = None,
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
    f: Function | None = None,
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
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparse: Any = False,
    backend: Any = "auto",
) -> Any:
    """A function that returns the Jacobian of the Jacobian of `f`. `sparse` needs a scalar `f`."""
    return derive(Hessian(backend, positions_of(argnums), has_aux, False, _pattern(sparse)), f)


def value_grad_and_hessian(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparse: Any = False,
    backend: Any = "auto",
) -> Any:
    """Like `hessian`, but returns `(value, gradient, hessian)` from one call of `f`.

    With `has_aux`, the first item is the pair `(value, aux)`.
    """
    settings = positions_of(argnums), has_aux, False, _pattern(sparse)
    return derive(ValueGradAndHessian(backend, *settings), f)
