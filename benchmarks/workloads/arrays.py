"""Whole-array programs, where the time goes to BLAS and to vectorised exp, log and tanh."""

import math

import numpy as np

from benchmarks.workloads import Workload

WORKLOADS = []
ARRAY_TOOLS = ("jax", "torch", "autograd")


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "arrays", argnums, make_args))
    return WORKLOADS[-1]


def special(xp):
    """The tool's own logsumexp and sigmoid."""
    if xp.__name__ == "torch":
        return xp.logsumexp, xp.sigmoid
    if xp.__name__ == "jax.numpy":
        from jax.scipy.special import expit, logsumexp
    else:
        from autograd.scipy.special import expit, logsumexp
    return logsumexp, expit


# Gaussian mixture with a Wishart prior, parameterised as in ADBench; constants are dropped.


def gmm(alphas, means, log_diagonals, lowers, x):
    n, d = x.shape
    scores, prior = np.empty((len(alphas), n)), 0.0
    for k in range(len(alphas)):
        q = np.diag(np.exp(log_diagonals[k]))
        q[np.tril_indices(d, -1)] = lowers[k]
        z = (x - means[k]) @ q.T
        scores[k] = alphas[k] + np.sum(log_diagonals[k]) - 0.5 * np.sum(z**2, axis=1)
        prior += 0.5 * np.sum(q**2)
    top = scores.max(axis=0)
    fit = np.sum(top + np.log(np.sum(np.exp(scores - top), axis=0)))
    return fit - n * np.log(np.sum(np.exp(alphas))) + prior


def gmm_args(rng):
    shapes = (25,), (25, 10), (25, 10), (25, 45)
    return *(0.3 * rng.standard_normal(shape) for shape in shapes), rng.standard_normal((1000, 10))


w = add(gmm, gmm_args, (0, 1, 2, 3))


@w.version(*ARRAY_TOOLS)
def gmm_batched(xp):
    logsumexp = special(xp)[0]

    def f(alphas, means, log_diagonals, lowers, x):
        (n, d), k = x.shape, len(alphas)
        place = np.diag(np.arange(1, d + 1))
        place[np.tril_indices(d, -1)] = d + 1 + np.arange(lowers.shape[1])
        q = xp.concatenate([xp.zeros((k, 1)), xp.exp(log_diagonals), lowers], 1)[:, place]
        z = (q.reshape(k * d, d) @ x.T).reshape(k, d, n) - q @ means[:, :, None]
        scores = (alphas + xp.sum(log_diagonals, 1))[:, None] - 0.5 * xp.sum(z * z, 1)
        return xp.sum(logsumexp(scores, 0)) - n * logsumexp(alphas, 0) + 0.5 * xp.sum(q * q)

    return f


