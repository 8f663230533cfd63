"""Stages a loop over a generator, by running the generator's code around the loop's body."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from undertow.capture.staging.control import Variables
from undertow.tracing.journal import Place
from undertow.tracing.sequences import use_iterator
from undertow.tracing.trace import Extension, Trace, current

Sink = Callable[[Any], Any]  # takes an item, and says whether it wants more
Push = Callable[[Sink], None]


class _Pushes(Extension):
    def __init__(self, trace: Trace) -> None:
        self.by_id: dict[int, tuple[Any, Push]] = {}  # generators, and the second form of each


def offer(generator: Any, push: Push) -> None:
    """`push` does what the generator would, and hands each item to a sink."""
    _Pushes.of(current()).by_id[id(generator)] = generator, push


def is_pushable(x: Any) -> bool:
    return (
        id(x) in _Pushes.of(current()).by_id and inspect.getgeneratorstate(x) == inspect.GEN_CREATED
    )


def feed(
    generator: Any,
    body: Callable[[Any], Any],
    proceed: Callable[[], Any] | None,
    variables: Variables,
) -> None:
    """The generator's loops find the consumer's variables as they find any other that changes."""
    journal = current().journal
    use_iterator(generator)
    journal.spend(generator)
    journal.born(*variables.cells)  # the regions that are open have saved them already
    live = set(map(id, variables.live))
    dead = [(Place(cell), Place(cell).get()) for cell in variables.cells if id(cell) not in live]

    def sink(item: Any) -> Any:
        for cell in variables.cells:
            journal.touch(cell)
        body(item)
        going = proceed is None or proceed()
        for place, before in dead:  # so that no loop carries them
            place.set(before)
        return going

    _Pushes.of(current()).by_id[id(generator)][1](sink)


def push_from_loops(loops: Callable[..., None], source: Any, sink: Sink) -> None:
    """For a generator expression, which has no variable to hold the sink's answer."""
    journal = current().journal
    journal.born(going := CellType(True))

    def emit(item: Any) -> None:
        answer = sink(item)
        journal.touch(going)
        going.cell_contents = answer

    loops(source, emit, lambda: going.cell_contents)


def lazily(source: Any) -> Iterator[Any]:
    """Asking a traced array or range for its iterator would fix its length."""
    yield from source
