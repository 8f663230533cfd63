"""The distribution function of two standard normal variables with a given correlation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from undertow.ir.arithmetic import elementwise
from undertow.primitives.parameter_slopes import choose

_FAR = 40.0  # deviations, beyond which nothing is left in double precision


def _near(x: Any) -> Any:
    return choose(abs(x) > _FAR, np.copysign(_FAR, x), x)


def _by_owen(h: Any, k: Any, rho: Any) -> Any:
    """A limit of zero counts as just above it."""
    h, k = (choose(x == 0, 1e-150, _near(x)) for x in (h, k))
    root = np.sqrt((1 - rho) * (1 + rho))
    halves = [
        special.ndtr(x) / 2 - special.owens_t(x, (y - rho * x) / (x * root))
        for x, y in ((h, k), (k, h))
    ]
    total = halves[0] + halves[1] - choose((h < 0) == (k < 0), 0.0, 0.5)
    return np.maximum(total, 0).astype(rho.dtype)


def _slopes(h: Any, k: Any, rho: Any) -> tuple[Any, Any, Any]:
    h, k, root = _near(h), _near(k), np.sqrt((1 - rho) * (1 + rho))
    of_h, of_k = (np.exp(-x * x / 2) / math.sqrt(2 * math.pi) for x in (h, k))
    rest = (k - rho * h) / root
    density = of_h * np.exp(-rest * rest / 2) / (math.sqrt(2 * math.pi) * root)
    return of_h * special.ndtr(rest), of_k * special.ndtr((h - rho * k) / root), density


bivariate_normal = elementwise(
    _by_owen,
    _slopes,
    name="bivariate_normal",
    expand=_by_owen,
    cases=[(0.3, -1.1, 0.4), (0.0, 0.0, -0.6), (0.0, -0.5, 0.2)],
)
