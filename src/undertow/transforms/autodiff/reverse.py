"""Reverse mode, from a linearised function on, and the reverse form of a subroutine."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

from undertow.ir.call_sites import RETURNS
from undertow.ir.nodes import ZERO, Function, Op, Problem, Value
from undertow.ir.subroutines import Subroutine
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.checkpointing import keep_final_state, recompute_marked_loops
from undertow.transforms.autodiff.forward_sweep import Reversal
from undertow.transforms.autodiff.halves import Sweeps
from undertow.transforms.autodiff.one_sweep import merge_sweeps
from undertow.transforms.autodiff.separate_trips import separate_trips
from undertow.transforms.autodiff.splitting import can_split, split
from undertow.transforms.autodiff.taping import Tape
from undertow.transforms.autodiff.transpose import Mirror, transpose
from undertow.transforms.autodiff.zero_paths import skip_zero_paths
from undertow.transforms.optimise.dead_code import drop_dead_code


class Untaped(NamedTuple):
    problem: Problem
    mirrors: list[Mirror]  # the blocks that need tapes
    forward: set[Op]  # the forward sweep's outermost operations


def untaped(linear: Problem, unit_seed: bool) -> Untaped:
    problem, mirrors, count = transpose(linear, unit_seed, _reversal)
    forward = set(problem.function.ops[:count])
    recompute_marked_loops(problem.function, mirrors, forward)
    keep_final_state(problem.function, forward)
    mirrors = merge_sweeps(problem.function, mirrors)
    if separate_trips(problem.function, mirrors):
        mirrors = merge_sweeps(problem.function, mirrors)
    return Untaped(problem, mirrors, forward)


def _taped(problem: Problem, mirrors: list[Mirror]) -> tuple[Function, Tape]:
    function = (tape := Tape(problem.function, mirrors)).run(problem.function)
    skip_zero_paths(function)
    return function, tape


def reverse(linear: Problem, unit_seed: bool) -> Problem:
    problem, mirrors, _ = untaped(linear, unit_seed)
    return replace(problem, function=_taped(problem, mirrors)[0])


def sweeps_of(linear: Problem) -> Sweeps:
    """The same, and where its sweeps lie."""
    problem, mirrors, forward = untaped(linear, unit_seed=False)
    function, tape = _taped(problem, mirrors)
    del function.results[len(function.results) - problem.variable_count :]
    before = itertools.takewhile(forward.__contains__, problem.function.ops)
    start = max((tape.ends[op] for op in before), default=0)
    end = max((tape.ends[op] for op in problem.function.ops if op in forward), default=0)
    return Sweeps(function, linear.objective_count, problem.objective_count, start, end)


class _Body(Problem):
    """A subroutine's, which does not return its variables."""

    def split(self) -> tuple[list[Value], list[Value], list[Value]]:
        results, count = self.function.results, self.objective_count
        return results[:-count], results[-count:], [ZERO] * self.variable_count


def _reversal(callee: Subroutine) -> Reversal:
    """Straight code hands on what its reverse needs. Other code runs again, with its own tapes."""
    linear = callee.tangents
    assert linear is not None

    def as_problem(body: Function) -> Problem:
        return _Body(body, linear.results, linear.params)

    def again(body: Function) -> Function:
        problem = reverse(as_problem(body), unit_seed=False)
        return drop_dead_code(_AfterTheCall().run(problem.function, problem.split()[1]))

    def make() -> Reversal:
        if not callee.is_recursive and can_split(callee.body):
            problem, _, forward = untaped(as_problem(callee.body), unit_seed=False)
            if found := split(callee.name, problem, forward, linear.results):
                return found
        count = len(callee.body.params) - linear.params
        return Reversal(linear.primal, callee.derived("adjoint", again), range(count))

    return callee.remembered("reversal", make)


class _AfterTheCall(Transformer):
    """The code has run once, and raised its doubts. Only calls whose results count are made."""

    def on_doubt(self, op: Op) -> Results:
        return ()

    def on_check(self, op: Op) -> Results:
        return () if op.attributes["reason"] == RETURNS else self.default(op)
