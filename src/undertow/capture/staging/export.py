"""Turns a staged call's result, and its writes to outside state, into outputs and back."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.guards.guard import Source
from undertow.capture.guards.outside import Outside
from undertow.capture.guards.slots import Imported
from undertow.ir.nodes import Value
from undertow.tracing import lists
from undertow.tracing.composites import plain_if_passive
from undertow.tracing.journal import UNBOUND, Deferred
from undertow.tracing.sequences import IRList, promoted_form
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import OneOf, Text
from undertow.tracing.tracers import ScalarTracer, is_traced, lift, wrap
from undertow.trees.packings import ComplexArray

# (objects kept by the guard, outputs, objects already rebuilt) -> object
Maker = Callable[[Sequence[Any], Sequence[Any], dict[int, Any]], Any]
Finish = Callable[[Sequence[Any], Sequence[Any]], Any]
_CONSTANTS = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    np.generic,
    np.dtype,
    type,
    ModuleType,
    enum.Enum,
    np.ufunc,
)


class Exporter:
    def __init__(self, outside: Outside) -> None:
        self.outside = outside
        self.outputs: list[Value] = []
        self._makers: dict[int, tuple[Any, Maker]] = {}

    def finisher(self, result: Any) -> Finish:
        """A function that applies the writes to outside state and returns the result."""
        make_result, effects = self.export(result), [*self._write_backs()]
        if not effects:
            return lambda objects, outputs: make_result(objects, outputs, {})

        def finish(objects: Sequence[Any], outputs: Sequence[Any]) -> Any:
            built: dict[int, Any] = {}
            for position, write, make in effects:
                write(objects[position], make(objects, outputs, built))
            return make_result(objects, outputs, built)

        return finish

    def _write_backs(self) -> Any:
        outside = self.outside
        containers = [entry[2:] for entry in outside.copies] + [
            entry[1:] for entry in outside.lists
        ]
        listed = [entry for entry in outside.lists if lists.is_changed(entry[0])]
        for stand_in, before, real, source in list(outside.copies):
            if type(stand_in) is list and (items := promoted_form(stand_in)) is not stand_in:
                if lists.is_changed(items, len(before)):
                    listed.append((items, real, source))
            elif trees.has_changed(stand_in, before):
                after = trees.children(stand_in)
                self._require_distinct(real, source, containers)
                yield outside.guard.keep(source), trees.refill, self.export(after)
        for items, real, source in listed:
            self._require_distinct(real, source, containers)
            write = _extend_items if lists.only_grows(items) else _replace_items
            if write is _replace_items and any(type(x) is np.ndarray for x in real):
                raise CannotStage("an outside list of arrays is rearranged at run time")
            stacked = lists.StackedList.of(items, len(real) if write is _extend_items else 0)
            yield outside.guard.keep(source), write, self.export(stacked)
        for slot in outside.slots:
            if slot.is_assigned:
                others = [(other.owner, other.source) for other in outside.slots]
                self._require_distinct(slot.owner, slot.source, others)
                yield outside.guard.keep(slot.source), slot.write, self.export(slot.content)

    def _require_distinct(
        self, real: Any, source: Source, others: list[tuple[Any, Source]]
    ) -> None:
        """A write was not shown to any other stand-in, so no other may be the same object."""
        for other, other_source in {s: (x, s) for x, s in others}.values():
            if type(other) is type(real) and other_source.variable != source.variable:
                if other is not real:
                    self.outside.guard.require(f"{source} is not {other_source}")
                elif source.path != other_source.path:
                    raise CannotStage(
                        f"a differentiated {type(real).__name__} is changed, and has a second name"
                    )

    def export(self, x: Any) -> Maker:
        if isinstance(x, Imported):
            x = x.resolve()
        key = id(x)
        if key not in self._makers:
            self._makers[key] = x, lambda *given: self._makers[key][1](*given)  # for cycles
            self._makers[key] = x, self._new_maker(x)
        return self._makers[key][1]

    def _new_maker(self, x: Any) -> Maker:
        if id(x) in self.outside.sources:
            position = self.outside.guard.keep(self.outside.sources[id(x)][1])
            return lambda objects, outputs, built: objects[position]
        if type(x) is list and promoted_form(x) is not x:
            return self.export(promoted_form(x))
        if type(x) is ScalarTracer and x.in_python:
            is_python, exact = x.in_python
            forms = wrap(is_python), wrap(exact, frozenset([float])), wrap(x.value)
            test, first, second = map(self.export, forms)
            return lambda *given: (first if test(*given) else second)(*given)
        if type(x) is IRList:
            return self.export(lists.StackedList.of(x))
        if (found := trees.unpack(x)) is not None:
            return self._packed_maker(*found)
        if is_traced(x) or type(x) is np.ndarray:
            index = len(self.outputs)
            self.outputs.append(lift(x))
            if type(x) is not ScalarTracer:
                return lambda objects, outputs, built: outputs[index]
            kind = x.__class__
            return lambda objects, outputs, built: kind(outputs[index])
        if type(x) is OneOf:
            number = self.export(x.number)
            return lambda *given, options=x.options: options[number(*given)]
        if isinstance(x, Text):
            raise CannotStage("a string made from run-time values outlives the call")
        if x is UNBOUND or isinstance(x, _CONSTANTS):
            return lambda objects, outputs, built: x
        parts = None if isinstance(x, Deferred) else trees.children(x)
        if parts is None:
            raise CannotStage(f"a {type(x).__name__} outlives the call")
        makers = {key: self.export(part) for key, part in parts.items()}
        template = trees.rebuild(x, {})

        def make(objects: Sequence[Any], outputs: Sequence[Any], built: dict[int, Any]) -> Any:
            if id(make) in built:
                return built[id(make)]
            if not isinstance(template, tuple):  # before its parts, which may refer to it
                built[id(make)] = trees.rebuild(template, {})
            values = {key: maker(objects, outputs, built) for key, maker in makers.items()}
            if isinstance(template, tuple):
                return built.setdefault(id(make), trees.rebuild(template, values))
            return trees.refill(built[id(make)], values)

        return make

    def _packed_maker(self, packing: trees.Packing, parts: tuple[Any, ...]) -> Maker:
        if any(part is None for part in parts):
            raise CannotStage("a table with columns that are not numbers outlives the call")
        makers = [self.export(part) for part in parts]
        # A branch or a loop may hand back an input, which then has to be that very array.
        candidates = self.outside.complex_arrays if type(packing) is ComplexArray else []
        inputs = [tuple(map(self.outside.guard.keep, sources)) for sources in candidates]

        def make(objects: Sequence[Any], outputs: Sequence[Any], built: dict[int, Any]) -> Any:
            if id(make) not in built:
                made = [maker(objects, outputs, built) for maker in makers]
                same = [objects[array] for array, pairs in inputs if objects[pairs] is made[0]]
                built[id(make)] = same[0] if same else plain_if_passive(packing.build(made))
            return built[id(make)]

        return make


def _extend_items(items: list[Any], contents: list[Any]) -> None:
    """The contents are copies, so the arrays that were there before have to stay."""
    items += contents[len(items) :]


def _replace_items(items: list[Any], contents: list[Any]) -> None:
    items[:] = contents
