"""The derivatives that the operators ask for, each a composition of the passes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.cost import UNKNOWN_INNER_TRIPS, most_trips
from undertow.ir.builder import Builder
from undertow.ir.nodes import ONE, Block, Function, Problem, Type, Value, as_value, constant
from undertow.ir.transformer import Transformer
from undertow.transforms.autodiff.budget import SplitLoops, size_in_bytes
from undertow.transforms.autodiff.checkpointing import is_marked
from undertow.transforms.autodiff.forward import linearise
from undertow.transforms.autodiff.growing import with_flat_lists
from undertow.transforms.autodiff.halves import Halves, halves
from undertow.transforms.autodiff.reverse import Untaped, reverse, sweeps_of, untaped
from undertow.transforms.autodiff.staged_rules import inline_rules
from undertow.transforms.autodiff.taping import Tape
from undertow.transforms.optimise.preparing import prepare
from undertow.transforms.taylor.propagation import push_series

Derivative = Callable[[Problem], Problem]


def _through(problem: Problem, pass_: Callable[[Function], Function]) -> Problem:
    return replace(problem, function=pass_(problem.function))


def prepared(problem: Problem) -> Problem:
    """In the form that is quickest to differentiate."""
    return _through(problem, prepare)


def value(problem: Problem) -> Problem:
    """No derivative: the objectives become ordinary results."""
    return replace(_through(problem, prepare), objective_count=0)


def pushforward(problem: Problem) -> Problem:
    """Takes a tangent for each variable, and adds the objectives' tangents."""
    return _through(linearise(_through(problem, prepare)), inline_rules)


@functools.cache  # what is made for a derivative is found again by its identity
def jet(order: int) -> Derivative:
    """Takes `order` derivatives of each variable along a path, and adds those of the objectives."""
    return functools.partial(_series, order)


def _series(order: int, problem: Problem) -> Problem:
    return push_series(prepared(problem), order)


def _reversible(problem: Problem) -> Problem:
    return linearise(_through(prepared(problem), lambda f: with_flat_lists(f, is_marked)))


def pullback(problem: Problem, unit_seed: bool = False) -> Problem:
    """Takes a cotangent for each objective, and adds the variables' cotangents."""
    return _through(reverse(_reversible(problem), unit_seed), inline_rules)


@functools.lru_cache(maxsize=1)  # the second half is asked for soon after the first
def _halves(problem: Problem) -> Halves:
    plain = prepared(problem)
    results = plain.function.results[: len(plain.function.results) - plain.variable_count]
    return halves(sweeps_of(_reversible(problem)), Transformer().run(plain.function, results))


def forward_half(problem: Problem) -> Problem:
    """The value, and then what `backward_half` takes: copies of the inputs, and the tape."""
    return Problem(inline_rules(Transformer().run(_halves(problem).forward)), 0, 0)


def backward_half(problem: Problem) -> Problem:
    """Takes a cotangent for each objective last, and gives only the variables' cotangents."""
    return Problem(inline_rules(Transformer().run(_halves(problem).backward)), 0, 0)


def untaped_pullback(problem: Problem) -> Untaped:
    """With a seed of one."""
    return untaped(_reversible(problem), unit_seed=True)


def transposed(function: Function, seed_count: int) -> Function:
    """Of a function that is linear in its last parameters. Cotangents take their place."""
    boundary = len(function.params) - seed_count
    whole = Transformer().run(function, [*function.results, *function.params[boundary:]])
    problem = pullback(Problem(whole, len(function.results), seed_count))
    params, pass_ = problem.function.params, Transformer()
    pass_.add_params([*params[:boundary], *params[boundary + seed_count :]])
    # Any point will do but a special one: a rule may skip zeros, or iterate until it converges.
    for k, point in enumerate(params[boundary : boundary + seed_count]):
        pass_.values[point] = _patternless(pass_.builder, pass_.type_of(point), k + 1)
    pass_.visit_ops(problem.function)
    return pass_.finish(pass_.each(problem.split()[1]))


def _patternless(builder: Builder, type: Type, offset: int) -> Value:
    """sin(i² + offset), for each element i."""
    if not type.is_array:
        return constant(np.sin(offset), type.dtype)
    shape, times = (
        [*map(as_value, type.shape)],
        functools.partial(builder.apply, arithmetic.multiply),
    )
    index = builder.apply(memory.iota, functools.reduce(times, shape, ONE))
    index = builder.apply(arithmetic.cast, index, dtype=type.dtype)
    angles = builder.apply(arithmetic.add, times(index, index), constant(offset, type.dtype))
    return builder.apply(memory.reshape, builder.apply(arithmetic.UFUNCS[np.sin], angles), *shape)


def within_memory(problem: Problem, limit: int) -> Problem:
    """The same problem, with checkpoints that keep its pullback's tapes under `limit` bytes."""
    function = prepare(with_flat_lists(problem.function, lambda loop: True))
    loops = [op for op in function.walk() if op.primitive is control.loop]
    for number, op in enumerate(loops):
        op.attributes = {**op.attributes, "number": number}  # to know it again in the pullback
    problem = replace(problem, function=function)
    reversed_, mirrors, _ = untaped_pullback(problem)
    tape = Tape(reversed_.function, mirrors)

    def taped(block: Block) -> int:
        own = sum(map(size_in_bytes, tape.saved_in(block)))
        inner = ((op, sum(map(taped, op.blocks))) for op in block.ops if op.blocks)
        return own + sum(
            n * (most_trips(op, UNKNOWN_INNER_TRIPS) if op.primitive is control.loop else 1)
            for op, n in inner
        )

    trial = [op for op in reversed_.function.walk() if "number" in op.attributes]
    sizes = {loops[op.attributes["number"]]: taped(op.blocks[0]) for op in reversed(trial)}
    return _through(problem, SplitLoops(function, sizes, limit).run)


def gradient(problem: Problem) -> Problem:
    return pullback(problem, unit_seed=True)


def hessian_product(problem: Problem) -> Problem:
    second = pushforward(gradient(problem))
    end = len(second.function.results) - 2 * second.variable_count
    del second.function.results[end - second.variable_count : end]  # the gradient itself
    return second
