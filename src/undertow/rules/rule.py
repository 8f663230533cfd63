"""A user's rule for one callable, and how it comes to be in a registry."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow.backends.tools import TOOLS
from undertow.capture.guards import scopes
from undertow.capture.guards.scopes import SCOPE, SHIPPED, using
from undertow.capture.interpreter.callables import is_new_function
from undertow.capture.interpreter.calls import guarded
from undertow.errors import is_ours
from undertow.library.arrays import into
from undertow.rules import jets, staging, tracing
from undertow.rules.black_boxes.arguments import Arguments
from undertow.rules.black_boxes.derivatives import Borrowed, Written
from undertow.rules.black_boxes.runs import Box, Slot
from undertow.tracing.modes import order_of_jet
from undertow.tracing.registry import REGISTRY, Applies, Entry
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import NOT_COMPILED, call, current, state

_EVERYTHING = frozenset(["jvp", "vjp", "jet"])
# What each kind of rule settles. Two that overlap cannot both be given.
_COVERS = {
    **{kind: frozenset([kind]) for kind in _EVERYTHING},
    **dict.fromkeys(TOOLS, frozenset(["jvp", "vjp"])),
    **dict.fromkeys(["overlay", "nondifferentiable"], _EVERYTHING),
}


def name_of(target: Any) -> str:
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None)
    if isinstance(target, functools.partial):
        return name_of(target.func)
    return f"`{str(name or type(target).__name__).rpartition('<locals>.')[2]}`"


@dataclass(frozen=True, eq=False)
class Rule:
    """`bodies` has what was registered for `target`, by its kind."""

    target: Any
    bodies: Mapping[str, Any]
    when: Callable[..., Any] | None
    writes: tuple[Slot, ...]

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(self.bodies)

    def __repr__(self) -> str:
        when = f", when {name_of(self.when)}" if self.when else ""
        writes = f", writes {list(self.writes)}" if self.writes else ""
        return f"<rule for {name_of(self.target)}: {' and '.join(self.kinds)}{when}{writes}>"

    @functools.cached_property
    def tool(self) -> str | None:
        return next((tool for tool in TOOLS if tool in self.bodies), None)

    @functools.cached_property
    def first_order(self) -> tuple[Any, Any]:
        """The jvp rule and the vjp rule. A jet rule stands in if there is neither."""
        if self.kinds == ("jet",):
            return functools.partial(jets.as_jvp, name_of(self.target), self.bodies["jet"]), None
        return self.bodies.get("jvp"), self.bodies.get("vjp")

    @functools.cached_property
    def box(self) -> Box:
        name, bodies = name_of(self.target), self.bodies
        box = Box(name, self.target, self.writes)
        if self.tool:
            box = Borrowed(name, self.target, self.writes, is_pure=self.tool != "torch")
        elif any(self.first_order):
            box = Written(name, self.target, self.writes, *self.first_order)
        if "jet" in bodies:
            box.jet, box.bodies = bodies["jet"], [*box.bodies, bodies["jet"]]
        # An inner function has a new rule in each staging, and the same code.
        box.key = (self.target.__code__, self.kinds) if scopes.carried_by(self.target) else self
        return box

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The call of the target during a capture. NotImplemented passes it on."""
        trace, target, bodies = current(), self.target, self.bodies
        if isinstance(target, np.ufunc) and ("out" in kwargs or len(args) > target.nin):
            return self._call_with_out(target, args, kwargs)
        if "overlay" in bodies:
            with using(SCOPE.get().without(target)):
                return call(guarded(bodies["overlay"]), *args, **kwargs)
        if not (self.box.is_differentiable or "nondifferentiable" in bodies):
            return NotImplemented
        subject = guarded(target)
        is_stand_in = self.tool is not None and bodies[self.tool] is target
        if self.tool:
            subject = (None if is_stand_in else subject, guarded(bodies[self.tool]), self.tool)
        arguments = Arguments(trace, self.box, subject, args, kwargs)
        if trace.stages:
            compiled = None if is_stand_in else self._compiled(arguments, args, kwargs)
            return tracing.stage(arguments, compiled)
        as_part = None if self.tool else functools.partial(self._as_part, args, kwargs)
        return tracing.record(arguments, None if is_stand_in else lambda: NotImplemented, as_part)

    def _compiled(self, arguments: Arguments, args: Any, kwargs: Any) -> Callable[[], Any] | None:
        target, bodies = guarded(self.target), self.bodies
        if not arguments.trace.modes:
            return functools.partial(staging.as_it_stands, target, args, kwargs)
        if "nondifferentiable" in bodies:
            return functools.partial(staging.as_constant, arguments, target)
        if "jet" in bodies and order_of_jet(arguments.trace.modes):
            return functools.partial(staging.by_jet_rule, arguments, args, kwargs, bodies["jet"])
        if self.tool:
            return None
        return functools.partial(staging.by_rules, arguments, args, kwargs, *self.first_order)

    def _as_part(self, args: Any, kwargs: Any) -> Any:
        is_passing = scopes.carried_by(self.target) and len(current().modes) < 2
        if is_passing:  # the next call could not use the part
            return NOT_COMPILED
        what = f"the rule for {self.box.name}"
        return current().run_compiled(self, what, self.target, args, kwargs, at_once=True)

    def _call_with_out(self, ufunc: np.ufunc, args: Any, kwargs: dict[str, Any]) -> Any:
        outs = kwargs.pop("out", args[ufunc.nin :])
        outs = outs if isinstance(outs, tuple) else (outs,)
        if "where" in kwargs:
            current().refuse(f"{self.box.name} has a rule, and is given `where`", "use np.where")
        results = call(ufunc, *args[: ufunc.nin], **kwargs)
        if ufunc.nout == 1:
            return into(see(outs[0]), results)
        outs += (None,) * ufunc.nout
        return tuple(into(see(out), x) for out, x in zip(outs, results))


