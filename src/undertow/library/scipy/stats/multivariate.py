"""The multivariate normal and t families, and kernel densities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from undertow.capture.interpreter.attributes import attribute
from undertow.capture.interpreter.compiled import call_compiled
from undertow.library.arrays import to_array, to_operand
from undertow.library.numpy.ufuncs import apply_primitive
from undertow.library.samples import Expression
from undertow.library.sources import by_source
from undertow.primitives.bivariate import bivariate_normal
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, require

_NORMAL, _STUDENT = type(stats.multivariate_normal), type(stats.multivariate_t)
_BY_EIGENVECTORS = type(stats.multivariate_normal().cov_object)
_OF_A_DENSITY = ("dataset", "weights", "cho_cov")
_POINTS = np.array([[0.3, -0.2], [1.1, 0.4], [0.0, 0.7]])
_COVARIANCE = "[[v, 0.2], [0.2, v]]"


def _meets_a_tracer(owner: Any, names: Sequence[str], *values: Any) -> bool:
    return current().stages or holds_tracer((*values, *(attribute(owner, x) for x in names)))


def _cholesky(covariance: Any, dimension: Any) -> Any:
    """SciPy uses eigenvectors, which have no derivative at a multiple of the identity."""
    if type(covariance) is not _BY_EIGENVECTORS:
        return None
    if not current().assume(
        attribute(covariance, "_rank") == dimension, "a covariance is singular"
    ):
        return None
    return dispatch(linalg.cholesky, to_array(attribute(covariance, "_covariance")), lower=True)


def _whitener(factor: Any) -> tuple[Any, Any]:
    """What takes rows of deviations to standard ones, and the covariance's log-determinant."""
    identity = dispatch(np.eye, factor.shape[0])
    inverse = dispatch(linalg.solve_triangular, factor, identity, lower=True)
    return inverse.T, 2 * np.log(np.diagonal(factor)).sum()


def _case(family: Any, source: str) -> list[Expression]:
    return [Expression(source, family=family, x=_POINTS, v=1.3)]


@overlay(
    _NORMAL._logpdf,
    applies=Applies.ALWAYS,
    cases=_case(stats.multivariate_normal, f"family.logpdf(x, cov={_COVARIANCE})"),
)
def normal_logpdf(family: Any, x: Any, mean: Any, cov_object: Any) -> Any:
    if not _meets_a_tracer(cov_object, ["_covariance"] * (type(cov_object) is _BY_EIGENVECTORS)):
        return by_source(_NORMAL._logpdf, family, x, mean, cov_object)
    deviations = to_array(x - mean)
    if (factor := _cholesky(cov_object, deviations.shape[-1])) is None:
        return by_source(_NORMAL._logpdf, family, x, mean, cov_object)
    whitener, logarithm = _whitener(factor)
    distances = np.square(deviations @ whitener).sum(-1)
    return -0.5 * (deviations.shape[-1] * math.log(2 * math.pi) + logarithm + distances)


@overlay(
    _STUDENT._logpdf,
    runs_user_code=True,
    cases=_case(stats.multivariate_t, f"family.logpdf(x, shape={_COVARIANCE}, df=v + 2)"),
)
def student_logpdf(
    family: Any, x: Any, loc: Any, root: Any, logarithm: Any, df: Any, *rest: Any
) -> Any:
    if len(rest) == 3 and (factor := _cholesky(rest[2], rest[0])) is not None:
        root, logarithm = _whitener(factor)
    return by_source(_STUDENT._logpdf, family, x, loc, root, logarithm, df, *rest)


def _rectangle(x: Any, mean: Any, cov: Any, lower: Any) -> Any:
    spread = np.sqrt(np.diagonal(cov))
    correlation = cov[1, 0] / (spread[0] * spread[1])

    def standard(limits: Any) -> Any:  # an infinite one does not move
        is_finite = np.isfinite(limits)
        return np.where(is_finite, (np.where(is_finite, limits, 0) - mean) / spread, limits)

    def below(first: Any, second: Any) -> Any:
        limits = to_operand(first[..., 0]), to_operand(second[..., 1])
        return apply_primitive(bivariate_normal, spread.dtype, *limits, correlation)

    high = standard(x)
    if lower is None:
        return below(high, high)
    low = standard(to_array(lower))
    return below(high, high) - below(low, high) - below(high, low) + below(low, low)


@overlay(
    _NORMAL._cdf,
    runs_user_code=True,
    cases=_case(stats.multivariate_normal, f"family.cdf(x, cov={_COVARIANCE})"),
)
def normal_cdf(family: Any, x: Any, mean: Any, cov: Any, *options: Any) -> Any:
    if to_array(x).shape[-1] != 2:
        current().refuse(
            "SciPy estimates a normal probability in other than two dimensions by random points",
            "use scipy.stats.norm in one dimension, and fixed draws in more than two",
        )
    found = _rectangle(to_array(x), to_array(mean), to_array(cov), options[3])
    return to_operand(np.squeeze(to_array(found)))


def _log_kernels(density: Any, points: Any) -> Any:
    """One row for each point, and one column for each datum."""
    data, points = to_array(attribute(density, "dataset")), np.atleast_2d(to_array(points))
    if points.shape[0] != data.shape[0]:
        require(points.shape == (1, data.shape[0]), ValueError, "the points have another dimension")
        points = points.T
    whitener, logarithm = _whitener(to_array(attribute(density, "cho_cov")))
    gaps = (points.T @ whitener)[:, None] - data.T @ whitener
    return -0.5 * (data.shape[0] * math.log(2 * math.pi) + logarithm + np.square(gaps).sum(-1))


def _kernel_case(method: str) -> list[Expression]:
    return _case(stats.gaussian_kde, f"family(x.T, v).{method}(x.T + 0.1)")


@overlay(stats.gaussian_kde.evaluate, applies=Applies.ALWAYS, cases=_kernel_case("evaluate"))
def kernel_pdf(density: Any, points: Any) -> Any:
    if not _meets_a_tracer(density, _OF_A_DENSITY, points):
        return call_compiled(current(), stats.gaussian_kde.evaluate, (density, points), {})
    return np.exp(_log_kernels(density, points)) @ to_array(attribute(density, "weights"))


@overlay(stats.gaussian_kde.logpdf, applies=Applies.ALWAYS, cases=_kernel_case("logpdf"))
def kernel_logpdf(density: Any, x: Any) -> Any:
    if not _meets_a_tracer(density, _OF_A_DENSITY, x):
        return call_compiled(current(), stats.gaussian_kde.logpdf, (density, x), {})
    weights = to_array(attribute(density, "weights"))
    return dispatch(special.logsumexp, _log_kernels(density, x), -1, weights)