@w.version("numba", reorder=True)
def gmm_numba(njit):
    @njit
    def f(alphas, means, log_diagonals, lowers, x):
        (n, d), xt = x.shape, x.T.copy()
        scores, z, top = np.empty((alphas.size, n)), np.empty(n), np.full(n, -np.inf)
        total = -n * np.log(np.sum(np.exp(alphas)))
        for k in range(alphas.size):
            scores[k] = alphas[k] + np.sum(log_diagonals[k])
            for r in range(d):
                z[:] = 0.0
                for c in range(r + 1):
                    q = math.exp(log_diagonals[k, r]) if c == r else lowers[k, r * (r - 1) // 2 + c]
                    total += 0.5 * q * q
                    for i in range(n):
                        z[i] += q * (xt[c, i] - means[k, c])
                for i in range(n):
                    scores[k, i] -= 0.5 * z[i] ** 2
            top = np.maximum(top, scores[k])
        z[:] = 0.0
        for k in range(alphas.size):
            for i in range(n):
                z[i] += math.exp(scores[k, i] - top[i])
        return total + np.sum(top + np.log(z))

    return f


# Logistic regression with a ridge penalty.


def logistic_regression(weights, x, labels):
    z = x @ weights
    return np.sum(np.logaddexp(0.0, z) - labels * z) + 0.5 * (weights @ weights)


def logistic_args(rng):
    labels = rng.integers(0, 2, 10_000).astype(float)
    return 0.1 * rng.standard_normal(50), rng.standard_normal((10_000, 50)), labels


w = add(logistic_regression, logistic_args, (0,))


@w.version(*ARRAY_TOOLS)
def logistic_arrays(xp):
    def f(weights, x, labels):
        z = x @ weights
        return xp.sum(xp.logaddexp(xp.zeros(1), z) - labels * z) + 0.5 * (weights @ weights)

    return f


@w.version("numba", reorder=True)
def logistic_numba(njit):
    return njit(logistic_regression)


@w.version("hand", reorder=True)
def logistic_hand(njit):
    @njit
    def f(weights, x, labels):
        z, loss = x @ weights, 0.5 * (weights @ weights)
        for i in range(z.size):
            e = math.exp(-abs(z[i]))
            loss += max(z[i], 0.0) + math.log1p(e) - labels[i] * z[i]
            z[i] = (1.0 if z[i] > 0.0 else e) / (1.0 + e) - labels[i]
        return loss, (z @ x + weights,)

    return f


# Log-sum-exp of a million numbers.


def log_sum_exp(x):
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


w = add(log_sum_exp, lambda rng: (rng.standard_normal(1_000_000),), (0,))


@w.version(*ARRAY_TOOLS)
def lse_library(xp):
    logsumexp = special(xp)[0]
    return lambda x: logsumexp(x, 0)


@w.version("numba", reorder=True)
def lse_numba(njit):
    @njit
    def f(x):
        top, total = x.max(), 0.0
        for i in range(x.size):
            total += math.exp(x[i] - top)
        return top + math.log(total)

    return f


@w.version("hand", reorder=True)
def lse_hand(njit):
    @njit
    def f(x):
        top, total, dx = x.max(), 0.0, np.empty_like(x)
        for i in range(x.size):
            dx[i] = math.exp(x[i] - top)
            total += dx[i]
        dx *= 1.0 / total
        return top + math.log(total), (dx,)

    return f


# Rosenbrock's function in 100,000 dimensions.


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


w = add(rosenbrock, lambda rng: (rng.standard_normal(100_000),), (0,))


@w.version(*ARRAY_TOOLS)
def rosenbrock_arrays(xp):
    def f(x):
        head = x[:-1]
        return xp.sum(100.0 * (x[1:] - head**2) ** 2 + (1.0 - head) ** 2)

    return f


@w.version("numba", reorder=True)
def rosenbrock_numba(njit):
    @njit
    def f(x):
        total = 0.0
        for i in range(x.size - 1):
            total += 100.0 * (x[i + 1] - x[i] ** 2) ** 2 + (1.0 - x[i]) ** 2
        return total

    return f


@w.version("hand", reorder=True)
def rosenbrock_hand(njit):
    primal = rosenbrock_numba(njit)

    @njit
    def f(x):
        dx = np.empty_like(x)
        dx[0] = -400.0 * x[0] * (x[1] - x[0] ** 2) - 2.0 * (1.0 - x[0])
        for i in range(x.size - 2):
            a, b, c = x[i], x[i + 1], x[i + 2]
            dx[i + 1] = 200.0 * (b - a * a) - 400.0 * b * (c - b * b) - 2.0 * (1.0 - b)
        dx[-1] = 200.0 * (x[-1] - x[-2] ** 2)
        return primal(x), (dx,)

    return f


# An LSTM over a batch of sequences.


def lstm(w_in, w_hidden, bias, xs, targets):
    n = len(w_hidden)
    h, c, loss = np.zeros((xs.shape[1], n)), np.zeros((xs.shape[1], n)), 0.0
    for t in range(len(xs)):
        z = xs[t] @ w_in + h @ w_hidden + bias
        gates = 1.0 / (1.0 + np.exp(-z[:, : 3 * n]))
        c = gates[:, :n] * c + gates[:, n : 2 * n] * np.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * np.tanh(c)
        loss += np.sum((h - targets[t]) ** 2)
    return loss


def lstm_args(rng):
    weights = (0.1 * rng.standard_normal(shape) for shape in ((32, 256), (64, 256), (256,)))
    return *weights, rng.standard_normal((50, 16, 32)), rng.standard_normal((50, 16, 64))


def lstm_cell(xp, w_hidden):
    sigmoid, n = special(xp)[1], len(w_hidden)

    def cell(state, drive):
        z = drive + state[0] @ w_hidden
        gates = sigmoid(z[:, : 3 * n])
        c = gates[:, :n] * state[1] + gates[:, n : 2 * n] * xp.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * xp.tanh(c)
        return (h, c), h

    return cell


w = add(lstm, lstm_args, (0, 1, 2))


@w.version("jax")
def lstm_scan(jnp):
    from jax import lax

    def f(w_in, w_hidden, bias, xs, targets):
        zero = jnp.zeros(targets.shape[1:])
        hs = lax.scan(lstm_cell(jnp, w_hidden), (zero, zero), xs @ w_in + bias)[1]
        return jnp.sum((hs - targets) ** 2)

    return f


@w.version("torch", "autograd")
def lstm_eager(xp):
    def f(w_in, w_hidden, bias, xs, targets):
        cell, state, hs = lstm_cell(xp, w_hidden), (xp.zeros(targets.shape[1:]),) * 2, []
        for drive in xs @ w_in + bias:
            state, h = cell(state, drive)
            hs.append(h)
        return xp.sum((xp.stack(hs) - targets) ** 2)

    return f


@w.version("numba", reorder=True)
def lstm_numba(njit):
    return njit(lstm)


# Causal self-attention with four heads and a residual connection.


def attention(x, w_query, w_key, w_value, w_out, heads):
    n, d = x.shape
    q, k, v = [(x @ m).reshape(n, heads, -1).transpose(1, 0, 2) for m in (w_query, w_key, w_value)]
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(d / heads) + np.triu(np.full((n, n), -np.inf), 1)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    mixed = (weights @ v).transpose(1, 0, 2).reshape(n, d)
    return np.mean((x + mixed @ w_out) ** 2)


def attention_args(rng):
    return rng.standard_normal((128, 64)), *(rng.standard_normal((4, 64, 64)) / 8.0), 4


def attention_with(xp, attend):
    def f(x, w_query, w_key, w_value, w_out, heads):
        parts = [(x @ m).reshape(len(x), heads, -1) for m in (w_query, w_key, w_value)]
        mixed = xp.swapaxes(attend(*(xp.swapaxes(part, 0, 1) for part in parts)), 0, 1)
        return xp.mean((x + mixed.reshape(x.shape) @ w_out) ** 2)

    return f


w = add(attention, attention_args, (0, 1, 2, 3, 4))


@w.version("jax", "autograd")
def attention_arrays(xp):
    def attend(q, k, v):
        scores = (q / math.sqrt(q.shape[2])) @ xp.swapaxes(k, 1, 2)
        scores = scores + np.triu(np.full(scores.shape[1:], -np.inf), 1)
        if xp.__name__ == "jax.numpy":
            from jax.nn import softmax

            return softmax(scores) @ v
        return xp.exp(scores - special(xp)[0](scores, axis=-1, keepdims=True)) @ v

    return attention_with(xp, attend)


@w.version("torch")
def attention_fused(torch):
    fused = torch.nn.functional.scaled_dot_product_attention
    return attention_with(torch, lambda *qkv: fused(*(a[None] for a in qkv), is_causal=True)[0])


@w.version("numba", reorder=True)
def attention_numba(njit):
    @njit
    def f(x, w_query, w_key, w_value, w_out, heads):
        (n, d), mixed = x.shape, np.empty(x.shape[::-1])
        q, k, v, size = w_query.T @ x.T, w_key.T @ x.T, w_value.T @ x.T, d // heads
        for a in range(0, d, size):
            scores = q[a : a + size].T @ k[a : a + size]
            for i in range(n):
                top, total = scores[i, : i + 1].max(), 0.0
                for j in range(i + 1):
                    scores[i, j] = math.exp((scores[i, j] - top) / math.sqrt(size))
                    total += scores[i, j]
                for j in range(n):
                    scores[i, j] = scores[i, j] / total if j <= i else 0.0
            mixed[a : a + size] = v[a : a + size] @ scores.T
        return np.mean((x + mixed.T @ w_out) ** 2)

    return f
