"""The solvers that have no rule. They run, and the derivative of their result is refused.

Tracing their iterations would give the derivative of the path, which is often zero, and not that
of the solution. An adaptive rule's nodes suit the integrand, and need not suit its derivative.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from undertow.capture import outlining
from undertow.capture.interpreter.compiled import unhooked
from undertow.operators.internal.refusing import floats_without_derivative
from undertow.solvers.callbacks.running import active_inputs, run_now
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_traced, lift
from undertow.trees.floats import floats_of
from undertow.trees.reach import Walk

NAMES = """
basinhopping brent brute differential_evolution direct dual_annealing fmin fmin_bfgs fmin_cg
fmin_cobyla fmin_l_bfgs_b fmin_ncg fmin_powell fmin_slsqp fmin_tnc fminbound golden leastsq shgo
""".split()
USE_MINIMIZE = "use minimize, minimize_scalar, least_squares or root"
WITHOUT_RULE = {  # the names in each module, and the fix
    "scipy.optimize": (NAMES, USE_MINIMIZE),
    "scipy.optimize.elementwise": (["find_minimum", "find_root"], "use minimize_scalar or newton"),
    "scipy.integrate": (["cubature", "quad_vec", "tanhsinh"], "use quad or nquad"),
    "scipy.sparse.linalg": (["lobpcg"], "use eigsh"),
}


def run_without_rule(target: Any, what: str, fix: str, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    trace.cannot_stage(f"it calls {what}")
    excerpt, args, kwargs = outlining.Excerpt(), unhooked(args), unhooked(kwargs)
    result = run_now(lambda positional, **named: target(*positional, **named), args, kwargs)
    given = floats_of([x for x in map(see, Walk(args, kwargs)) if is_traced(x)])
    active = [*active_inputs(excerpt), *(x for x in map(lift, given) if trace.known(x) is None)]
    cause = f"{what} has no derivative rule"
    return floats_without_derivative(result, active, cause, fix) if active else result


def register_refusals(module: ModuleType) -> None:
    names, fix = WITHOUT_RULE[module.__name__]
    for name in names:
        target, what = getattr(module, name), f"{module.__name__}.{name}"
        overlay(target, applies=Applies.ALWAYS)(
            functools.partial(run_without_rule, target, what, fix)
        )
