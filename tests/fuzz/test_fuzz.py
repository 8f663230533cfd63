"""A short, seeded run of random programs, and proof that such a run finds faults."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, assume, given, note, settings

from tests.fuzz.cases import CASES
from tests.fuzz.checking import WrongAnswer, check
from tests.fuzz.programs import programs, write_program
from tests.fuzz.shrinking import shrink
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.arithmetic import UFUNCS
from undertow.transforms.autodiff import one_sweep
from undertow.transforms.optimise import simplify


@settings(max_examples=30, phases=[Phase.generate])  # a seed does not shrink
@given(programs)
def test_random_programs(program):
    note(str(program))
    assume(check(program.define(), program.plan).calls)


@pytest.mark.parametrize("name", CASES)
def test_programs_that_once_went_wrong(name):
    f, plan, is_refused = CASES[name]
    verdict = check(f, replace(plan, ways=("forward unoptimised", *plan.ways)))
    assert verdict.calls and bool(verdict.refusals) == is_refused


def test_programs_are_the_same_for_a_seed_and_mostly_compile():
    assert write_program(random.Random(5)) == write_program(random.Random(5))
    verdicts = [check(*defined(seed, "value native")) for seed in range(8)]
    assert sum(verdict.is_whole for verdict in verdicts) >= 6


def defined(seed, *chosen):
    program = write_program(random.Random(seed))
    return program.define(), replace(program.plan, ways=chosen)


def fails(program):
    try:
        check(program.define(), program.plan)
    except WrongAnswer:
        return True
    return False


def first_failure(*chosen, start=0):
    found = (write_program(random.Random(seed)) for seed in range(start, start + 500))
    found = (replace(program, plan=replace(program.plan, ways=chosen)) for program in found)
    return next(filter(fails, found))


def test_a_rule_that_is_wrong_by_one_percent_is_caught_and_shrunk(monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(UFUNCS[np.tanh], "partials", lambda x, out: 1.01 * (1 - out * out))
        shrunk = shrink(first_failure("forward unoptimised"), fails)
    assert "np.tanh" in shrunk.source and len(shrunk.source.splitlines()) <= 7
    assert not fails(shrunk)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "way", "start"),  # a rare fault is sought from close to a known one
    [
        (simplify.Simplify, "is_settled", lambda self, op: True, "gradient eager", 0),
        (one_sweep, "_commutes", lambda *arguments: True, "gradient eager", 0),
        (Aliasing, "may_overlap", lambda *arguments: False, "value native", 135),
    ],
    ids=["sharing across writes", "merging dependent sweeps", "stores that overlap their value"],
)
def test_a_pass_without_its_condition_is_caught(monkeypatch, owner, name, broken, way, start):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, broken)
        program = first_failure("forward unoptimised", way, start=start)
    assert not fails(program)
