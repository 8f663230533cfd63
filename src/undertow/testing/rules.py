"""`check_rule`: everything that a rule promises, on one call of its function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

import undertow as ut
from undertow import trees
from undertow.backends.flattening import evaluate
from undertow.backends.selection import first_order
from undertow.capture.guards import scopes
from undertow.operators.internal.ruled import read_pair
from undertow.rules.black_boxes.runs import Box, Slot, is_float
from undertow.rules.rule import Rule, name_of
from undertow.rules.switch import Layer, Switched
from undertow.testing.comparing import assert_close, copy_of, numbers_of, random_tangent
from undertow.testing.gradients import Check, chosen_positions
from undertow.tracing.registry import REGISTRY
from undertow.trees.leaves import as_numpy, describe
from undertow.trees.structure import MISSING, Mismatch, flatten

Function = Callable[..., Any]
Args = tuple[Any, ...]


def check_rule(
    f: Function,
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    rtol: float | None = None,
    **kwargs: Any,
) -> None:
    """Raise `AssertionError`, with the cause, unless the rule for `f` is right for this call.

    `f` has a rule, or comes from `differentiate_with`. The rule must apply, have the value and
    the effects of a plain call, give tangents of the right types, match finite differences and
    itself in both modes, be linear, repeat itself, and change neither its inputs nor its earlier
    results. `argnums` picks the arguments to differentiate. `rtol` is the tolerance against
    finite differences, and its square that between the modes. Other keywords go to `f`.
    """
    f, leading, kwargs = _unwrapped(f, kwargs)
    if argnums is not None:
        argnums = [k + len(leading) for k in chosen_positions(argnums, args)]
    args = (*leading, *args)
    rule = _rule_for(f, args, kwargs)
    try:
        _RuleCheck(f, rule, args, kwargs, argnums, rtol).run()
    except ut.UnsupportedError as error:
        raise AssertionError(f"the rule for {name_of(f)} is refused: {error.cause}") from error
    except AssertionError as error:
        raise AssertionError(f"the rule for {name_of(f)} is wrong: {error}") from None


def _unwrapped(f: Any, kwargs: dict[str, Any]) -> tuple[Any, Args, dict[str, Any]]:
    """The callable that has the rule, and the arguments that are bound to it."""
    leading: Args = ()
    while not (scopes.SCOPE.get().entries(f) or REGISTRY.get(f) or isinstance(f, Switched)):
        if type(f) is MethodType:
            f, leading = f.__func__, (f.__self__, *leading)
        elif type(f) is functools.partial:
            f, leading, kwargs = f.func, (*f.args, *leading), f.keywords | kwargs
        elif type(f) is BuiltinMethodType and hasattr(type(f.__self__), f.__name__):
            f, leading = getattr(type(f.__self__), f.__name__), (f.__self__, *leading)
        elif callable(f) and type(type(f).__call__) is FunctionType:
            f = f.__call__
        else:
            raise AssertionError(f"no rule is used: there is none for {name_of(f)}")
    return f, leading, kwargs


def _rule_for(f: Any, args: Args, kwargs: dict[str, Any]) -> Rule | None:
    """None for what needs no user's rule."""
    entries = scopes.SCOPE.get().entries(f)
    for entry in entries:
        rule: Any = entry.function
        if rule.kinds != ("jet",) and (entry.when is None or entry.when(*args, **kwargs)):
            return rule  # type: ignore[no-any-return]
    if entries:
        raise AssertionError(f"no rule is used: none of those for {name_of(f)} takes this call")
    return None


def _sum(a: Any, b: Any) -> Any:
    return ut.ravel(a)[1](numbers_of(a) + numbers_of(b))


