"""Checks functions of structured values against plain calls, in each way of capturing them."""

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import check, concretely


def check_scalar(f, *args, stages=True):
    """The value, the gradient and a directional derivative for the first argument."""
    check(concretely(f), *args, backend="eager", modes=["reverse"])
    check(f, *args, backend="eager", modes=["forward"])
    return check(f, *args, backend="native" if stages else "auto", modes=["reverse"])


def check_value(f, x):
    """Each result has the class, the dtype and the numbers that a plain call gives it."""
    for captured in (f, concretely(f)):
        results, _ = ut.jvp(captured, (x.copy(),), (np.ones_like(x),), backend="eager")
        for ours, theirs in zip(results, f(x.copy()), strict=True):
            assert type(ours) is type(theirs)
            if scipy.sparse.issparse(theirs):
                ours, theirs = ours.toarray(), theirs.toarray()
            elif isinstance(theirs, pd.DataFrame):
                assert ours.dtypes.equals(theirs.dtypes)
            tolerance = 1e-5 if np.asarray(theirs).dtype.char in "fF" else 1e-10
            assert_allclose(ours, theirs, rtol=tolerance, atol=1e-13, strict=True)
