"""Every case of every overlay and primitive, against the original and finite differences."""

import numpy as np
import pytest

import undertow as ut
from tests.library.case_programs import Program, is_inexact, leaves, random_like
from tests.library.from_source import FROM_SOURCE
from tests.library.registered import all_entries, label
from undertow.capture.guards.variability import Variability
from undertow.ir.nodes import PRIMITIVES
from undertow.library.samples import Unstaged
from undertow.tracing.registry import Case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


class Checker:
    def __init__(self, program):
        self.program, self.inputs = program, program.inputs
        self.after = program.arguments()
        self.expected = program.calls(*self.after)
        floats = [x for _, x in leaves([self.inputs, self.expected]) if is_inexact(x)]
        is_single = any(np.finfo(np.result_type(x)).bits < 64 for x in floats)
        self.step, self.tolerance = (1e-2, 5e-3) if is_single else (1e-4, 1e-6)
        self.positions = tuple(k for k, x in enumerate(self.inputs) if is_inexact(x))
        generator = np.random.default_rng(1)
        self.direction = [self._tangent(x, generator) for x in self.inputs]

    @staticmethod
    def _tangent(x, generator):
        """Relative to the element, so that steps along it stay within the function's domain."""
        if not is_inexact(x):
            return None
        size = np.where(np.isfinite(x), np.where(x == 0, 1, np.minimum(np.abs(x), 1)), 0)
        tangent = np.asarray(size * random_like(x, generator), np.result_type(x))
        return tangent if isinstance(x, np.ndarray) else type(x)(tangent)

    def _moved(self, distance):
        arguments = self.program.arguments()
        for k in self.positions:
            arguments[k] += distance * self.direction[k]
        return arguments

    def slopes(self, function):
        """Central differences of fourth order, for each float among the function's results."""
        samples = [
            [x for _, x in leaves(function(*self._moved(k * self.step))) if is_inexact(x)]
            for k in (-2, -1, 1, 2)
        ]
        return [(8 * (c - b) - (d - a)) / (12 * self.step) for a, b, c, d in zip(*samples)]

    def assert_close(self, actual, expected, what, tolerance):
        scale = np.max(np.abs(expected), initial=1.0, where=np.isfinite(expected))
        np.testing.assert_allclose(
            actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=what
        )

    def assert_same(self, actual, expected, what):
        pairs = zip(leaves(actual, what), leaves(expected, what), strict=True)
        for (path, ours), (expected_path, theirs) in pairs:
            assert (path, type(ours)) == (expected_path, type(theirs))
            if isinstance(theirs, np.ndarray):
                assert (path, ours.dtype, ours.shape) == (path, theirs.dtype, theirs.shape)
            if is_inexact(theirs):
                self.assert_close(ours, theirs, path, self.tolerance / 1e3)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=path)

    def assert_like_a_plain_call(self, results, arguments):
        self.assert_same(results, self.expected, "results")
        self.assert_same(arguments, self.after, "arguments")

    def values(self, backend):
        arguments = self.program.arguments()
        results = ut.jit(self.program.calls, backend=backend)(*arguments)
        self.assert_like_a_plain_call(results, arguments)

    def forward(self, backend):
        arguments = self.program.arguments()
        results, tangents = ut.jvp(self.program.calls, arguments, self.direction, backend=backend)
        self.assert_like_a_plain_call(results, arguments)
        floats = [pair for pair in leaves(results, "tangents") if is_inexact(pair[1])]
        tangents = dict(leaves(tangents, "tangents"))
        for (path, value), slope in zip(floats, self.slopes(self.program.calls), strict=True):
            assert np.shape(tangents[path]) == np.shape(value)
            ours, theirs = (np.where(np.isfinite(value), x, 0) for x in (tangents[path], slope))
            self.assert_close(ours, theirs, path, self.tolerance)

    def reverse(self, backend, function):
        arguments = self.program.arguments()
        operator = ut.value_and_grad(function, self.positions, has_aux=True, backend=backend)
        (_, results), gradient = operator(*arguments)
        self.assert_like_a_plain_call(results, arguments)
        along = sum(np.vdot(g, self.direction[k]).real for k, g in zip(self.positions, gradient))
        (slope,) = self.slopes(self.program.scalar)
        self.assert_close(along, slope, "gradient", self.tolerance * 10)

    def second_order(self):
        """Against differences of the gradient, which `reverse` checks."""
        gradient = ut.grad(self.program.weighted, self.positions, has_aux=True, backend="eager")
        slopes = self.slopes(lambda *arguments: gradient(*arguments)[0])
        product = ut.hvp(
            self.program.scalar, self.program.arguments(), self.direction, backend="eager"
        )
        for k, slope in zip(self.positions, slopes, strict=True):
            self.assert_close(product[k], slope, f"Hessian product {k}", self.tolerance * 10)


