"""`check_backend`: every operator on every scenario."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

import undertow as ut
from undertow.backends.selection import first_order
from undertow.testing import cases
from undertow.testing.cases import Scenario
from undertow.testing.gradients import Check

_ENGINES_TOLERANCE = 1e-12


def check_backend(backend: Any, scenarios: Iterable[Scenario] | None = None) -> list[str]:
    """Raise `AssertionError` unless the backend is right on each scenario that it says it can do.

    Returns the names of those scenarios. The error lists every one that failed.
    """
    chosen = [
        s for s in (cases.scenarios() if scenarios is None else scenarios) if s.suits(backend)
    ]
    if not chosen:
        raise AssertionError(f"{backend!r} can do none of the scenarios, so nothing was checked")
    failures = {}
    for scenario in chosen:
        try:
            _check(backend, scenario)
        except Exception as error:
            failures[scenario.name] = error
    if failures:
        lines = [f"  {name}: {type(error).__name__}: {error}" for name, error in failures.items()]
        summary = f"{backend!r} fails {len(failures)} of {len(chosen)} scenarios"
        raise AssertionError("\n".join([summary, *lines])) from next(iter(failures.values()))
    return [scenario.name for scenario in chosen]


def _check(backend: Any, scenario: Scenario) -> None:
    keywords = scenario.keywords_for(backend)
    check = Check(scenario.f, scenario.args, keywords, None, backend, None, scenario.compare)
    check.forward()
    check.reverse()
    check.jacobian()
    is_scalar = isinstance(check.value, float | np.floating)
    if scenario.gradient is not None:
        call, found = check.copy(), first_order(backend)
        gradient = ut.grad(call.function, check.positions, backend=backend)(*call.varied)
        rtol = _ENGINES_TOLERANCE if isinstance(found, str) else found.tolerance
        rtol = max(rtol, check.rtol) if check.epsilon > np.finfo(float).eps else rtol
        check.close(gradient, scenario.gradient, "the gradient", rtol)
    if is_scalar and scenario.order > 1:
        check.hessian_product()
