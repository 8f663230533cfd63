"""Dropout."""

from __future__ import annotations

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from undertow.nn.arguments import Array, as_floats


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"the probability of dropout must be between 0 and 1, not {p}")
    return float(p)


def dropout(
    input: ArrayLike,
    p: float = 0.5,
    training: bool = True,
    *,
    rng: np.random.Generator | None = None,
) -> Array:
    """Zeroes each element with probability `p`, and scales the rest to keep the mean.

    In training it draws one number from `rng` for each element.
    """
    x, p = as_floats(input), probability(p)
    if not training:
        return x
    if not isinstance(rng, np.random.Generator):
        raise TypeError(
            f"dropout in training needs a Generator, not {rng!r}; "
            "pass rng=np.random.default_rng(seed)"
        )
    is_kept = rng.random(x.shape, np.float32) >= p
    return cast(Array, x * is_kept * (1 / (1 - p) if p < 1 else 0.0))
