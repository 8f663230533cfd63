"""The derivatives that the operators ask for, each a composition of the passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from undertow.ir.nodes import Function, Problem
from undertow.transforms.counting import count_loops
from undertow.transforms.forward import linearise
from undertow.transforms.freeze import freeze
from undertow.transforms.one_sweep import merge_sweeps
from undertow.transforms.simplify import simplify
from undertow.transforms.taping import Tape
from undertow.transforms.transpose import transpose

Derivative = Callable[[Problem], Problem]


def _through(problem: Problem, pass_: Callable[[Function], Function]) -> Problem:
    return replace(problem, function=pass_(problem.function))


def value(problem: Problem) -> Problem:
    """No derivative: the objectives become ordinary results."""
    return replace(_through(problem, count_loops), objective_count=0)


def pushforward(problem: Problem) -> Problem:
    """Takes a tangent for each variable, and adds the objectives' tangents."""
    return linearise(_through(problem, lambda function: freeze(simplify(count_loops(function)))))


def pullback(problem: Problem, unit_seed: bool = False) -> Problem:
    """Takes a cotangent for each objective, and adds the variables' cotangents."""
    reversed_, mirrors, _ = transpose(pushforward(problem), unit_seed)
    mirrors = merge_sweeps(reversed_.function, mirrors)
    return _through(reversed_, lambda function: Tape(function, mirrors).run(function))


def gradient(problem: Problem) -> Problem:
    return pullback(problem, unit_seed=True)


def hessian_product(problem: Problem) -> Problem:
    return pushforward(gradient(problem))
