"""What SciPy's solvers return, report and do to their callbacks, inside a derivative."""

import numpy as np
import pytest
from scipy.integrate import OdeSolution, solve_ivp

import undertow as ut


def test_the_result_of_solve_ivp_is_scipys():
    def f(k):
        result = solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], dense_output=True)
        assert isinstance(result.sol, OdeSolution) and "y" in result
        return result.get("y")[0, -1] * len(result), result

    value, theirs = f(0.7)
    (found, ours), slope = ut.value_and_grad(f, has_aux=True, backend="eager")(0.7)
    assert type(ours) is type(theirs) and ours.keys() == theirs.keys()
    assert (ours.message, ours.sol.n_segments) == (theirs.message, theirs.sol.n_segments)
    assert found == pytest.approx(value) and slope == pytest.approx(-11 * np.exp(-0.7), rel=1e-2)
