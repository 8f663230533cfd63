"""The thirteen cases of Mooncake.jl's comparison between AD tools, at the same sizes.

`published` is gradient time over primal time as that project's CI reported it for Mooncake
and Enzyme, with a warning that the figures are rough. The primal there is compiled Julia
with no call overhead, whereas every call here pays a few hundred nanoseconds or more.
"""

import math

import numpy as np

from benchmarks.workloads import Workload

WORKLOADS = []
ARRAY_TOOLS = ("jax", "torch", "autograd")
LOG_2PI = math.log(2.0 * math.pi)


def add(function, make_args, argnums, **published):
    WORKLOADS.append(Workload(function, "mooncake", argnums, make_args, published))
    return WORKLOADS[-1]


def normals(*shapes):
    return lambda rng: tuple(rng.standard_normal(shape) for shape in shapes)


# Sums, by the library and by a loop that no rule covers.


def accumulate(term, x):
    total = 0.0
    i = 0
    while i < len(x):
        total += term(x[i])
        i += 1
    return total


def sum_1000(x):
    return np.sum(x)


def loop_sum_1000(x):
    return accumulate(lambda v: v, x)


def sum_sin_1000(x):
    return np.sum(np.sin(x))


def loop_sum_sin_1000(x):
    return accumulate(math.sin, x)


def sum_numba(njit):
    @njit
    def f(x):
        total = 0.0
        for i in range(x.size):
            total += x[i]
        return total

    return f


def sum_hand(njit):
    primal = sum_numba(njit)
    return njit(lambda x: (primal(x), (np.ones_like(x),)))


def sum_sin_numba(njit):
    @njit
    def f(x):
        total = 0.0
        for i in range(x.size):
            total += math.sin(x[i])
        return total

    return f


def sum_sin_hand(njit):
    @njit
    def f(x):
        total, dx = 0.0, np.empty_like(x)
        for i in range(x.size):
            total += math.sin(x[i])
            dx[i] = math.cos(x[i])
        return total, (dx,)

    return f


def sum_arrays(xp):
    return xp.sum


def sum_sin_arrays(xp):
    return lambda x: xp.sum(xp.sin(x))


for w in (
    add(sum_1000, normals(1000), (0,), Mooncake=112.0, Enzyme=1.9),
    add(loop_sum_1000, normals(1000), (0,), Mooncake=7.54, Enzyme=0.106),
):
    w.version(*ARRAY_TOOLS)(sum_arrays)
    w.version("numba", reorder=w.function is sum_1000)(sum_numba)
    w.version("hand", reorder=w.function is sum_1000)(sum_hand)

for w in (
    add(sum_sin_1000, normals(1000), (0,), Mooncake=2.46, Enzyme=1.04),
    add(loop_sum_sin_1000, normals(1000), (0,), Mooncake=2.93, Enzyme=1.44),
):
    w.version(*ARRAY_TOOLS)(sum_sin_arrays)
    w.version("numba")(sum_sin_numba)
    w.version("hand")(sum_sin_hand)


# Kronecker products.


def kron_sum(x, y):
    return np.sum(np.kron(x, y))


def kron_view_sum(x, y):
    return kron_sum(x[:20, :20], np.triu(y))


w = add(kron_sum, normals((20, 20), (40, 40)), (0, 1), Mooncake=59.4, Enzyme=11.3)


@w.version(*ARRAY_TOOLS)
def kron_arrays(xp):
    return lambda x, y: xp.sum(xp.outer(xp.ravel(x), xp.ravel(y)))


@w.version("numba", reorder=True)
def kron_numba(njit):
    @njit
    def f(x, y):
        total, flat = 0.0, y.ravel()
        for a in x.ravel():
            for k in range(flat.size):
                total += a * flat[k]
        return total

    return f


@w.version("hand", reorder=True)
def kron_hand(njit):
    @njit
    def f(x, y):
        xs, ys = x.ravel(), y.ravel()
        total, dx, dy = 0.0, np.empty(xs.size), np.zeros(ys.size)
        for i in range(xs.size):
            a, da = xs[i], 0.0
            for k in range(ys.size):
                total += a * ys[k]
                da += ys[k]
                dy[k] += a
            dx[i] = da
        return total, (dx.reshape(x.shape), dy.reshape(y.shape))

    return f


w = add(kron_view_sum, normals((40, 30), (40, 40)), (0, 1), Mooncake=77.1, Enzyme=12.4)


