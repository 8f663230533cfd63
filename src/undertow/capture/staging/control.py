"""Stages branches and loops: run the body, undo its effects on Python objects, merge them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

import numpy as np

from undertow.capture.guards.slots import Imported
from undertow.capture.interpreter.float_errors import settings_kept
from undertow.capture.staging.rare_arms import OneWay, RareArms
from undertow.capture.staging.speculation import Speculation
from undertow.errors import Location, SideExit
from undertow.ir import control, memory
from undertow.ir.analysis.cost import code_size
from undertow.ir.arithmetic import select
from undertow.ir.nodes import BOOL, FALSE, FOREVER, Block, Value
from undertow.tracing.ir_lists import SHORT, can_promote, is_better_unrolled, promote, promoted_form
from undertow.tracing.joins import (
    Fixed,
    Form,
    Number,
    Optional,
    Partial,
    Record,
    Unjoinable,
    Unmergeable,
    form_of,
    widen,
)
from undertow.tracing.journal import Deferred, NeedsIRList, Place, Region
from undertow.tracing.lessons import Lesson, StaysInPython
from undertow.tracing.locations import running_lines
from undertow.tracing.sequences import Indexed
from undertow.tracing.signals import CannotStage, Signal, TooLong
from undertow.tracing.text import OneOf
from undertow.tracing.trace import Extension, Trace, current
from undertow.tracing.tracers import (
    NUMBER_TYPES,
    ArrayTracer,
    ScalarTracer,
    is_traced,
    lift,
    require,
    wrap_length,
)

MOST_WIDENINGS = 8
MOST_PEELS = 2
MOST_NESTED = 48
LONG_UNROLLING = 4000  # operations, beyond which even a short loop is better kept
MOST_FOLDED = 200  # trips
MOST_UNROLLED = 20_000  # operations, or trips
LOOP_SIZE = 40  # operations that take as long to compile
_OWN_VALUES = NUMBER_TYPES | {ScalarTracer, ArrayTracer}

Changes = dict[tuple[int, Any], tuple[Place, Any]]


class _Apart(Signal):
    """Each arm of a branch can be staged, but what they leave cannot be merged."""


class PathRaises(Signal):
    """A staged arm reached `raise`. Python will run that path, if it is ever taken."""


class PathWarns(PathRaises):
    """The same for a warning, after which the function goes on."""


class PathEnds(PathRaises):
    """The operation just emitted always abandons the run, but the run has to get that far."""


@dataclass
class Variables:
    """The variables that a region assigns. Only the live ones are read after it."""

    cells: tuple[CellType, ...] = ()
    live: tuple[CellType, ...] = ()

    @staticmethod
    def of(holder: Any, live_names: tuple[str, ...]) -> Variables:
        named = dict(zip(holder.__code__.co_freevars, holder.__closure__ or ()))
        return Variables(tuple(named.values()), tuple(named[name] for name in live_names))

    def relevant(self, region: Region) -> Changes:
        dead = set(map(id, self.cells)) - set(map(id, self.live))
        return {key: change for key, change in region.changes().items() if key[0] not in dead}


@contextlib.contextmanager
def _region(variables: Variables, is_branch: bool) -> Iterator[tuple[Region, Block]]:
    trace = current()
    if len(trace.journal.regions) >= MOST_NESTED:
        raise TooLong(
            f"branches and loops nest more than {MOST_NESTED} deep, as they do in a recursion "
            "whose depth is decided at run time"
        )
    RareArms.of(trace).check()
    region = trace.journal.open(variables.cells)
    region.outer = () if is_branch else tuple(trace.builder.blocks)
    try:
        with trace.builder.nested() as block, settings_kept(trace, "a branch or a loop"):
            yield region, block
    finally:
        trace.journal.close()


def _content(x: Any) -> Any:
    x = x.resolve() if isinstance(x, Imported) else x
    return promoted_form(x) if type(x) is list else x


def _assign(place: Place, value: Any, variables: Variables) -> None:
    if not any(place.owner is cell for cell in variables.cells):
        if isinstance(value, Deferred) and isinstance(place.owner, list | dict):
            raise CannotStage("an item is unset or None on some paths only")
        current().journal.touch(place.owner)
    place.set(value)


def promote_or_pass_on(request: NeedsIRList) -> None:
    """An IR list has to exist before the outermost region that uses it."""
    if current().journal.is_shared_with_earlier_code(request.items):
        raise request
    promote(request)


@dataclass
class _Arm:
    block: Block
    changes: Changes
    result: Any
    region: Region


def _run_arm(arm: Callable[[], Any], variables: Variables) -> _Arm | Block | Signal | None:
    """A block has to run before Python takes over. None stands for an arm that raises."""
    try:
        with _region(variables, is_branch=True) as (region, block):
            result = arm()
            return _Arm(block, variables.relevant(region), result, region)
    except (RecursionError, MemoryError) as error:
        raise TooLong(f"staging this branch raised {error!r}") from error
    except PathEnds:
        return block
    except PathWarns as path:
        return path
    except (Exception, PathRaises):
        return None
    except CannotStage as stop:
        if not current().speculates or isinstance(stop, TooLong):
            raise
        return stop


def _run_arms(
    condition: Value, key: Hashable, arms: Sequence[Callable[[], Any]], variables: Variables
) -> Any:
    """The second is not run if the first is left to Python."""
    rare = RareArms.of(current())
    while True:
        try:
            with rare.branch(condition, key):
                with rare.arm(condition, key, True):
                    first = _run_arm(arms[0], variables)
                with rare.arm(condition, key, False):
                    return first, _run_arm(arms[1], variables) if type(first) is _Arm else first
        except NeedsIRList as request:
            try:
                if current().speculates and not can_promote(request):
                    raise CannotStage("a list of other things than numbers changes in a branch")
                promote_or_pass_on(request)
            except CannotStage as stop:
                raise _Apart(stop) from None


def stage_branch(
    condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], variables: Variables
) -> Any:
    if not is_traced(condition):
        return then() if condition else otherwise()
    trace, value = current(), lift(condition)
    mark, by_default = trace.mark(), False  # the second arm is where no special case applies
    branch = getattr(then, "__code__", None), getattr(otherwise, "__code__", None)
    try:
        first, last = _run_arms(value, branch, (then, otherwise), variables)
        if type(first) is _Arm and type(last) is _Arm:
            return _merge(value, [first, last], variables)
        by_default = goes_on = type(first) is _Arm
    except _Apart as failure:
        if not trace.speculates:
            raise failure.args[0] from None
        last = failure.args[0]
    except OneWay as choice:
        if choice.condition is not value:
            raise
        last = choice
    if type(last) is Block:
        arms = [last, Block(is_open=False)][:: -1 if goes_on else 1]
        trace.builder.emit(control.branch, [value], blocks=arms, types=[])
        return then() if goes_on else otherwise()
    trace.discard(mark)
    if last is None:
        require(condition == goes_on, RuntimeError, "a path that raises was taken")
    elif type(last) is OneWay:
        own, library = running_lines()
        exit = f"the branch at {library or own} has gone the other way so far", own or library
        trace.extensions[Speculation].note_one_way(branch, exit)
        _side_exit(condition == (goes_on := last.way), *exit)
    elif type(last) is PathWarns:
        _side_exit(condition == goes_on, "a path that warns was taken", None)
    else:  # what cannot be staged as an arm often can be as the only path
        exit = last.refusal.cause, last.refusal.location
        speculation = trace.extensions[Speculation]
        if (example := trace.example(condition.value)) is None:
            goes_on = speculation.takes_first_arm(branch, by_default, exit)
        else:
            goes_on = bool(example)
            speculation.note_guess(exit)
        _side_exit(condition == goes_on, *exit)
    return then() if goes_on else otherwise()


def for_each_option(text: OneOf, use: Callable[[str], Any], first: int = 0) -> Any:
    """A use of a string that only a run can tell is a branch, with an arm for each."""
    if first == len(text.options) - 1:
        return use(text.options[first])
    rest = functools.partial(for_each_option, text, use, first + 1)
    return stage_branch(text.number == first, lambda: use(text.options[first]), rest, Variables())


def _side_exit(holds: Any, reason: str, location: Location | None) -> None:
    builder = current().builder
    outer, builder.location = builder.location, location or builder.location
    builder.check(lift(holds), SideExit(reason))
    builder.location = outer


def _merge(condition: Value, arms: list[_Arm], variables: Variables) -> Any:
    places = {key: place for arm in arms for key, (place, _) in arm.changes.items()}
    outcome = Place(CellType())
    outcomes = [(outcome, [arm.result for arm in arms])]
    for key, place in places.items():
        sides = [arm.changes[key][1] if key in arm.changes else place.get() for arm in arms]
        outcomes.append((place, [_content(side) for side in sides]))

    builder = current().builder
    merged: list[tuple[Place, Form, list[Value | None]]] = []
    types = []
    for place, sides in outcomes:
        try:
            form = widen(Fixed(sides[0]), sides[1])
            if form.has_objects and Lesson.JOINED_OBJECTS_CHANGE in current().lessons:
                raise _Apart(CannotStage("an object that this branch chooses is changed later"))
            if form.has_text and Lesson.TEXT_DECIDES in current().lessons:
                raise _Apart(CannotStage("a string that this branch chooses decides what follows"))
            columns = []
            for arm, side in zip(arms, sides):
                with builder.nested(arm.block), current().journal.reopened(arm.region):
                    columns.append(form.leaves(side))
        except Unjoinable as failure:
            if place is outcome or current().speculates:
                raise _Apart(failure) from None
            form, columns = Fixed(Unmergeable(failure)), [[], []]
        if isinstance(form, Optional | Fixed) and isinstance(place.owner, list | dict):
            if isinstance(form, Optional) or isinstance(form.value, Unmergeable):
                raise _Apart(CannotStage("an item is of another kind on some paths"))
        leaves: list[Value | None] = []
        for type, a, b in zip(form.types(), *columns):
            if a.in_scope and b.in_scope and (a is b or not type.is_array):
                leaves.append(a if a is b else builder.apply(select, condition, a, b))
            else:
                leaves.append(None)
                types.append(type)
                arms[0].block.results.append(a)
                arms[1].block.results.append(b)
        merged.append((place, form, leaves))

    blocks = [arm.block for arm in arms]
    results = iter(builder.emit(control.branch, [condition], blocks=blocks, types=types))
    for place, form, leaves in merged:
        value = form.build(iter([leaf or next(results) for leaf in leaves]))
        if place is outcome:
            result = value
        else:
            _assign(place, value, variables)
    return result


Step = Callable[[Any], Any]  # runs one trip, given its number, and says whether to go on


def _stage_trips(limit: Value, go: Any, step: Step, variables: Variables) -> None:
    """Run the body on placeholders until what it leaves has the form of what it was given."""
    trace = current()
    builder = trace.builder
    carried: dict[tuple[int, Any], tuple[Place, Form]] = {}
    for place in map(Place, variables.live):
        entry = _content(place.get())
        # A list or object may be rebound to itself, as by `+=`, so it starts out fixed.
        form = form_of(entry)
        is_mutable = isinstance(form, Record) and not isinstance(entry, tuple)
        carried[place.identity] = place, Fixed(entry) if is_mutable else form

    for _ in range(MOST_WIDENINGS):
        revision = trace.journal.revision
        with _region(variables, is_branch=False) as (region, body):
            index = wrap_length(builder.index_param(limit))
            given = {}
            for key, (place, form) in carried.items():
                given[key] = form.build(iter([builder.param(type) for type in form.types()]))
                _assign(place, given[key], variables)
            try:
                going = lift(step(index), BOOL)
            except PathEnds:
                body.results = [FALSE, *body.params[1:]]
                break
            except (Exception, PathRaises) as error:
                raise CannotStage(f"this loop's body raises {error!r} on its first trip") from error
            changes = variables.relevant(region)
            final = {key: _content(place.get()) for key, (place, _) in carried.items()}
        widened = {key: (place, widen(form, final[key])) for key, (place, form) in carried.items()}
        for key, (place, value) in changes.items():
            if key not in widened:
                widened[key] = place, widen(Fixed(_content(place.get())), _content(value))
        is_settled = [f for _, f in widened.values()] == [f for _, f in carried.values()]
        if is_settled and revision == trace.journal.revision:
            break
        carried = widened
    else:
        raise CannotStage("this loop keeps changing other objects, or the types of its variables")

    has_ended, initial, fixed_lists = bool(body.results), [], trace.journal.fixed_lists
    for place, form in carried.values():
        initial += form.leaves(_content(place.get()))
        if fixed_lists != trace.journal.fixed_lists:  # the body may have used its old form
            _stage_trips(limit, go, step, variables)
            return
    with builder.nested(body), trace.journal.reopened(region):
        if not has_ended:
            body.results = [going]
            for key, (_, form) in carried.items():
                body.results += form.leaves(final[key])
    joined = (x for x in (*initial, *body.results) if x.is_array and memory.root(x).in_scope)
    if trace.will_join(joined):
        _stage_trips(limit, go, step, variables)
        return
    types = [type for _, form in carried.values() for type in form.types()]
    results = iter(builder.loop(limit, lift(go, BOOL), initial, body, types)[1:])
    surely_runs = go is True and limit.bounds[0] > 0
    if has_ended:  # so whatever follows is reached only if the loop made no trip
        if surely_runs:
            raise PathEnds
        return
    for key, (place, form) in carried.items():
        if surely_runs and isinstance(form, Number):  # then its first type is gone
            last = form_of(final[key])
            leaves = [next(results) for _ in form.types()]
            value = (last if last.types()[:1] == form.types()[:1] else form).build(iter(leaves))
        else:
            value = form.build(results)
        if final[key] is given[key] and type(entry := _content(place.get())) in _OWN_VALUES:
            value = entry  # a flag that no trip set, or an array after `+=`
        if surely_runs and isinstance(value, Partial) and not isinstance(final[key], Deferred):
            value = value.value if final[key] is not value.otherwise else value.otherwise
        _assign(place, value, variables)


class OnlyRead(Extension):
    """The lists that have gone into the IR for the loops being staged, only to be indexed."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.lists: list[StaysInPython] = []

    def regret(self) -> bool:
        """Whether to stage again with those loops unrolled, where the items are constants."""
        is_new = not self.trace.lessons.issuperset(self.lists)
        self.trace.lessons.update(self.lists)
        return is_new