class _RuleCheck:
    """Its function returns the result and then each written argument, so both are checked."""

    def __init__(
        self, f: Any, rule: Rule | None, args: Args, kwargs: Any, argnums: Any, rtol: float | None
    ) -> None:
        self.f, self.rule, self.kwargs = f, rule, kwargs
        self.bodies = rule.bodies if rule else {}
        writes = rule.writes if rule else getattr(f, "writes", ())
        self.written: Sequence[Slot] = Box("", f, writes).written(args, kwargs)
        lifted = {}  # keywords are differentiated where the rule can do that
        if isinstance(f, Switched) or (rule and rule.tool):
            lifted = {k: x for k, x in kwargs.items() if _holds_float_array(x)}
        if isinstance(f, Layer):
            lifted.setdefault("parameters", f.parameters)
        count, written = len(args), self.written
        if rule and rule.tool and rule.bodies[rule.tool] is f:
            f = ut.differentiate_with(f, rule.tool)  # a plain call of it needs converting

        def outputs(*given: Any, **named: Any) -> Args:
            named.update(zip(lifted, given[count:]))
            result = f(*given[:count], **named)
            return result, *[given[k] if isinstance(k, int) else named[k] for k in written]

        outputs.__wrapped__ = f  # type: ignore[attr-defined]  # so that it has its own programs
        self.args = (*args, *lifted.values())
        self.named = {k: x for k, x in kwargs.items() if k not in lifted}
        self.outputs, self.is_called = outputs, f is self.f
        self.check = Check(outputs, self.args, self.named, argnums, "auto", rtol)
        if not numbers_of(self.check.copy().varied).size:
            raise TypeError("check_rule needs a float or an array of floats among the arguments")
        self.tight = max(self.check.rtol**2, self.check.epsilon ** (2 / 3))
        self.floor, self.count = 100 * self.check.epsilon, count
        if isinstance(f, Switched) and not getattr(first_order(f.backend), "array_types", True):
            self.tight = self.check.rtol  # it estimates, so it is only as linear as it is accurate

    def run(self) -> None:
        check = self.check
        self.declares_its_writes()
        if "nondifferentiable" in self.bodies:
            call = check.copy()
            with self.watching():
                check.like_a_plain_call(ut.vjp(call.function, *call.varied)[0], call, "vjp")
            return
        check.require_slopes()
        if "jvp" in self.bodies:
            self.keeps_its_word("the jvp rule", self.by_jvp_rule, check.directions[0])
        if "vjp" in self.bodies:
            self.keeps_its_word("the vjp rule", self.by_vjp_rule, check.cotangent)
        if self.rule and self.rule.tool and not self.written:
            self.has_the_imported_value(self.rule.tool)
        with self.watching():
            self.keeps_its_word("forward mode", self.by_jvp, check.directions[0])
            self.keeps_its_word("reverse mode", self.by_vjp, check.cotangent)
            check.forward()
            check.reverse()
            self.modes_agree()
            self.accumulates()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Capture sees stand-ins for the arguments, so a predicate might turn them down."""
        used: list[bool] = []

        def spy(rule: Any, /, *args: Any, **kwargs: Any) -> Any:
            used.append(rule is self.rule)
            return rule(*args, **kwargs)

        entries = scopes.SCOPE.get().entries(self.f)
        with ut.rules.Registry() as registry:
            spies = [replace(x, function=functools.partial(spy, x.function)) for x in entries]
            scopes.set_entries(registry, [(self.f, tuple(spies))] if entries else [])
            try:
                yield
            finally:
                if entries and not any(used) and self.is_called:
                    raise AssertionError("it is not used when undertow makes the call")

    def declares_its_writes(self) -> None:
        if "overlay" in self.bodies or not (self.rule or isinstance(self.f, Switched)):
            return
        if isinstance(self.f, Switched) and isinstance(first_order(self.f.backend), str):
            return
        after, box = self.check.after, Box("", self.f)
        before = dict(enumerate(self.args)) | self.named
        for slot, x in zip(before, (*after.args, *after.kwargs.values())):
            if slot not in self.written and not np.array_equal(
                numbers_of(x), numbers_of(before[slot]), equal_nan=True
            ):
                raise AssertionError(
                    f"the function changes {box.label(slot)}, and `writes=` does not declare that"
                )

    def has_the_imported_value(self, tool: str) -> None:
        args, kwargs = copy_of((self.args[: self.count], self.kwargs))
        found = numbers_of(evaluate(self.bodies[tool], args, kwargs, tool))
        wanted = numbers_of(self.check.value)
        if found.shape == wanted.shape:  # if not, the rule's own refusal says more
            # Sorted, as the two may list the keys of a dict in different orders.
            assert_close(
                np.sort(found), np.sort(wanted), "the imported value", self.tight, self.floor
            )

    # Each of the next four makes one call. It returns the outputs, and a linear map of a seed.

    def by_jvp(self, call: Any, seed: Any) -> tuple[Any, Function]:
        outputs, tangent = ut.jvp(call.function, call.varied, seed)
        return outputs, lambda: tangent

    def by_vjp(self, call: Any, seed: Any) -> tuple[Any, Function]:
        outputs, pullback = ut.vjp(call.function, *call.varied)
        return outputs, lambda: pullback(seed)

    def by_jvp_rule(self, call: Any, seed: Any) -> tuple[Any, Function]:
        given = dict(zip(self.check.positions, seed))
        tangents = [given[k] if k in given else ut.zero_tangent(x) for k, x in enumerate(call.args)]
        written = [k for k in self.written if isinstance(k, int)]
        tangents = [copy_of(x) if k in written else x for k, x in enumerate(tangents)]
        returned = self.bodies["jvp"](call.args, tuple(tangents), **call.kwargs)
        value, tangent = read_pair(returned, "jvp", name_of(self.f))
        outputs = self._with_written(value, call)
        found = tangent, *(tangents[k] if isinstance(k, int) else None for k in self.written)
        return outputs, lambda: _typed(found, outputs, "the tangent")

    def by_vjp_rule(self, call: Any, seed: Any) -> tuple[Any, Function]:
        primals = copy_of(call.varied)
        returned = self.bodies["vjp"](*call.args, **call.kwargs)
        value, pullback = read_pair(returned, "vjp", name_of(self.f))

        def pull() -> Any:
            found = pullback(*seed)
            if not isinstance(found, tuple | list) or len(found) != len(call.args):
                raise AssertionError(
                    f"the pullback must return a tuple of {len(call.args)}, one cotangent for "
                    f"each positional argument, but it returned {describe(found)}"
                )
            return _typed([found[k] for k in self.check.positions], primals, "the cotangents")

        return self._with_written(value, call), pull

    def _with_written(self, value: Any, call: Any) -> Args:
        arguments = {**dict(enumerate(call.args)), **call.kwargs}
        return _as_numpy(value), *(arguments[slot] for slot in self.written)

    def keeps_its_word(self, what: str, make_call: Function, seed: Any) -> None:
        """All that can be told without knowing the true derivative."""
        check, call, given = self.check, self.check.copy(), copy_of(seed)
        outputs, derivative = make_call(call, given)
        check.like_a_plain_call(_like(outputs, check.value), call, what)
        found = derivative()
        assert_close(given, seed, f"after {what}, its seed is not intact: the seed", 0.0)
        assert_close(call.args, check.after.args, f"after {what}, args", self.tight, self.floor)
        first = copy_of((outputs, found))

        other = random_tangent(seed, check.rng)
        make_call(self.nearby(), other)[1]()
        assert_close((outputs, found), first, f"{what} spoils an earlier result: results", 0.0)
        again = copy_of(derivative())
        close = functools.partial(assert_close, rtol=self.tight, atol=self.floor)
        close(again, first[1], f"after another call, {what} does not repeat: the derivative")

        def derive(seed: Any) -> Any:
            outputs, derivative = make_call(check.copy(), copy_of(seed))
            return copy_of((outputs, derivative()))

        close(derive(seed), first, f"a second call of {what} does not repeat the first: results")
        parts = numbers_of(first[1]), numbers_of(derive(other)[1])
        whole = numbers_of(derive(_sum(seed, other))[1])
        slack = self.tight * max(np.max(np.abs(x), initial=0, where=np.isfinite(x)) for x in parts)
        message = f"{what} does not accumulate: for the sum of two seeds, the derivative"
        assert_close(whole, parts[0] + parts[1], message, self.tight, slack + check.noise)

    def nearby(self) -> Any:
        """The call at a point close by."""
        call = self.check.copy()
        numbers, unravel = ut.ravel(call.varied)
        varied = unravel(numbers * (1 - 1e-3 * self.check.rng.random(numbers.size)))
        moved = dict(zip(self.check.positions, varied))
        args = tuple(moved.get(k, x) for k, x in enumerate(call.args))
        return replace(call, varied=tuple(varied), args=args)

    def modes_agree(self) -> None:
        check, along = self.check, self.check.directions[0]
        pushed = numbers_of(self.by_jvp(check.copy(), along)[1]()) * numbers_of(check.cotangent)
        pulled = numbers_of(self.by_vjp(check.copy(), check.cotangent)[1]()) * numbers_of(along)
        slack = self.tight * (np.linalg.norm(pushed) + np.linalg.norm(pulled))
        what = "forward against reverse mode, the slope along a random direction"
        assert_close(pushed.sum(), pulled.sum(), what, 0.0, slack + self.floor)

    def accumulates(self) -> None:
        """Two calls in one program, on arguments that both come from the same variables."""
        check, function = self.check, self.outputs
        calls = check.copy(), check.copy()
        numbers, positions = ut.ravel(calls[0].varied)[0], check.positions
        unravel = ut.ravel(check.copy().varied)[1]

        def twice(numbers: Any, arguments: Any) -> Any:
            found = []
            for args, kwargs in arguments:
                moved = dict(zip(positions, unravel(numbers)))
                found.append(function(*[moved.get(k, x) for k, x in enumerate(args)], **kwargs))
            return found

        twice.__wrapped__ = self.f  # type: ignore[attr-defined]
        arguments = [(call.args, call.kwargs) for call in calls]
        pullback = ut.vjp(functools.partial(twice, arguments=arguments), numbers)[1]
        once = numbers_of(self.by_vjp(check.copy(), check.cotangent)[1]())
        what = "cotangents do not accumulate: for two calls, the gradient"
        found = pullback([check.cotangent, check.cotangent])[0]
        assert_close(found, 2 * once, what, self.tight, check.noise)


def _holds_float_array(x: Any) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in trees.floats_of(x))


def _as_numpy(tree: Any) -> Any:
    leaves: list[Any] = []
    return flatten(tree, leaves, lambda x: False, as_numpy).build(leaves)


def _like(outputs: Any, plain: Any) -> Any:
    """The value, once its floats are known to be as precise as those of the plain call."""
    for a, b in zip(trees.floats_of(outputs), trees.floats_of(plain)):
        if np.result_type(a) != np.result_type(b):
            raise AssertionError(f"the value has {describe(a)} in the place of {describe(b)}")
    return outputs


def _typed(given: Any, primal: Any, what: str) -> Any:
    """The tangent, with zeros for None. Its arrays are the rule's own, so reuse of them shows."""
    leaves: list[Any] = []
    structure = flatten(primal, leaves, lambda x: False)
    found = {k: np.zeros_like(x)[()] for k, x in enumerate(leaves) if is_float(x)}
    try:
        for k, path, x in structure.align(given, what):
            if k in found and x is not None:
                x, like = as_numpy(x), leaves[k]
                if np.ndim(like):
                    fits = type(x) is np.ndarray and (x.shape, x.dtype) == (like.shape, like.dtype)
                else:
                    fits = isinstance(x, int | float | np.floating | np.ndarray) and not np.ndim(x)
                if not fits:
                    it = "missing" if x is MISSING else describe(x)
                    raise Mismatch(f"{path} must be like its primal, {describe(like)}, not {it}")
                found[k] = x
    except Mismatch as mismatch:
        raise AssertionError(f"it has the wrong tangent type: {mismatch}") from None
    return structure.tangent(map(found.get, structure.places()))