@w.version(*ARRAY_TOOLS)
def kron_view_arrays(xp):
    whole = kron_arrays(xp)
    return lambda x, y: whole(x[:20, :20], xp.triu(y))


@w.version("numba", reorder=True)
def kron_view_numba(njit):
    whole = kron_numba(njit)
    return njit(lambda x, y: whole(x[:20, :20], np.triu(y)))


# One elementwise function, spelled three ways.


def naive_map_sin_cos_exp(x):
    y = np.empty_like(x)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = math.sin(math.cos(math.exp(x[i, j])))
    return y.sum()


def map_sin_cos_exp(x):
    return sum(map(lambda v: math.sin(math.cos(math.exp(v))), x.ravel()))


def broadcast_sin_cos_exp(x):
    return np.sum(np.sin(np.cos(np.exp(x))))


def chain_arrays(xp):
    return lambda x: xp.sum(xp.sin(xp.cos(xp.exp(x))))


def chain_numba(njit):
    @njit
    def f(x):
        total = 0.0
        for v in x.ravel():
            total += math.sin(math.cos(math.exp(v)))
        return total

    return f


def chain_hand(njit):
    @njit
    def f(x):
        total, dx = 0.0, np.empty_like(x)
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                e = math.exp(x[i, j])
                c = math.cos(e)
                total += math.sin(c)
                dx[i, j] = -math.cos(c) * math.sin(e) * e
        return total, (dx,)

    return f


for w in (
    add(naive_map_sin_cos_exp, normals((10, 10)), (0,), Mooncake=3.2, Enzyme=2.8),
    add(map_sin_cos_exp, normals((10, 10)), (0,), Mooncake=4.78, Enzyme=3.44),
    add(broadcast_sin_cos_exp, normals((10, 10)), (0,), Mooncake=4.32, Enzyme=2.88),
):
    w.version(*ARRAY_TOOLS)(chain_arrays)
    w.version("numba")(chain_numba)
    w.version("hand")(chain_hand)


# A two-layer network, differentiated in its weights and its data.


def simple_mlp(w2, w1, y, x):
    hidden = np.maximum(w1 @ x, 0.0)
    return np.sum((y - w2 @ hidden) ** 2)


mlp_args = normals((128, 256), (256, 128), (128, 70), (128, 70))
w = add(simple_mlp, mlp_args, (0, 1, 2, 3), Mooncake=8.41, Enzyme=3.27)


@w.version("jax", "autograd")
def mlp_arrays(xp):
    return lambda w2, w1, y, x: xp.sum((y - w2 @ xp.maximum(w1 @ x, 0.0)) ** 2)


@w.version("torch")
def mlp_torch(torch):
    loss = torch.nn.functional.mse_loss
    return lambda w2, w1, y, x: loss(w2 @ torch.relu(w1 @ x), y, reduction="sum")


@w.version("numba", reorder=True)
def mlp_numba(njit):
    return njit(simple_mlp)


@w.version("hand", reorder=True)
def mlp_hand(njit):
    @njit
    def f(w2, w1, y, x):
        hidden = np.maximum(w1 @ x, 0.0)
        dout = 2.0 * (w2 @ hidden - y)
        dhidden = (w2.T @ dout) * (hidden > 0.0)
        return 0.25 * np.sum(dout**2), (dout @ hidden.T, dhidden @ x.T, -dout, w1.T @ dhidden)

    return f


# Log marginal likelihood of a Gaussian process with a squared-exponential kernel.


def gp_lml(x, y, noise):
    n = len(x)
    cov = np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2) + noise * np.eye(n)
    chol = np.linalg.cholesky(cov)
    z = np.linalg.solve(chol, y)
    return -0.5 * (z @ z) - np.sum(np.log(np.diag(chol))) - 0.5 * n * LOG_2PI


def gp_args(rng):
    x = 0.2 * np.arange(128)
    cov = np.exp(-0.5 * (x[:, None] - x) ** 2) + np.eye(128)
    return x, np.linalg.cholesky(cov) @ rng.standard_normal(128), 1.0


def gp_with(xp, cholesky, solve_lower):
    def f(x, y, noise):
        n = len(x)
        chol = cholesky(xp.exp(-0.5 * (x[:, None] - x[None, :]) ** 2) + noise * xp.eye(n))
        z = solve_lower(chol, y[:, None])
        return -0.5 * xp.sum(z * z) - xp.sum(xp.log(xp.diag(chol))) - 0.5 * n * LOG_2PI

    return f


w = add(gp_lml, gp_args, (0, 1, 2), Mooncake=14.9)


