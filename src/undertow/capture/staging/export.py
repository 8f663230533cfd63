"""Turns a staged call's result, and its writes to outside state, into outputs and back."""

from __future__ import annotations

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
from undertow.tracing.ir_lists import IRList, promoted_form
from undertow.tracing.joins import Partial
from undertow.tracing.journal import UNBOUND, Deferred
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import OneOf, Text
from undertow.tracing.tracers import ScalarTracer, is_traced, lift, wrap
from undertow.trees.leaves import CONSTANTS, NUMBERS
from undertow.trees.nodes import is_object_array
from undertow.trees.packings import ComplexArray
from undertow.trees.structure import Built, Flattener, Structure

# From the objects that the guard kept, the outputs and the leaves before it, to a leaf.
Maker = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]
Finish = Callable[[Sequence[Any], Sequence[Any]], Any]
_CONSTANTS = (*CONSTANTS, *NUMBERS, np.generic, ModuleType, np.ufunc)


class Exporter(Flattener):
    """Its leaves are makers. An object that occurs twice is one object in the result too."""

    def __init__(self, outside: Outside) -> None:
        super().__init__([])
        self.outside = outside
        self.outputs: list[Value] = []

    def finisher(self, result: Any) -> Finish:
        """A function that applies the writes to outside state and returns the result."""
        structure, effects, makers = self.take(result), [*self._write_backs()], self.leaves
        if not effects and structure.index == 0 == len(makers) - 1:
            only = makers[0]
            return lambda objects, outputs: only(objects, outputs, ())
        is_plain = not effects and (display := _display(structure))
        build = eval(f"lambda x: {display}") if is_plain else None

        def finish(objects: Sequence[Any], outputs: Sequence[Any]) -> Any:
            made: list[Any] = []
            for make in makers:
                made.append(make(objects, outputs, made))
            if build:
                return build(made)
            built: Built = {}
            for position, write, contents in effects:
                write(objects[position], contents.build(made, built))
            return structure.build(made, built)

        return finish

    def _write_backs(self) -> Any:
        outside = self.outside
        containers = [entry[2:] for entry in outside.copies] + [
            entry[1:] for entry in outside.lists
        ]
        listed = [(*entry, True) for entry in outside.lists if lists.is_changed(entry[0])]
        for stand_in, before, real, source in list(outside.copies):
            if isinstance(stand_in, list) and (items := promoted_form(stand_in)) is not stand_in:
                was_intact = not trees.has_changed(items.first_items, before)
                if not was_intact or lists.is_changed(items, len(before)):
                    listed.append((items, real, source, was_intact))
            elif trees.has_changed(stand_in, before):
                after = trees.children(stand_in)
                self._require_distinct(real, source, containers)
                yield outside.guard.keep(source), trees.refill, self.take(after)
        for items, real, source, was_intact in listed:  # when it went into the IR
            self._require_distinct(real, source, containers)
            write = _extend_items if was_intact and lists.only_grows(items) else _replace_items
            if write is _replace_items and any(type(x) is np.ndarray for x in real):
                raise CannotStage("an outside list of arrays is rearranged at run time")
            stacked = lists.StackedList.of(items, len(real) if write is _extend_items else 0)
            yield outside.guard.keep(source), write, self.take(stacked)
        for slot in outside.slots:
            if slot.is_assigned:
                others = [(other.owner, other.source) for other in outside.slots]
                self._require_distinct(slot.owner, slot.source, others)
                yield outside.guard.keep(slot.source), slot.write, self.take(slot.content)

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

    def take(self, x: Any, is_varied: bool = True) -> Structure:
        x = x.resolve() if isinstance(x, Imported) else x
        if (found := self.again(x, is_once=True)) is None:
            self.known[id(x)] = x, (found := self._visit(x))
        return found

    def _visit(self, x: Any) -> Structure:
        if id(x) in self.outside.sources:
            position = self.outside.guard.keep(self.outside.sources[id(x)][1])
            return self.leaf(lambda objects, outputs, made: objects[position])
        if type(x) is list and promoted_form(x) is not x:
            return self.take(promoted_form(x))
        if type(x) is IRList:
            return self.take(lists.StackedList.of(x))
        if is_object_array(x) and x.base is not None:
            raise CannotStage("a view of an array of objects outlives the call")
        if (maker := self._maker(x)) is not None:
            return self.leaf(maker)
        if (parts := None if isinstance(x, Deferred) else trees.children(x)) is None:
            raise CannotStage(f"a {type(x).__name__} outlives the call")
        return self.node(x, parts, is_once=True)

    def _maker(self, x: Any) -> Maker | None:
        if type(x) is ScalarTracer and x.in_python:
            is_python, exact = x.in_python
            forms = wrap(is_python), wrap(exact, frozenset([float])), wrap(x.value)
            test, first, second = map(self.take, forms)
            return lambda objects, outputs, made: (first if test.build(made) else second).build(
                made
            )
        if (found := trees.unpack(x)) is not None:
            return self._packed_maker(*found)
        if is_traced(x) or (type(x) is np.ndarray and x.dtype.kind != "O"):
            index = len(self.outputs)
            self.outputs.append(lift(x))
            if type(x) is not ScalarTracer:
                return lambda objects, outputs, made: outputs[index]
            kind = x.__class__
            return lambda objects, outputs, made: kind(outputs[index])
        if type(x) is OneOf:
            number, options = self.take(x.number), x.options
            return lambda objects, outputs, made: options[number.build(made)]
        if type(x) is Partial:
            if not (is_traced(x.value) or isinstance(x.value, _CONSTANTS)):
                raise CannotStage("an object that is set on some paths only outlives the call")
            is_set, value, otherwise = self.take(x.is_set), self.take(x.value), x.otherwise
            return lambda objects, outputs, made: (
                value.build(made) if is_set.build(made) else otherwise
            )
        if isinstance(x, Text):
            raise CannotStage("a string made from run-time values outlives the call")
        is_constant = x is UNBOUND or isinstance(x, _CONSTANTS)
        return (lambda objects, outputs, made: x) if is_constant else None

    def _packed_maker(self, packing: trees.Packing, parts: tuple[Any, ...]) -> Maker:
        if any(part is None for part in parts):
            raise CannotStage("a table with columns that are not numbers outlives the call")
        structures = [self.take(part) for part in parts]
        # A branch or a loop may hand back an input, which then has to be that very array.
        candidates = self.outside.complex_arrays if type(packing) is ComplexArray else []
        inputs = [tuple(map(self.outside.guard.keep, sources)) for sources in candidates]

        def make(objects: Sequence[Any], outputs: Sequence[Any], made: Sequence[Any]) -> Any:
            own = [part.build(made) for part in structures]
            same = [objects[array] for array, pairs in inputs if objects[pairs] is own[0]]
            return same[0] if same else plain_if_passive(packing.build(own))

        return make


def _display(structure: Structure, depth: int = 3) -> str | None:
    """An expression in the leaves `x` for tuples and lists, which is quicker than `build`."""
    if structure.parts is None:
        return f"x[{structure.index}]"
    if structure.is_shared or structure.cls not in (tuple, list) or not depth:
        return None
    parts = [_display(part, depth - 1) for part in structure.parts.values()]
    items = "".join(f"{part}, " for part in parts)
    return None if None in parts else f"({items})" if structure.cls is tuple else f"[{items}]"


def _extend_items(items: list[Any], contents: list[Any]) -> None:
    """The contents are copies, so the arrays that were there before have to stay."""
    items += contents[len(items) :]


def _replace_items(items: list[Any], contents: list[Any]) -> None:
    items[:] = contents
