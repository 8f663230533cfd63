"""Each pass, on the files in `passes/<its name>/`, which hold a function before and after it.

A function's results end with the objective and then the variable.
"""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.ir.capturing import problem_of
from undertow.engines.eager import compile_function
from undertow.engines.schedule.blocking import in_blocks
from undertow.engines.schedule.contraction import AddProducts, TransposeProducts
from undertow.engines.schedule.copies import ExplicitCopies
from undertow.engines.schedule.fusion import with_kernels
from undertow.engines.schedule.outer_products import with_outer_products_tabulated
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.stencils import GatherStencils
from undertow.engines.schedule.trips.costs import Processor
from undertow.engines.schedule.trips.spreading import spread_trips
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.inlining import InlineCallees
from undertow.ir.nodes import Problem
from undertow.ir.origins import Within
from undertow.ir.parser import parse
from undertow.ir.printer import show
from undertow.transforms import pipeline
from undertow.transforms.assignments import check_assignments
from undertow.transforms.autodiff.memory_use import saved_bytes
from undertow.transforms.autodiff.sparsity import structural_maps
from undertow.transforms.autodiff.zero_paths import skip_zero_paths
from undertow.transforms.batching.tabulating import tabulated
from undertow.transforms.batching.unit_vectors import select_columns
from undertow.transforms.doubts.marking import with_doubts
from undertow.transforms.doubts.tallying import tallied
from undertow.transforms.expand import expand
from undertow.transforms.optimise import repeats
from undertow.transforms.optimise.collecting import collect_in_arrays
from undertow.transforms.optimise.counting import count_loops
from undertow.transforms.optimise.dead_code import drop_dead_code
from undertow.transforms.optimise.float_errors import assume_finite
from undertow.transforms.optimise.freeze import freeze
from undertow.transforms.optimise.nan_speculation import assume_no_nan
from undertow.transforms.optimise.presolving import presolved
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.optimise.wavefront import skew_recurrences
from undertow.transforms.sharing import Member, share_memory

FILES = sorted(Path(__file__).parent.glob("passes/*/*.ir"))
BETWEEN = "\n# becomes\n"


def on_problem(transform):
    return lambda function: transform(Problem(function, 1, 1)).function


def tidied(transform):
    return lambda function: simplify(transform(function))


def outlined_in_threes(function):
    """As if each three operations but the last were one call of a helper, however small."""
    for k, op in enumerate(function.ops[:-1]):
        op.location = Within(tidied.__code__, 2 * (k % 3))
        op.location.activations = ((tidied.__code__, k // 3),)
    with mock.patch.object(repeats, "SURE_SAVING", 0):
        return repeats.outline_repeats(function)


def spread(function):
    processor = Processor(8, lambda op: True, lambda op: True, lambda op: False)
    return spread_trips(function, Rounding(function, {}, Aliasing(function), False), processor)


KEEP_RESULTS = {
    "repeats": outlined_in_threes,
    "dead_code": drop_dead_code,
    "simplify": simplify,
    "freeze": freeze,
    "counting": tidied(count_loops),
    "wavefront": tidied(skew_recurrences),
    "expand": tidied(expand),
    "nan_speculation": assume_no_nan,
    "float_errors": tidied(assume_finite),
    "zero_paths": lambda function: skip_zero_paths(function) or function,
    "marking": on_problem(with_doubts),
    "budget": tidied(on_problem(lambda problem: pipeline.within_memory(problem, 4000))),
    "fusion": lambda f: with_kernels(f, Aliasing(f), lambda op: True, lambda op: True),
    "inlining": lambda f: simplify(InlineCallees(100).run(f)),
    "copies": lambda f: ExplicitCopies(f, [True] * len(f.params)).run(f),
    "transposed_products": tidied(lambda f: TransposeProducts(f).run(f)),
    "added_products": tidied(lambda f: AddProducts(f).run(f)),
    "blocking": tidied(in_blocks),
    "outer_products": tidied(with_outer_products_tabulated),
    "collecting": tidied(collect_in_arrays),
    "unit_vectors": tidied(select_columns),
    "spreading": spread,
    "stencils": tidied(lambda f: GatherStencils(f).run(f)),
}
OTHERS = {
    "assignments": on_problem(
        lambda problem: check_assignments(problem, Aliasing(problem.function))
    ),
    "forward": tidied(on_problem(pipeline.pushforward)),
    "reverse": tidied(on_problem(pipeline.gradient)),
    "forward_half": tidied(on_problem(pipeline.forward_half)),
    "backward_half": tidied(on_problem(pipeline.backward_half)),
    "taylor": tidied(on_problem(pipeline.jet(2))),
    "memory_use": tidied(on_problem(saved_bytes)),
    "sparsity": lambda function: simplify(next(structural_maps(Problem(function, 1, 1))).function),
    "batching": tidied(lambda function: tabulated(function, lanes_first=False, count=4)),
    "tallying": tidied(lambda function: tallied(function, ())[0]),
    "presolving": lambda function: presolved(function, 1)[1],
    "sharing": on_problem(
        lambda problem: share_memory(problem, [[Member(0, 0, (1,)), Member(1, 2, (1,))]])
    ),
}
PASSES = KEEP_RESULTS | OTHERS


def files(passes):
    chosen = [path for path in FILES if path.parent.name in passes]
    return pytest.mark.parametrize("path", chosen, ids=lambda x: f"{x.parent.name}/{x.stem}")


def test_each_pass_has_a_file_and_each_file_a_pass():
    assert {path.parent.name for path in FILES} == set(PASSES)


@files(PASSES)
def test_text(path):
    before, after = path.read_text().split(BETWEEN)
    assert show(PASSES[path.parent.name](parse(before))) == after.strip()
    assert show(parse(after)) == after.strip()


@files(KEEP_RESULTS)
def test_results_and_writes_stay(path):
    outcomes = []
    for function in map(parse, path.read_text().split(BETWEEN)):
        rng = np.random.default_rng(0)
        inputs = [rng.uniform(0.1, 0.9, x.shape).astype(x.dtype)[()] for x in function.params]
        outcomes.append([*compile_function(function)(*inputs), *inputs])
    for before, after in zip(*outcomes, strict=True):
        assert_allclose(after, before, rtol=1e-13)


def test_a_loop_that_no_objective_depends_on_is_not_reversed():
    def f(x):
        y = x.copy()
        for _ in range(100):
            y[1:] = np.sin(y[:-1] * x[1:])
        return x[np.argmax(y)]

    text = show(pipeline.gradient(problem_of(f, np.ones(20))).function)
    assert "sin" in text and "cos" not in text and "append" not in text
