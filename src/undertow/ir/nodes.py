"""Types, values, operations, blocks and functions."""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from undertow.errors import Location

DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = "int | Value"
Bounds: TypeAlias = tuple[int, int]

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
INT_BOUNDS: Bounds = (-(2**63), 2**63 - 1)
# No array is longer, so arithmetic on lengths is known not to overflow.
LENGTH_BOUNDS: Bounds = (0, 2**48)


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, an array, or a list of either. Scalars are values; the others are references.

    A length is an int or an integer `Value`. None asks for a length that is only known once
    the array exists: the builder replaces it with a `dim` operation.
    """

    dtype: DType
    shape: tuple[Any, ...] = ()
    is_array: bool = False
    is_list: bool = False
    is_tape: bool = field(default=False, compare=False)  # each pop mirrors one append

    @property
    def item(self) -> Type:
        return replace(self, is_list=False, is_tape=False)

    @property
    def portable(self) -> Type:
        """For another function, where this one's run-time lengths mean nothing."""
        return replace(self, shape=tuple(n if isinstance(n, int) else None for n in self.shape))

    @property
    def size(self) -> int | None:
        """The number of elements, if it is a constant."""
        return math.prod(self.shape) if all(type(n) is int for n in self.shape) else None


def array_type(dtype: DType, shape: Sequence[Dim | None]) -> Type:
    return Type(dtype, tuple(shape), True)


def array_or_scalar(dtype: DType, shape: Sequence[Dim | None]) -> Type:
    return Type(dtype, tuple(shape), bool(shape))


class Value:
    """A constant, a block's parameter or an operation's result. Assigned once."""

    __slots__ = ("__weakref__", "block", "bounds", "constant", "op", "type")

    def __init__(self, type: Type, block: Block | None = None, op: Op | None = None) -> None:
        self.type, self.block, self.op = type, block, op
        self.constant: Any = None
        self.bounds: Bounds = INT_BOUNDS  # of an int64, or of every element of an unwritten one

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def is_array(self) -> bool:
        return self.type.is_array and not self.type.is_list

    @property
    def is_reference(self) -> bool:
        return self.type.is_array or self.type.is_list

    @property
    def is_inexact(self) -> bool:
        return self.type.dtype.kind in "fc"

    @property
    def in_scope(self) -> bool:
        return self.block is None or self.block.is_open

    def made_by(self, primitive: Primitive) -> Op | None:
        return self.op if self.op is not None and self.op.primitive is primitive else None


_constants: weakref.WeakValueDictionary[tuple[DType, bytes], Value] = weakref.WeakValueDictionary()


def constant(number: Any, dtype: DType = INT) -> Value:
    """The one `Value` for this number, so that equal constants are identical."""
    scalar = dtype.type(number)
    key = dtype, scalar.tobytes()
    value = _constants.get(key)
    if value is None:
        value = Value(Type(dtype))
        value.constant = scalar
        if dtype == INT:
            value.bounds = int(scalar), int(scalar)
        value = _constants.setdefault(key, value)
    return value


TRUE, FALSE, ZERO, ONE = constant(True, BOOL), constant(False, BOOL), constant(0), constant(1)
FOREVER = constant(INT_BOUNDS[1])


def as_value(dim: Dim) -> Value:
    return dim if isinstance(dim, Value) else constant(dim)


def as_dim(value: Value) -> Dim:
    return value if value.constant is None else int(value.constant)


class Effect(enum.Enum):
    PURE = enum.auto()  # reads its operands; array results are fresh memory
    VIEW = enum.auto()  # reads no elements; an array result refers to existing memory
    WRITE = enum.auto()  # changes its first operand
    CHECK = enum.auto()  # may abandon the run
    OPAQUE = enum.auto()  # reads its operands, and has an effect that keeps its place
    REGION = enum.auto()  # whatever its blocks do


class Trait(enum.Flag):
    """Facts about a primitive on which passes rely."""

    NONE = 0
    EXACT = enum.auto()  # it never rounds, so it meets no floating-point error
    MAY_UNDERFLOW = enum.auto()  # and NumPy reports that
    ONLY_ADDS = enum.auto()  # each element of the result is a sum of its operands' elements
    BILINEAR = enum.auto()  # it is linear in each of its first two operands
    SOLVES = enum.auto()  # M y = b, where b is the last operand and M is affine in the others
    HIDES_NAN = enum.auto()  # a NaN in an operand may change the result without showing there
    SHOWS_INFINITY = enum.auto()  # if the result is finite, so is each operand
    SHOWS_FIRST_INFINITY = enum.auto()  # the same, for the first operand only