def _slots(writes: Slot | Iterable[Slot]) -> tuple[Slot, ...]:
    given = (
        tuple(writes) if isinstance(writes, Iterable) and not isinstance(writes, str) else (writes,)
    )
    if not all(isinstance(x, str) or (type(x) is int and x >= 0) for x in given):
        raise TypeError(f"writes= takes the positions or the names of arguments, not {writes!r}")
    return tuple(dict.fromkeys(given))


def register(
    kind: str,
    targets: Sequence[Any],
    body: Any,
    when: Callable[..., Any] | None,
    writes: Slot | Iterable[Slot],
    override: bool,
) -> None:
    """For all of the targets, or else for none."""
    is_inner = state.trace is not None and all(map(is_new_function, targets))
    if state.trace is not None and not is_inner:
        state.trace.cannot_stage("it registers a rule for a function from outside")
    if not targets:
        raise TypeError(f"name the function that the rule is for, as in @undertow.rules.{kind}(f)")
    bodies = [] if kind == "nondifferentiable" else [body]
    for x in (*targets, *bodies, *([] if when is None else [when])):
        if not callable(x):
            raise TypeError(f"expected a function or another callable, not a {type(x).__name__}")
    REGISTRY.refresh()
    code = getattr(body or targets[0], "__code__", None)
    scope = SHIPPED if code and is_ours(code.co_filename) else SCOPE.get()
    rules = [Rule(target, {kind: body}, when, declared(target, writes)) for target in targets]
    changes = [(rule.target, _added(scope, rule, override, is_inner)) for rule in rules]
    if not is_inner:
        scopes.set_entries(scope.registry, changes)
    for target, entries in changes if is_inner else ():
        setattr(target, scopes.CARRIED, (target, entries))


def declared(target: Any, writes: Slot | Iterable[Slot]) -> tuple[Slot, ...]:
    """The written arguments, by position where that is known."""
    slots = _slots(writes)
    names = Box("", target).parameters if slots else []
    for slot in slots if names else ():
        key = ((), {slot: None}) if isinstance(slot, str) else ([None] * (slot + 1), {})
        try:
            inspect.signature(target).bind_partial(*key[0], **key[1])
        except TypeError:
            if slot not in names:
                raise ValueError(f"{name_of(target)} has no parameter {slot!r} to write") from None
    return tuple(names.index(x) if x in names else x for x in slots)


def _added(scope: scopes.Scope, rule: Rule, override: bool, is_inner: bool) -> tuple[Entry, ...]:
    """The entries for the rule's target in the innermost registry, once it is among them."""
    (kind,), name = rule.kinds, name_of(rule.target)
    known: Any = next((x.function for x in scope.entries(rule.target) if x.when is rule.when), None)
    if not override and known is not None:
        if clash := [other for other in known.kinds if _COVERS[other] & _COVERS[kind]]:
            raise ValueError(
                f"{name} already has a rule ({clash[0]}). Pass override=True to replace it"
            )
        if rule.writes and known.writes and rule.writes != known.writes:
            raise ValueError(
                f"the rules for {name} differ in the arguments that they say it writes"
            )
        rule = replace(
            known, bodies={**known.bodies, **rule.bodies}, writes=rule.writes or known.writes
        )
        if rule.writes and "jet" in rule.bodies:
            raise ValueError(f"{name} writes to an argument, so it can have no jet rule")
    elif not override and rule.when is None and REGISTRY.get(rule.target):
        raise ValueError(
            f"{name} already has a rule, undertow's own. Pass override=True to replace it"
        )
    own = (
        scope.entries(rule.target) if is_inner else scopes.own_entries(scope.registry, rule.target)
    )
    others = [x for x in own if x.when is not rule.when]
    entries = [Entry(rule, Applies.ALWAYS, True, (), rule.when), *others]
    return tuple(sorted(entries, key=lambda entry: entry.when is None))  # the limited ones first