def stage_loop(
    length: Any, go: Any, step: Step, variables: Variables, unroll: bool = False
) -> None:
    """`length` is None for a `while` loop. Tries a loop, then peeling trips off, then unrolling."""
    count = len(only_read := OnlyRead.of(current()).lists)
    try:
        _stage_loop(length, go, step, variables, unroll)
    finally:
        del only_read[count:]


def _stage_loop(length: Any, go: Any, step: Step, variables: Variables, unroll: bool) -> None:
    go, done = _run_constant_trips(length, go, step)
    failure: CannotStage | None = None
    most_done = done + MOST_PEELS
    is_short = length is not None and not is_traced(length) and length <= SHORT
    may_unroll, budget = is_short and go is True and done < length, LONG_UNROLLING
    has_tried_unrolling = False
    only_read = OnlyRead.of(current()).lists
    while not unroll or may_unroll:
        if unroll:  # by preference, which a long body outweighs
            start = len((block := current().builder.blocks[-1]).ops)
            go, done, may_unroll = step(done), done + 1, False
            if _size_since(block, start) * (length - done) < budget:
                break
            unroll = is_short = False
        remaining = None if length is None else length - done
        if (not is_traced(go) and not go) or (not is_traced(remaining) and remaining == 0):
            return
        limit, mark = FOREVER if remaining is None else lift(remaining), current().mark()
        try:
            _stage_trips(limit, go, functools.partial(_offset_step, step, done), variables)
        except NeedsIRList as request:
            current().discard(mark)
            if is_short:
                unroll = True
                continue
            lesson = StaysInPython.of(request.items)
            if lesson in current().lessons and not request.additions:
                break
            if not has_tried_unrolling and is_better_unrolled(request):
                length, has_tried_unrolling = _as_constant(length), True
                if type(length) is int and done < length <= MOST_FOLDED:
                    unroll, may_unroll = True, go is True
                    budget = LONG_UNROLLING if request.additions else MOST_UNROLLED
                    continue
            try:
                promote_or_pass_on(request)
            except CannotStage as error:
                failure = error
                break
            only_read += [] if request.additions else [lesson]
        except CannotStage as error:
            current().discard(mark)
            failure = error
            if is_traced(go) and current().example(go.value) is np.False_:
                current().insist_on(go.value, "this loop")  # so that it makes no trip
                return
            if not isinstance(error, Unjoinable) or done >= most_done:
                break
            # The first trip changes a type for good, as in `total = 0; total += array`.
            require(go, RuntimeError, "a loop that changes a variable's type made no trip")
            require(
                remaining is None or remaining > 0,
                RuntimeError,
                "a loop that changes a variable's type made no trip",
            )
            go, done = step(done), done + 1
        else:
            return
    if failure and OnlyRead.of(current()).regret():
        raise TooLong(failure.refusal.cause)
    _unroll(length, go, step, variables, done, failure)


