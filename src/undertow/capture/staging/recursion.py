"""Stages a recursion once for each signature, as subroutines.

A function runs in place until it turns out to recur deeply or widely. Then the staging starts
again, and its inner calls are looked up by their arguments' forms. One staged call may stand for
many because nothing that is older than the outermost call changes meanwhile, as in a loop's body.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any, TypeGuard

import numpy as np

from undertow import trees
from undertow.capture.guards.scopes import SCOPE
from undertow.capture.interpreter.float_errors import Traps
from undertow.capture.staging.control import OnlyRead, PathEnds
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.call_sites import as_body, call_with, emit_call, fits_a_subroutine
from undertow.ir.closing import closed, free_values
from undertow.ir.inlining import InlineCallees
from undertow.ir.nodes import Block, Dim, Function, Value
from undertow.ir.subroutines import Subroutine, subroutine_of
from undertow.tracing.hazards import Hazards
from undertow.tracing.joins import Array, Fixed, Form, Number, Packed, Record, form_of, widen
from undertow.tracing.journal import Deferred, Region
from undertow.tracing.signals import CannotStage, Signal, TooLong
from undertow.tracing.trace import Extension, Trace, current
from undertow.tracing.tracers import is_scalar, is_traced

DEEP = 6  # levels, each in a staged branch or loop of the one before
WIDE = 64  # calls, several at each level
MOST_SIGNATURES = 300
MOST_PASSES = 4  # until the form of a result is settled
MOST_INLINED = 120  # operations
_IMMUTABLE = NoneType, int, float, complex, str, np.generic, np.dtype, range, type
# For each recursive function: None if it is to be staged as subroutines, or else why not.
Choices = dict[CodeType, CannotStage | None]


class Restage(Signal):
    """The choices have changed."""


class _Unsuited(Signal):
    """No `CannotStage`, for which a loop would try to unroll."""


class _InPlace(Signal):
    """A call with this signature gives memory that has another name."""


@dataclass
class _Nest:
    """The calls of one function that are under way."""

    regions: list[int] = field(default_factory=list)  # how many were open at each
    calls: int = 0
    deepest: int = 0

    def is_large(self) -> bool:
        levels = len(set(self.regions))
        return levels > DEEP or self.calls > max(WIDE, 4 * self.deepest)


class Recursions(Extension):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.choices: Choices | None = None  # None where all calls run in place
        self.nests: dict[int, _Nest] = {}
        self.extents: dict[int, _Extent] = {}

    @contextlib.contextmanager
    def in_place(self, unless: bool) -> Iterator[None]:
        """For code that is cut out by itself, and so is no part of a recursion around it."""
        outer = self.choices, self.extents
        self.choices, self.extents = self.choices if unless else None, {}
        try:
            yield
        finally:
            self.choices, self.extents = outer

    def call(self, function: FunctionType, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`run` is the function with its hooks."""
        code = function.__code__
        if self.choices is None:
            return run(*args, **kwargs)
        given = tuple(args), tuple(kwargs.items())
        if extent := self.extents.get(id(function)):
            return extent.call(given)
        if code in self.choices and self.choices[code] is None:
            return self.outermost(self.choices, function, run, given)
        nest = self.nests.setdefault(id(function), _Nest())
        nest.regions.append(len(self.trace.journal.regions))
        nest.calls, nest.deepest = nest.calls + 1, max(nest.deepest, len(nest.regions))
        try:
            if code not in self.choices and nest.is_large():
                self.choices[code] = None
                raise Restage
            if nest.is_large() and OnlyRead.of(self.trace).regret():  # as in a parser
                raise Restage
            return run(*args, **kwargs)
        except CannotStage as stop:
            is_endless = type(stop) in (CannotStage, TooLong) and len(set(nest.regions)) > 2 * DEEP
            raise (is_endless and self.choices.get(code)) or stop from None
        finally:
            nest.regions.pop()
            if not nest.regions:
                del self.nests[id(function)]

    def outermost(self, choices: Choices, function: FunctionType, run: Any, given: Any) -> Any:
        trace, name = self.trace, function.__name__
        region, revision = trace.journal.open(()), trace.journal.revision
        region.outer = tuple(trace.builder.blocks)
        try:
            self.extents[id(function)] = _Extent(trace, name, run, region, given)
            result = run(*given[0], **dict(given[1]))
            if region.saved or trace.journal.revision != revision:
                raise _Unsuited("changes something outside itself")
            return result
        except Restage:
            raise
        except CannotStage as stop:
            choices[function.__code__] = stop
        except (Exception, Signal) as stop:
            why = stop.args[0] if type(stop) is _Unsuited else f"ends in {stop!r}"
            choices[function.__code__] = CannotStage(f"the recursion of {name} {why}")
        finally:
            self.extents.pop(id(function), None)
            trace.journal.close()
        raise Restage


class _Copy(Record):
    """A container that a call gets, or gives, a copy of. Any change to one that it gets shows."""

    def _sealed(self, x: Any) -> Any:
        current().journal.born(x)
        return x