def stage_with_run_time_lengths(monkeypatch):
    """As if every length had changed since the last call. A second attempt gets constants."""
    attempts = []

    def changes(self, path, value):
        attempts.append(self)
        self.changing.add(path)
        return self is attempts[0]

    monkeypatch.setattr(Variability, "changes", changes)


# Overlays are made of primitives, which always get the thorough check.
quick_and_thorough = pytest.mark.parametrize(
    "thorough",
    [pytest.param(False, id="quick"), pytest.param(True, id="thorough", marks=pytest.mark.slow)],
)


def check(
    target,
    cases,
    folder,
    monkeypatch,
    *,
    differentiates=True,
    is_alias=False,
    thorough=True,
    compiles=True,
):
    program = Program(target, cases, folder)
    print(program.source)  # shown when the test fails
    checker = Checker(program)
    stages = compiles and not isinstance(cases[0], Unstaged)
    differentiates = differentiates and checker.positions
    with monkeypatch.context() as patch:
        stage_with_run_time_lengths(patch)
        checker.forward("eager") if differentiates else checker.values("eager")
    if is_alias:
        return
    if not differentiates:
        checker.values("native" if stages else "auto")
        return
    checker.reverse("eager", program.concretely)
    has_floats = any(is_inexact(x) for _, x in leaves(checker.expected))
    if has_floats and thorough:
        checker.reverse("eager", program.weighted)
        checker.second_order()
    if has_floats and stages:
        checker.reverse("native", program.weighted)
    if stages and (thorough or not has_floats):
        checker.forward("native")


def overlay_parameters():
    seen = set()
    for target, entry in all_entries().items():
        for suffix, unstaged in (("", False), ("-unstaged", True)):
            if cases := [case for case in entry.cases if isinstance(case, Unstaged) == unstaged]:
                yield pytest.param(target, cases, id(entry) in seen, id=label(target) + suffix)
        seen.add(id(entry))


@quick_and_thorough
@pytest.mark.parametrize(("target", "cases", "is_alias"), list(overlay_parameters()))
def test_overlay(target, cases, is_alias, thorough, tmp_path, monkeypatch):
    check(target, cases, tmp_path, monkeypatch, is_alias=is_alias, thorough=thorough)


@quick_and_thorough
@pytest.mark.parametrize("name", FROM_SOURCE)
def test_captured_from_source(name, thorough, tmp_path):
    """These are made of overlays that have had the whole check."""
    checker = Checker(Program(*FROM_SOURCE[name], tmp_path))
    checker.forward("eager")
    if thorough:
        checker.reverse("eager", checker.program.concretely)


def primitive_case(primitive, operands):
    """A case is one operand, or a tuple of them that may end with the attributes."""
    if isinstance(operands, Case):
        return operands
    operands = list(operands) if type(operands) is tuple else [operands]
    attributes = operands.pop() if type(operands[-1]) is dict else {}
    if primitive.elementwise and not all(is_inexact(x) and np.isfinite(x).all() for x in operands):
        operands = map(np.atleast_1d, operands)  # as constants they would be folded
    typed = (np.asarray(x)[()] if type(x) in (float, complex) else x for x in operands)
    return Case(*typed, **attributes)


@pytest.mark.parametrize("primitive", [p for p in PRIMITIVES.values() if p.cases], ids=repr)
def test_primitive(primitive, tmp_path, monkeypatch):
    cases = [primitive_case(primitive, operands) for operands in primitive.cases]
    has_rule = bool(primitive.partials or primitive.jvp)
    check(primitive, cases, tmp_path, monkeypatch, differentiates=has_rule)