def _run_constant_trips(length: Any, go: Any, step: Step) -> tuple[Any, int]:
    """What a loop makes of constants is a constant too, but only if Python runs it."""
    trace, done = current(), 0
    if not trace.speculates or is_traced(length) or (length or 0) > MOST_FOLDED:
        return go, done
    before, most = trace.unknowns(), MOST_FOLDED if length is None else length
    while go is True and done < most and trace.unknowns() == before:
        go, done = step(done), done + 1
    return go, done


def _offset_step(step: Step, done: int, index: Any) -> Any:
    return step(index + done if done else index)


def _unroll(
    length: Any, go: Any, step: Step, variables: Variables, done: int, failure: CannotStage | None
) -> None:
    block, size = current().builder.blocks[-1], 0
    if is_traced(length := _as_constant(length)):
        raise failure or CannotStage("this loop must be unrolled, but its length is not known")
    while (length is None or done < length) and (is_traced(go) or go):
        # The first trips tell whether the whole will be too long.
        expected = size * ((length or 0) // done if done > 2 else 1)
        if (is_traced(go) and length is None) or max(expected, done) > MOST_UNROLLED:
            raise failure or TooLong(f"this loop unrolls to over {MOST_UNROLLED:,} operations")
        start = len(block.ops)
        go = stage_branch(go, functools.partial(step, done), lambda: False, variables)
        done, size = done + 1, size + _size_since(block, start)


def _as_constant(length: Any) -> Any:
    """A loop's length, for this call at least. It stays traced if that cannot be told."""
    if not is_traced(length):
        return length
    known = length.data()
    known = current().insist_on(length.value, "this loop") if known is None else known
    return length if known is None else int(known)


def _size_since(block: Block, start: int) -> int:
    added = Block(ops=block.ops[start:])
    loops = sum(op.primitive is control.loop for op in added.walk())
    return code_size(added) + LOOP_SIZE * loops


def stage_for(
    items: Indexed,
    body: Callable[[Any], Any],
    proceed: Callable[[], Any] | None,
    variables: Variables,
    go: Any = True,
    unroll: bool = False,
) -> None:
    def step(index: Any) -> Any:
        body(items.get(index))
        return True if proceed is None else proceed()

    unroll |= items.is_python and not is_traced(items.length) and items.length <= SHORT
    stage_loop(items.length, go, step, variables, unroll)


def stage_rest(
    iterator: Iterator[Any],
    body: Callable[[Any], Any],
    proceed: Callable[[], Any] | None,
    variables: Variables,
    go: Any,
) -> None:
    """For a loop that Python has begun, once whether it goes on is a run-time value."""
    name = type(iterator).__name__
    if not name.startswith(("dict_", "set_", "list_", "tuple_", "str_", "nditer")):
        raise CannotStage(f"how far this {name} is advanced depends on run-time values")
    current().journal.spend(iterator)
    rest = list(iterator)
    stage_for(Indexed(len(rest), rest.__getitem__), body, proceed, variables, go, unroll=True)