@dataclass
class _Variant:
    """The function for one signature."""

    arguments: Form
    regions: int  # how many are open when its body starts
    is_general: bool = False  # some numbers have become parameters, to close a cycle
    result: Form | None = None
    callee: Subroutine | None = None
    free: list[Value] = field(default_factory=list)  # its first operands
    recurs: bool = False


class _Extent:
    """All that happens during the outermost call."""

    def __init__(self, trace: Trace, name: str, run: Any, region: Region, given: Any) -> None:
        self.trace, self.name, self.run, self.region = trace, name, run, region
        self.home = trace.builder.blocks[-1]
        self.outer = {id(x): x for x in _parts(given)}  # which are the same in every call
        self.settings = _settings(trace)
        self.open = [_Variant(self.form_of(given), len(trace.journal.regions))]
        self.finished: list[_Variant] = []
        self.in_place: list[Form] = []

    def form_of(self, x: Any) -> Form:
        """Python's own numbers stay constants."""
        if (id(x) in self.outer and not isinstance(x, tuple)) or self.trace.is_outside(x):
            return Fixed(x)
        if is_traced(x) or trees.unpack(x):
            return self.portable(form_of(x))
        parts = trees.children(x)
        is_new = isinstance(x, tuple) or not self.trace.journal.is_older(x, self.region)
        if parts is not None and is_new:
            return _Copy(type(x), {key: self.form_of(y) for key, y in parts.items()}, x)
        is_code = isinstance(x, FunctionType | MethodType | functools.partial)
        if is_new or is_code or isinstance(x, Deferred):
            raise _Unsuited(f"hands on a {type(x).__name__} that it has made")
        return Fixed(x)

    def is_common(self, n: Dim | None) -> bool:
        """Whether every call can name this length, or other value."""
        return isinstance(n, int) or (n is not None and n.block in self.region.outer)

    def portable(self, form: Form) -> Form:
        """Without the run-time lengths of one call."""
        if isinstance(form, Array):
            return replace(form, shape=tuple(n if self.is_common(n) else None for n in form.shape))
        if isinstance(form, Packed):
            return Packed(form.packing, [*map(self.portable, form.parts)])
        if not isinstance(form, Number):
            raise _Unsuited(f"hands on {form}")
        return form

    def general(self, outer: Form, inner: Form, x: Any) -> Form | None:
        """A form for both calls, if they differ only in numbers, or in which array is given."""
        if isinstance(outer, Record) and isinstance(inner, Record):
            if outer.cls is not inner.cls or list(outer.parts) != list(inner.parts):
                return None
            given = trees.children(x) or {}
            parts = {
                k: self.general(part, inner.parts[k], given[k]) for k, part in outer.parts.items()
            }
            return None if None in parts.values() else replace(inner, parts=parts)  # type: ignore[arg-type]
        if outer == inner and not (
            isinstance(inner, Fixed) and not is_traced(x) and isinstance(x, float)
        ):
            return outer
        a, b = (form_of(form.value) if isinstance(form, Fixed) else form for form in (outer, inner))
        if isinstance(a, Number) and is_scalar(x):
            with contextlib.suppress(CannotStage):
                return widen(a, x)
        elif isinstance(a, Array | Packed) and isinstance(b, Array | Packed):
            a, b = self.portable(a), self.portable(b)
            return (
                self.portable(widen(a, x)) if a.types() == b.types() and str(a) == str(b) else None
            )
        return None

    def call(self, given: Any) -> Any:
        caller, builder = self.open[-1], self.trace.builder
        if _settings(self.trace) != self.settings:
            raise _Unsuited("changes the rules, or how errors are handled, from call to call")
        form = self.form_of(given)
        is_steered = caller.is_general or len(self.trace.journal.regions) > caller.regions
        general = self.general(caller.arguments, form, given) if is_steered else None
        form = general or form
        if len(self.open) > 1 and form == caller.arguments:
            return self.call_itself(caller, given)
        if any(form == variant.arguments for variant in self.open[1:]):
            raise _Unsuited("comes back to a call by way of other kinds of arguments")
        variant = self.find(form, given) or self.stage(form, general is not None)
        if variant is None:
            return self.run(*given[0], **dict(given[1]))
        assert variant.callee and variant.result
        operands = [*variant.free, *variant.arguments.leaves(given)]
        inliner = InlineCallees(MOST_INLINED, builder)
        if not inliner.is_inlined(variant.callee):
            return self.built(variant.result, call_with(builder, variant.callee, operands))
        try:
            results = inliner.inline(variant.callee.body, operands)[:-1]
        finally:
            builder.location = None
        return self.built(variant.result, results)

    def find(self, form: Form, given: Any) -> _Variant | None:
        for variant in self.finished:
            own = variant.arguments
            if own == form or (variant.recurs and self.general(own, form, given) == own):
                return variant
        return None

    def built(self, form: Form, values: list[Value]) -> Any:
        for value in values:
            self.trace.hide(value)
        return form.build(iter(values))

    def call_itself(self, variant: _Variant, given: Any) -> Any:
        """The first pass follows only the paths that end, to learn what they return."""
        variant.recurs = True
        if variant.result is None:
            raise PathEnds
        assert variant.callee
        operands, types = variant.arguments.leaves(given), variant.result.types()
        results = emit_call(self.trace.builder, variant.callee, operands, types, is_kept=True)
        return self.built(variant.result, results)

    def stage(self, form: Form, is_general: bool) -> _Variant | None:
        """None if calls of this form have to run in place."""
        if form in self.in_place:
            return None
        if len(self.finished) + len(self.open) > MOST_SIGNATURES:
            raise _Unsuited(f"has more than {MOST_SIGNATURES} kinds of arguments")
        variant, bodies = (
            _Variant(form, len(self.trace.journal.regions) + 1, is_general),
            list[Function](),
        )
        variant.callee = Subroutine(self.name, lambda: bodies[0])
        self.open.append(variant)
        try:
            for _ in range(MOST_PASSES):
                if body := self.try_body(variant):
                    bodies.append(body)
                    self.finished.append(variant)
                    return variant
        except _InPlace:
            if variant.recurs:
                raise _Unsuited("may return an array that it was given") from None
            self.in_place.append(form)
            return None
        finally:
            self.open.pop()
        raise _Unsuited("keeps changing the type of its result")

    def try_body(self, variant: _Variant) -> Function | None:
        """None if its calls of itself have turned out to give another form."""
        trace, builder, assumed = self.trace, self.trace.builder, variant.result
        outer, trace.hazards = trace.hazards, (hazards := Hazards())
        with builder.inside(self.home), builder.nested() as block:
            given = variant.arguments.build(iter([*map(builder.param, variant.arguments.types())]))
            region = trace.journal.open(())
            try:
                result = self.run(*given[0], **dict(given[1]))
                if region.saved:
                    raise _Unsuited("changes something outside itself")
                variant.result = self.result_form(variant, result, given)
                if variant.recurs and variant.result != assumed:
                    return None
                block.results = variant.result.leaves(result)
                return self.closed(variant, block, hazards)
            except PathEnds:
                raise _Unsuited("never ends, or calls a black box") from None
            finally:
                trace.journal.close()
                outer.needs_inputs_apart |= hazards.needs_inputs_apart
                trace.hazards = outer

    def result_form(self, variant: _Variant, result: Any, given: Any) -> Form:
        if variant.recurs:
            form = widen(variant.result, result) if variant.result else form_of(result)
            lengths = [n for type in form.types() for n in type.shape]
            if not (_is_plain(form) and all(map(self.is_common, lengths))):
                raise _Unsuited(f"returns {form}, of a kind or a length that may vary")
            return form
        # Each call gives copies, so it must be plain which objects are new and have one name.
        form = self.form_of(result)
        copies = [id(x.example) for x in _forms(form, self.form_of(given)) if _is_mutable_copy(x)]
        shared = [x.value for x in _forms(form) if isinstance(x, Fixed)]
        if len(set(copies)) < len(copies) or not all(
            isinstance(x, _IMMUTABLE) or id(x) in self.outer or self.trace.is_outside(x)
            for x in shared
        ):
            raise _InPlace
        return form

    def closed(self, variant: _Variant, block: Block, hazards: Hazards) -> Function:
        variant.free = free_values(block)
        if not all(map(fits_a_subroutine, block.walk())):
            raise _Unsuited("calls Python, a solver, a rule or an operator")
        if any(x.type.is_list or not self.is_common(x) for x in variant.free):
            raise _Unsuited("reads a list of run-time length, or a value inside another object")
        for op in block.walk():
            if subroutine_of(op) is variant.callee:
                op.operands = (*variant.free, *op.operands)
        whole = replace(block, params=[*variant.free, *block.params])
        aliasing = Aliasing(whole)
        if any(map(aliasing.is_written, whole.params)):
            raise _Unsuited("writes to an array that it did not make")
        hazards.check_subroutine(whole)
        sites = [site for x in whole.results for site in aliasing.sites(x)]
        is_shared = len(set(sites)) < len(sites) or hazards.may_be_views(sites)
        if is_shared or not set(sites).isdisjoint(whole.params):
            raise _InPlace
        function = as_body(closed(block.ops, block.results, whole.params)[0])
        lengths = {n for x in function.results for n in x.shape if isinstance(n, Value)}
        if not lengths <= set(function.params):
            raise _InPlace
        return function


def _parts(x: Any) -> Iterator[Any]:
    yield x
    for part in x if type(x) is tuple else ():
        yield from _parts(part)


def _forms(*forms: Form) -> Iterator[Form]:
    for form in forms:
        yield form
        yield from _forms(*form.parts.values()) if isinstance(form, Record) else ()


def _is_mutable_copy(form: Form) -> TypeGuard[Record]:
    return isinstance(form, Record) and not issubclass(form.cls, tuple)


def _settings(trace: Trace) -> Any:
    return trace.modes, np.geterr(), Traps.of(trace).kinds, SCOPE.get()


def _is_plain(form: Form) -> bool:
    if isinstance(form, Record):
        return issubclass(form.cls, tuple) and all(map(_is_plain, form.parts.values()))
    return isinstance(form, Number | Array | Packed) or form == Fixed(None)
