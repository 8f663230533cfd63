"""A seeded run at special points, and proof that the twins are right and faults are found."""

import random
from dataclasses import replace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.fuzz.checking import WrongAnswer
from tests.fuzz.programs import define
from tests.fuzz.special.checking import check
from tests.fuzz.special.operators import OPERATORS
from tests.fuzz.special.parts import PARTS
from tests.fuzz.special.programs import Call, Program, Stage, shrink, write_program
from tests.fuzz.special.twins import Twin, exprel, logm, softplus

GENERIC = Call("generic", (0.3, -0.7, 0.1, 0.9), (1.0,) * 4, is_plain=False)
ZEROS = replace(GENERIC, kind="zeros", point=(0.0,) * 4)
GUARDED = Program(
    stages=(
        (
            Stage("arm", "", "y = y + np.where(abs(z) < 1e-12, 1.0, np.expm1(z) / z)"),
            Stage("arm", "", "y = y + exprel(z)"),
        ),
        (Stage("glue", "", "y = np.sin(y)"),) * 2,
    ),
    effects=(),
    result="y @ WEIGHTS",
    operator="grad",
    engine="eager",
    calls=(GENERIC, ZEROS),
)


def fault_of(program):
    try:
        check(program)
    except WrongAnswer as error:
        return error.what
    return None


# Each of these stacks rounding errors, a warm start or a kink of the next derivative on another.
BLURRED = (
    2039, 10167, 10982, 30151, 30796, 40004, 40277, 50651, 50797, 54258, 55574,
    55920, 56896, 57530, 70120, 71598, 72205, 72264, 74536, 74899,
)  # fmt: skip


@pytest.mark.parametrize(
    "seed", [*range(60), *(pytest.param(x, marks=pytest.mark.slow) for x in BLURRED)]
)
def test_smooth_programs_at_special_points(seed):
    program = write_program(random.Random(seed))
    print(program)  # shown if it fails
    assert check(program).calls == len(program.calls)


def test_a_program_is_the_same_for_a_seed():
    assert write_program(random.Random(5)) == write_program(random.Random(5))


def test_derivatives_of_a_twin_are_good_to_nine_digits():
    def twin(x):
        return softplus(3 * x[0]) * exprel(x[0]) + np.trace(logm(np.eye(3) * (1.4 + x[0])))

    def exact(t):
        return mpmath.log1p(mpmath.exp(3 * t)) * mpmath.hyp1f1(1, 2, t) + 3 * mpmath.log(1.4 + t)

    for t in (0.0, -0.75, 0.5):
        wanted = [float(x) for x in mpmath.diffs(exact, t, 3)]
        assert_allclose(Twin(lambda names: twin, np.array([t])).along(1.0), wanted, rtol=1e-9)


def test_every_part_equals_its_twin_and_has_the_derivatives_that_are_asked_of_it():
    unseen = {f"part: {part.family}, {part.name}" for part in PARTS}
    for seed in range(2000):
        program = replace(write_program(random.Random(seed)), effects=())
        if unseen.isdisjoint(program.labels()):
            continue
        unseen -= program.labels()
        f, order = define(program.source())["f"], OPERATORS[program.operator].order
        for call in program.calls:
            x, v = np.atleast_2d(call.point)[0], np.array(call.direction)
            here, *sides = (
                Twin(lambda names: program.twin(None, names), x + h * v) for h in (0, 1e-12, -1e-12)
            )
            with np.errstate(all="ignore"):
                assert_allclose(f(x), here.value, rtol=1e-10, atol=1e-10, err_msg=str(program))
            ahead, behind = (twin.along(v)[order] for twin in sides)
            assert_allclose(ahead, behind, rtol=1e-6, atol=1e-6, err_msg=str(program))
    assert not unseen


def test_the_slope_of_the_path_taken_is_caught_and_shrunk(monkeypatch):
    def by_complex_step(f, backend):
        return lambda x: np.array([f(x + 1e-20j * axis).imag / 1e-20 for axis in np.eye(4)])

    monkeypatch.setattr(ut, "grad", by_complex_step)
    assert fault_of(replace(GUARDED, calls=(GENERIC,))) is None
    assert fault_of(GUARDED) == "derivative"
    assert shrink(GUARDED, fault_of) == replace(GUARDED, stages=GUARDED.stages[:1], calls=(ZEROS,))


def _calling_twice(grad, f, x):
    f(x)
    return grad(f)(x)


def _refusing(grad, f, x):
    return grad(lambda x: f(x) + len(x.tobytes()))(x)


@pytest.mark.parametrize(("broken", "fault"), [(_calling_twice, "effects"), (_refusing, "refusal")])
def test_a_second_call_and_a_refusal_are_faults(monkeypatch, broken, fault):
    program, grad = replace(GUARDED, effects=("CALLS[0] += 1",), calls=(GENERIC,)), ut.grad
    assert fault_of(program) is None
    monkeypatch.setattr(ut, "grad", lambda f, backend: lambda x: broken(grad, f, x))
    assert fault_of(program) == fault