class Doubt(enum.Enum):
    """What a run tallies, to find out whether it was at a special point."""

    KINK = enum.auto()  # a float function is where two of its pieces meet
    RANK = enum.auto()  # the same, where any number of pieces can meet, as in `max`
    POLE = enum.auto()  # a slope is infinite, which matters only if it meets a zero
    CHOICE = enum.auto()  # a truth value or an index was decided by a tie
    TOLERANCE = enum.auto()  # a number was within a tiny distance of another
    ROTATION = enum.auto()  # the vectors of a repeated eigenvalue are used
    SEARCH = enum.auto()  # comparisons alone have closed in on a number, as in a bisection
    # The rest are evidence about a neighbour.
    OUTSIDE = enum.auto()  # it is outside the function's domain
    MARGIN = enum.auto()  # it is within a tolerance, though too near the edge to raise a doubt
    VALUE = enum.auto()  # a checksum of what is differentiated
    SLOPE = enum.auto()  # the same, where that is made from an inner derivative
    TERMS = enum.auto()  # those of the checksum, which tell one result from another


@dataclass(frozen=True)
class SpecialPoint:
    """Where a primitive's rule may not give the derivative of the function around it."""

    kind: Doubt
    where: Callable[..., Any]  # NumPy code, like `partials`, for a mask
    compares: bool = False  # its two operands, of which one may be a tolerance


class Emits(Protocol):
    """What the primitives themselves need of a builder."""

    def apply(self, primitive: Primitive, *operands: Value, **attributes: Any) -> Value: ...


@dataclass(eq=False)
class Primitive:
    """Everything about one kind of operation.

    `infer` and `simplify` see `Value`s and `evaluate` sees NumPy data. `partials`, `jvp`,
    `transpose` and `expand` are NumPy code that runs on tracers. All take the operation's
    attributes as keywords.
    """

    name: str
    evaluate: Callable[..., Any]
    infer: Callable[..., Any] | None = None  # None: whoever emits it declares the result types
    effect: Effect = Effect.PURE
    elementwise: bool = False
    columnwise: bool = False  # each column of its last operand gives one of the result
    cheap: bool = False  # better recomputed in the reverse sweep than saved
    partials: Callable[..., Any] | None = None  # (*operands) -> one factor for each operand
    jvp: Callable[..., Any] | None = None  # (result, operands, tangents) -> tangent
    transpose: Callable[..., Any] | None = None  # (cotangent, index, operands) -> cotangent
    simplify: Callable[..., Value | None] | None = None  # (builder, *operands) -> replacement
    bounds: Callable[..., Bounds | None] | None = None  # (*operand bounds) -> bounds
    expand: Callable[..., Any] | None = None  # the same result from simpler operations
    special: Sequence[SpecialPoint] = ()
    traits: Trait = Trait.NONE
    cases: Sequence[Any] = ()  # operands on which the test suite checks all of the above

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        """Apply to tracers, or to plain data."""
        for operand in operands:
            if not is_constant(operand):
                return operand.__primitive__(self, operands, attributes)
        return self.evaluate(*operands, **attributes)

    def __repr__(self) -> str:
        return self.name

    def has(self, trait: Trait) -> bool:
        return trait in self.traits


def is_constant(x: Any) -> bool:
    """For rules: a run-time length is a tracer, which passes for an int in every other way."""
    return not hasattr(type(x), "__primitive__")


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(eq=False, slots=True)
class Op:
    primitive: Primitive
    operands: tuple[Value, ...]
    attributes: dict[str, Any]
    blocks: tuple[Block, ...] = ()
    location: Location | None = None
    results: tuple[Value, ...] = ()

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only


@dataclass(eq=False, slots=True)
class Block:
    """Operations in order. They may use the values of every enclosing block."""

    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    is_open: bool = True  # still being built

    def walk(self) -> Iterator[Op]:
        """Every operation in program order, each before those nested in it."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def with_nested(self) -> list[Block]:
        """Itself, and every block within it."""
        return [self, *(block for op in self.walk() for block in op.blocks)]

    def has(self, *primitives: Primitive) -> bool:
        return any(op.primitive in primitives for op in self.walk())

    def values(self) -> list[Value]:
        """What this block itself defines, in order."""
        return [*self.params, *(result for op in self.ops for result in op.results)]

    def uses(self) -> Iterator[Value]:
        """Every value that is read here or in a nested block, with repeats."""
        yield from self.results
        for op in self.walk():
            yield from op.operands
            for block in op.blocks:
                yield from block.results


Function: TypeAlias = Block  # a block that uses no value from outside


@dataclass(frozen=True)
class Problem:
    """A function whose results end with its objectives and then its variables.

    The objectives are to be differentiated with respect to the variables, which are parameters
    or views of them. As results, both keep their meaning through every pass.
    """

    function: Function
    objective_count: int
    variable_count: int

    def split(self) -> tuple[list[Value], list[Value], list[Value]]:
        """The other results, the objectives and the variables."""
        results = self.function.results
        end = len(results) - self.variable_count
        start = end - self.objective_count
        return results[:start], results[start:end], results[end:]