@w.version("jax")
def gp_jax(jnp):
    from jax.scipy.linalg import solve_triangular

    return gp_with(jnp, jnp.linalg.cholesky, lambda a, b: solve_triangular(a, b, lower=True))


@w.version("torch")
def gp_torch(torch):
    solve = torch.linalg.solve_triangular
    return gp_with(torch, torch.linalg.cholesky, lambda a, b: solve(a, b, upper=False))


@w.version("autograd")
def gp_autograd(anp):
    from autograd.scipy.linalg import solve_triangular

    return gp_with(anp, anp.linalg.cholesky, lambda a, b: solve_triangular(a, b, lower=True))


@w.version("numba", reorder=True)
def gp_numba(njit):
    @njit
    def f(x, y, noise):
        n = x.size
        cov = np.empty((n, n))
        for i in range(n):
            for j in range(i):
                cov[i, j] = cov[j, i] = math.exp(-0.5 * (x[i] - x[j]) ** 2)
            cov[i, i] = 1.0 + noise
        chol, z, total = np.linalg.cholesky(cov), np.empty(n), -0.5 * n * LOG_2PI
        for i in range(n):
            rest = y[i]
            for j in range(i):
                rest -= chol[i, j] * z[j]
            z[i] = rest / chol[i, i]
            total -= 0.5 * z[i] ** 2 + math.log(chol[i, i])
        return total

    return f


# Log joint density of 100,000 log-normal observations. Both parameters have a Normal(1, 2)
# prior cut to [0.1, 10], and are given on the unconstrained scale that a sampler works in.

PRIOR_MASS = 0.5 * (math.erf(4.5 / math.sqrt(2.0)) + math.erf(0.45 / math.sqrt(2.0)))
PRIOR_CONSTANT = math.log(9.9 / (2.0 * PRIOR_MASS)) - 0.5 * LOG_2PI


def lognormal_model(theta, data):
    unit = 1.0 / (1.0 + np.exp(-theta))
    params = 0.1 + 9.9 * unit
    prior = np.sum(PRIOR_CONSTANT - (params - 1.0) ** 2 / 8.0 + np.log(unit * (1.0 - unit)))
    mu, sigma = params
    logs = np.log(data)
    terms = -0.5 * ((logs - mu) / sigma) ** 2 - logs - np.log(sigma) - 0.5 * LOG_2PI
    return prior + np.sum(terms)


def lognormal_args(rng):
    return rng.standard_normal(2), rng.lognormal(1.5, 0.5, 100_000)


w = add(lognormal_model, lognormal_args, (0,), Mooncake=7.72)


@w.version("jax", forward=True)
@w.version(*ARRAY_TOOLS)
def lognormal_arrays(xp):
    def f(theta, data):
        unit = 1.0 / (1.0 + xp.exp(-theta))
        params = 0.1 + 9.9 * unit
        prior = xp.sum(PRIOR_CONSTANT - (params - 1.0) ** 2 / 8.0 + xp.log(unit * (1.0 - unit)))
        mu, sigma, logs = params[0], params[1], xp.log(data)
        constant = len(data) * (xp.log(sigma) + 0.5 * LOG_2PI)
        return prior - 0.5 * xp.sum((logs - mu) ** 2) / sigma**2 - xp.sum(logs) - constant

    return f


@w.version("numba", reorder=True)
def lognormal_numba(njit):
    @njit
    def f(theta, data):
        unit = 1.0 / (1.0 + np.exp(-theta))
        params = 0.1 + 9.9 * unit
        total = np.sum(PRIOR_CONSTANT - (params - 1.0) ** 2 / 8.0 + np.log(unit * (1.0 - unit)))
        mu, scale = params[0], 0.5 / params[1] ** 2
        for i in range(data.size):
            v = math.log(data[i])
            total -= scale * (v - mu) ** 2 + v
        return total - data.size * (math.log(params[1]) + 0.5 * LOG_2PI)

    return f


# Four hundred dependent multiplications in one basic block.


def large_single_block(x):
    y, a = x[0], x[1]
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    y = y * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a * a
    return y


def block_args(rng):
    return (np.array([0.9, 0.99]) + rng.uniform(-1e-3, 1e-3, 2),)


w = add(large_single_block, block_args, (0,), Mooncake=3.9, Enzyme=2.24)


@w.version("jax", forward=True)
@w.version(*ARRAY_TOOLS)
def block_as_written(xp):
    return large_single_block


@w.version("numba")
def block_numba(njit):
    return njit(large_single_block)
