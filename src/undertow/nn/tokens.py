"""Operations on sequences of tokens: embedding and attention."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from undertow import stop_gradient
from undertow.nn.arguments import Array, as_floats, per_group
from undertow.nn.noise import dropout, probability


def embedding(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Array:
    """The row of `weight` for each index in `input`. Row `padding_idx` gets no derivative."""
    indices, table = np.asarray(input), as_floats(weight)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"input must hold integer indices, not {indices.dtype}")
    if table.ndim != 2:
        raise ValueError(
            f"weight must have shape (num_embeddings, embedding_dim), not {table.shape}"
        )
    count = len(table)
    if np.any((indices < 0) | (indices >= count)):
        raise IndexError(
            f"indices must be from 0 to {count - 1}, but run from {indices.min()} to "
            f"{indices.max()}"
        )
    rows = np.take(table, indices, axis=0)
    if padding_idx is None:
        return rows
    if not -count <= padding_idx < count:
        raise ValueError(f"padding_idx must name one of {count} rows, not {padding_idx}")
    is_padding = indices[..., None] == padding_idx % count
    return np.where(is_padding, stop_gradient(table[padding_idx]), rows)


def _for_each_query_head(x: Array, query: Array) -> Array:
    if min(x.ndim, query.ndim) < 3:
        raise ValueError("enable_gqa needs arrays of shape (..., heads, tokens, features)")
    return np.repeat(x, per_group("query heads", query.shape[-3], x.shape[-3]), axis=-3)


def _masked(scores: Array, mask: Array) -> Array:
    fits = mask.ndim <= scores.ndim
    for m, n in zip(mask.shape[::-1], scores.shape[::-1]):
        fits = fits and (m == 1 or m == n)
    if not fits:
        raise ValueError(f"attn_mask of shape {mask.shape} does not broadcast to {scores.shape}")
    if mask.dtype.kind == "b":
        return np.where(mask, scores, -math.inf)
    if mask.dtype.kind in "iu":
        raise TypeError(
            "attn_mask must be boolean (True attends) or floats (added to the scores), "
            f"not {mask.dtype}"
        )
    return cast(Array, scores + mask.astype(scores.dtype))


def _attention_weights(scores: Array) -> Array:
    """The softmax of each row, or zeros for a row that is masked everywhere."""
    peak = stop_gradient(scores.max(-1, keepdims=True))
    is_empty = peak == -math.inf
    terms = np.exp(scores - np.where(is_empty, 0, peak))
    return cast(Array, terms * (1 / (terms.sum(-1, keepdims=True) + is_empty)))


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    rng: np.random.Generator | None = None,
) -> Array:
    """softmax(scale query @ key.mT + mask) @ value, for arrays of (..., tokens, features)."""
    q, k, v = as_floats(query), as_floats(key), as_floats(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "query, key and value must have shapes (..., L, E), (..., S, E) and (..., S, Ev), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    if enable_gqa:
        k, v = _for_each_query_head(k, q), _for_each_query_head(v, q)
    scores = (q * (1 / math.sqrt(q.shape[-1]) if scale is None else float(scale))) @ k.mT
    if attn_mask is not None:
        scores = _masked(scores, np.asarray(attn_mask))
    if is_causal:
        scores = _masked(scores, np.tri(q.shape[-2], k.shape[-2], dtype=bool))
    weights = _attention_weights(scores)
    if rng is not None or probability(dropout_p) > 0:
        weights = dropout(weights, dropout_p, rng=rng)
    return weights @ v
