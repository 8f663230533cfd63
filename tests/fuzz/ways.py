"""The ways to run a program: an operator, and an engine under some settings."""

import contextlib
import sys
from unittest import mock

import numpy as np

import undertow as ut
from tests.fuzz import along
from tests.fuzz.world import leaves
from tests.support import concretely, in_parts, spreading_everything
from undertow.capture.guards.variability import Variability
from undertow.engines.cpu import programs
from undertow.ir.transformer import Transformer
from undertow.runtime import dispatch, partial_compilation, variants
from undertow.transforms.autodiff import budget, halves, one_sweep, zero_paths
from undertow.transforms.optimise import counting, freeze, repeats, simplify, wavefront

BACKENDS = {"native": "auto", "threads": "auto", "parts": "auto"}  # the others are eager
WRAPPERS = {"concrete": concretely, "parts": in_parts, "eager-parts": in_parts}
OPTIMISATIONS = {  # and what stands in for each
    simplify.simplify: lambda function: Transformer().run(function),
    counting.count_loops: lambda function: function,
    wavefront.skew_recurrences: lambda function: function,
    freeze.freeze: lambda function: function,
    zero_paths.skip_zero_paths: lambda function: None,
    one_sweep.merge_sweeps: lambda function, mirrors: mirrors,
}


def objective(result):
    return result[0] if isinstance(result, tuple) else result


def cotangent(result, sign=1.0):
    """Weights for every float in a result."""
    if isinstance(result, tuple | list):
        return type(result)(cotangent(part, sign * (1 - 0.3 * k)) for k, part in enumerate(result))
    if isinstance(result, dict):
        return {key: cotangent(part, sign) for key, part in result.items()}
    if np.asarray(result).dtype.kind != "f":
        return None
    weights = sign * np.cos(np.arange(np.size(result))).reshape(np.shape(result))
    return weights.astype(result.dtype) if isinstance(result, np.ndarray) else type(result)(weights)


def inner(a, b):
    a, b = leaves(a, ""), leaves(b, "")
    return sum(np.sum(np.asarray(a[path], float) * b[path]) for path in a if path in b)


# Each operator gives a function of the program's arguments, for its result and a derivative.
# `example` is the result of a plain call.


def value(f, world, example, backend):
    return lambda *args: (ut.jit(f, backend=backend)(*args), None)


def forward(f, world, example, backend):
    tangents = world.tangents()
    return lambda *args: ut.jvp(f, args, tangents, backend=backend)


def gradient(f, world, example, backend, **options):
    argnums = tuple(range(len(world.parameters) - 1))
    return ut.value_and_grad(f, argnums, isinstance(example, tuple), backend=backend, **options)


def limited(f, world, example, backend):
    return gradient(f, world, example, backend, memory_limit=300 * world.half)


def pullback(f, world, example, backend):
    other, weights = cotangent(example, -2.0), cotangent(example)

    def run(*args):
        with mock.patch.multiple(halves, KEPT_OBJECT=0, KEPT_ELEMENT=0):  # however small the gain
            result, pull = ut.vjp(f, *args, backend=backend)
            pull(other)  # which must leave no trace
            return result, pull(weights)

    return run


def _scalar(f):
    return lambda *args: objective(f(*args))


def second(f, world, example, backend):
    scalar, tangents = _scalar(f), world.tangents()
    return lambda *args: (None, ut.hvp(scalar, args, tangents, backend=backend))


def second_in_reverse(f, world, example, backend):
    scalar, tangents = _scalar(f), world.tangents()

    def run(*args):
        pull = ut.vjp(lambda *args: ut.vjp(scalar, *args)[1](1.0), *args, backend=backend)[1]
        return None, pull(tangents)

    return run


OPERATORS = (value, forward, gradient, limited, pullback, second, second_in_reverse)


def prepare(way, world, example):
    name, engine = way.split()
    if name in along.OPERATORS:
        return along.prepare(name, world, BACKENDS.get(engine, "eager"))
    (operator,) = (x for x in OPERATORS if x.__name__ == name)
    f = WRAPPERS[engine](world.f) if engine in WRAPPERS else world.f
    function = operator(f, world, example, BACKENDS.get(engine, "eager"))
    return ut.jit(function, backend="eager") if engine == "nested" else function


def replace_everywhere(stack, original, replacement):
    """Modules import functions by name, so each has a binding of its own."""
    name = original.__name__
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("undertow") and vars(module).get(name) is original:
            stack.enter_context(mock.patch.object(module, name, replacement))


class _Foreseeing(Variability):
    """Takes these numbers to change from the start, which saves compiling for fixed ones first."""

    def __init__(self, numbers):
        super().__init__()
        self.numbers = numbers

    def changes(self, path, value):
        if value in self.numbers:
            self.changing.add(path)
        return super().changes(path, value)


def _foresee(stack, plan):
    numbers = {plan.half, 2 * plan.half} if "lengths" in plan.changes else set()
    numbers |= {plan.n, plan.n // 2 + 1} if "integers" in plan.changes else set()
    start = variants.Variants.__init__

    def foreseeing(self, outcomes):
        start(self, outcomes)
        self.variability = _Foreseeing(numbers)

    stack.enter_context(mock.patch.object(variants.Variants, "__init__", foreseeing))


def _split_loops(stack, plan):
    """A real plan would refuse most loops this short, or leave them alone."""
    stretches, find = [[2], [3], [1], [2, 2]], budget._stretches

    def split_all(self, block, limit, guess):
        for op in budget._outermost_loops(block):
            if budget.can_run_again(op.blocks[0], self.aliasing):
                self.plans[op] = stretches[(plan.n + len(self.plans)) % 4]
            split_all(self, op.blocks[0], limit, guess)

    if plan.n == 4:
        stack.enter_context(mock.patch.object(budget, "_stretches", lambda *x: find(*x) or [2]))
    else:
        stack.enter_context(mock.patch.object(budget.SplitLoops, "plan", split_all))


@contextlib.contextmanager
def settings(way, plan):
    """Lowers the thresholds that keep small programs from a path, or turns passes off."""
    operator, engine = way.split()
    dispatch._dispatcher.cache_clear()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(programs, "_sources", lambda: None))
        if plan.shares_repeats:
            for test in ("_saves_enough", "_works_enough"):
                stack.enter_context(mock.patch.object(repeats, test, lambda *_: True))
        if plan.is_foreseen:
            _foresee(stack, plan)
        if operator == "limited":
            _split_loops(stack, plan)
        if engine == "unoptimised":
            for original, replacement in OPTIMISATIONS.items():
                replace_everywhere(stack, original, replacement)
        if engine == "threads":
            stack.enter_context(spreading_everything())
        if engine.endswith("parts"):
            stack.enter_context(mock.patch.object(partial_compilation, "COMPILE_COST", 0))
        yield


@contextlib.contextmanager
def counting_fallbacks():
    """A list that grows whenever Python has to run the program."""
    seen, fall_back = [], dispatch.Dispatcher._fall_back

    def counted(*args, **kwargs):
        seen.append(None)
        return fall_back(*args, **kwargs)

    with mock.patch.object(dispatch.Dispatcher, "_fall_back", counted):
        yield seen
