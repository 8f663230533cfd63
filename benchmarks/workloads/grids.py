"""Finite-difference solvers: time steps and sweeps that write into arrays in place."""

import numpy as np

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "loops", argnums, make_args))
    return WORKLOADS[-1]


def framed(xp, inner):
    """`inner` with a border of zeros, for PyTorch or autograd."""
    if xp.__name__ == "torch":
        return xp.nn.functional.pad(inner, (1, 1) * inner.ndim)
    return xp.pad(inner, 1, "constant")


# Explicit heat equation with a conductivity field.


def heat_2d(u, kappa, target, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += kappa * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        )
    return np.sum((u - target) ** 2)


def heat_args(rng):
    return rng.random((96, 96)), rng.uniform(0.05, 0.2, (94, 94)), rng.random((96, 96)), 100


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


w = add(heat_2d, heat_args, (0, 1))


@w.version("jax")
def heat_padded(jnp):
    from jax import lax

    def f(u, kappa, target, steps):
        u = lax.fori_loop(0, steps, lambda _, u: u + jnp.pad(kappa * laplacian(u), 1), u)
        return jnp.sum((u - target) ** 2)

    return f


@w.version("jax")
def heat_flat(jnp):
    from jax import lax

    def f(u, kappa, target, steps):
        n, k = u.shape[1], jnp.pad(kappa, 1).ravel()

        def step(_, u):
            p = jnp.pad(u, n)
            around = p[2 * n :] + p[: -2 * n] + p[n + 1 : 1 - n] + p[n - 1 : -n - 1]
            return u + k * (around - 4.0 * u)

        return jnp.sum((lax.fori_loop(0, steps, step, u.ravel()) - target.ravel()) ** 2)

    return f


@w.version("torch", "autograd")
def heat_eager(xp):
    def f(u, kappa, target, steps):
        for _ in range(steps):
            u = u + framed(xp, kappa * laplacian(u))
        return xp.sum((u - target) ** 2)

    return f


def heat_step(njit):
    @njit
    def step(u, kappa, lap):
        rows, cols = kappa.shape
        for i in range(rows):
            for j in range(cols):
                around = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j]
                lap[i, j] = around - 4.0 * u[i + 1, j + 1]
        for i in range(rows):
            for j in range(cols):
                u[i + 1, j + 1] += kappa[i, j] * lap[i, j]

    return step


@w.version("numba")
def heat_numba(njit):
    step = heat_step(njit)

    @njit
    def f(u, kappa, target, steps):
        lap = np.empty_like(kappa)
        for _ in range(steps):
            step(u, kappa, lap)
        return np.sum((u - target) ** 2)

    return f


@w.version("hand")
def heat_hand(njit):
    step = heat_step(njit)

    @njit
    def f(u, kappa, target, steps):
        rows, cols = kappa.shape
        laps = np.empty((steps, rows, cols))
        for t in range(steps):
            step(u, kappa, laps[t])
        du, dkappa, g = 2.0 * (u - target), np.zeros_like(kappa), np.zeros((rows + 4, cols + 4))
        for t in range(steps - 1, -1, -1):
            lap = laps[t]
            for i in range(rows):
                for j in range(cols):
                    dkappa[i, j] += lap[i, j] * du[i + 1, j + 1]
                    g[i + 2, j + 2] = kappa[i, j] * du[i + 1, j + 1]
            for i in range(rows + 2):
                for j in range(cols + 2):
                    around = g[i + 2, j + 1] + g[i, j + 1] + g[i + 1, j + 2] + g[i + 1, j]
                    du[i, j] += around - 4.0 * g[i + 1, j + 1]
        return np.sum((u - target) ** 2), (du, dkappa)

    return f


# Gauss-Seidel sweeps for Poisson's equation: each cell needs the one just written.


def gauss_seidel(u, source, sweeps):
    rows, cols = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, cols - 1):
                u[i, j] = 0.25 * (
                    u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + source[i, j] + u[i, j - 1]
                )
    return np.sum(u**2)


def seidel_args(rng):
    return rng.random((64, 64)), 0.1 * rng.standard_normal((64, 64)), 10


def row_operator(n):
    """The recurrence along a row is linear: this maps its inputs to the new row."""
    lag = np.arange(n)[:, None] - np.arange(n)
    matrix = np.tril(0.25 ** (np.abs(lag) + 1.0))
    matrix[:, 0] *= 4.0
    matrix[-1] = np.eye(n)[-1]
    return matrix


w = add(gauss_seidel, seidel_args, (0, 1))


@w.version("jax")
def seidel_by_rows(jnp):
    from jax import lax

    def f(u, source, sweeps):
        solve = row_operator(u.shape[1])
        from_above = solve * np.pad(np.ones(len(solve) - 2), 1)

        def row(above, rest):
            return (from_above @ above + rest,) * 2

        def sweep(_, u):
            known = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
            known = jnp.hstack([u[1:-1, :1], known, u[1:-1, -1:]])
            return u.at[1:-1].set(lax.scan(row, u[0], known @ solve.T)[1])

        return jnp.sum(lax.fori_loop(0, sweeps, sweep, u) ** 2)

    return f


@w.version("jax")
def seidel_by_cells(jnp):
    from jax import lax

    def f(u, source, sweeps):
        def row(above, inputs):
            edge, known = inputs
            return (lax.scan(lambda left, k: (0.25 * (k + left),) * 2, edge, above + known)[1],) * 2

        def sweep(_, u):
            known = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
            return u.at[1:-1, 1:-1].set(lax.scan(row, u[0, 1:-1], (u[1:-1, 0], known))[1])

        return jnp.sum(lax.fori_loop(0, sweeps, sweep, u) ** 2)

    return f


@w.version("torch", "autograd")
def seidel_eager(xp):
    convert = xp.as_tensor if xp.__name__ == "torch" else np.asarray

    def f(u, source, sweeps):
        solve = convert(row_operator(u.shape[1]))
        from_above = solve * framed(xp, xp.ones(len(solve) - 2))
        for _ in range(sweeps):
            known = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
            rows = [u[0]]
            for rest in xp.concatenate([u[1:-1, :1], known, u[1:-1, -1:]], 1) @ solve.T:
                rows.append(from_above @ rows[-1] + rest)
            u = xp.stack([*rows, u[-1]])
        return xp.sum(u**2)

    return f


@w.version("numba")
def seidel_numba(njit):
    return njit(gauss_seidel)


@w.version("hand")
def seidel_hand(njit):
    primal = njit(gauss_seidel)

    @njit
    def f(u, source, sweeps):
        value = primal(u, source, sweeps)
        rows, cols = u.shape
        du, dsource = 2.0 * u, np.zeros_like(source)
        for _ in range(sweeps):
            for i in range(rows - 2, 0, -1):
                g = 0.0
                for j in range(cols - 2, 0, -1):
                    g = 0.25 * (du[i, j] + g)
                    du[i, j] = 0.0
                    du[i - 1, j] += g
                    du[i + 1, j] += g
                    du[i, j + 1] += g
                    dsource[i, j] += g
                du[i, 0] += g
        return value, (du, dsource)

    return f


# Waveform inversion in one dimension: the misfit at the receivers, by wave speed.


def wave_1d(speed, wavelet, observed, receivers, source):
    n = len(speed)
    courant2 = (0.4 * speed[1:-1]) ** 2
    before, now, after = np.zeros(n), np.zeros(n), np.zeros(n)
    misfit = 0.0
    for t in range(len(wavelet)):
        curvature = now[2:] - 2.0 * now[1:-1] + now[:-2]
        after[1:-1] = 2.0 * now[1:-1] - before[1:-1] + courant2 * curvature
        after[source] += wavelet[t]
        misfit += 0.5 * np.sum((after[receivers] - observed[t]) ** 2)
        before, now, after = now, after, before
    return misfit


def wave_args(rng):
    phase = ((np.arange(1000) - 60.0) / 15.0) ** 2
    wavelet = (1.0 - 2.0 * phase) * np.exp(-phase)
    observed = rng.standard_normal((1000, 8))
    return rng.uniform(1.4, 1.6, 400), wavelet, observed, np.arange(25, 400, 50), 200


w = add(wave_1d, wave_args, (0, 1))


@w.version("jax")
def wave_scan(jnp):
    from jax import lax

    def f(speed, wavelet, observed, receivers, source):
        n = len(speed)
        courant2, spike = jnp.pad((0.4 * speed[1:-1]) ** 2, 1), np.eye(n)[source]

        def step(state, push):
            before, now = state
            wide = jnp.pad(now, 1)
            after = 2.0 * now - before + courant2 * (wide[2:] - 2.0 * now + wide[:-2])
            after += push * spike
            return (now, after), after.at[receivers].get(mode="promise_in_bounds")

        traces = lax.scan(step, (jnp.zeros(n), jnp.zeros(n)), wavelet)[1]
        return 0.5 * jnp.sum((traces - observed) ** 2)

    return f


@w.version("jax")
def wave_history(jnp):
    from jax import lax

    def f(speed, wavelet, observed, receivers, source):
        n = len(speed)
        courant2 = jnp.pad((0.4 * speed[1:-1]) ** 2, 1)

        def step(state, push):
            before, now = state
            wide = jnp.pad(now, 1)
            after = 2.0 * now - before + courant2 * (wide[2:] - 2.0 * now + wide[:-2])
            after = after.at[source].add(push)
            return (now, after), after

        history = lax.scan(step, (jnp.zeros(n), jnp.zeros(n)), wavelet)[1]
        return 0.5 * jnp.sum((history[:, receivers] - observed) ** 2)

    return f


@w.version("torch", "autograd")
def wave_eager(xp):
    def f(speed, wavelet, observed, receivers, source):
        n = len(speed)
        courant2, spike = (0.4 * speed[1:-1]) ** 2, xp.eye(n)[source]
        fields = [xp.zeros(n), xp.zeros(n)]
        for push in wavelet:
            before, now = fields[-2:]
            bend = framed(xp, courant2 * (now[2:] - 2.0 * now[1:-1] + now[:-2]))
            fields.append(2.0 * now - before + bend + push * spike)
        return 0.5 * xp.sum((xp.stack(fields[2:])[:, receivers] - observed) ** 2)

    return f


@w.version("numba")
def wave_numba(njit):
    @njit
    def f(speed, wavelet, observed, receivers, source):
        n, misfit = speed.size, 0.0
        courant2 = (0.4 * speed[1:-1]) ** 2
        before, now = np.zeros(n), np.zeros(n)
        for t in range(wavelet.size):
            for i in range(n - 2):
                curvature = now[i + 2] - 2.0 * now[i + 1] + now[i]
                before[i + 1] = 2.0 * now[i + 1] - before[i + 1] + courant2[i] * curvature
            before, now = now, before
            now[source] += wavelet[t]
            for r in range(receivers.size):
                misfit += 0.5 * (now[receivers[r]] - observed[t, r]) ** 2
        return misfit

    return f


@w.version("hand")
def wave_hand(njit):
    @njit
    def advance(before, now, courant2, curvature):
        for i in range(courant2.size):
            curvature[i] = bend = now[i + 2] - 2.0 * now[i + 1] + now[i]
            before[i + 1] = 2.0 * now[i + 1] - before[i + 1] + courant2[i] * bend

    @njit
    def retreat(later, adjoint, courant2, curvature, g, dspeed):
        for i in range(courant2.size):
            dspeed[i + 1] += curvature[i] * adjoint[i + 1]
            g[i + 1] = courant2[i] * adjoint[i + 1]
        for i in range(courant2.size):
            later[i + 1] = 2.0 * (adjoint[i + 1] - g[i + 1]) - later[i + 1] + g[i + 2] + g[i]

    @njit
    def f(speed, wavelet, observed, receivers, source):
        n, steps, misfit = speed.size, wavelet.size, 0.0
        courant2 = (0.4 * speed[1:-1]) ** 2
        u, curvatures = np.zeros((2, n)), np.empty((steps, n - 2))
        residuals = np.empty_like(observed)
        for t in range(steps):
            advance(u[t % 2], u[1 - t % 2], courant2, curvatures[t])
            u[t % 2, source] += wavelet[t]
            for r in range(receivers.size):
                residuals[t, r] = u[t % 2, receivers[r]] - observed[t, r]
                misfit += 0.5 * residuals[t, r] ** 2
        du, g, dspeed, dwavelet = np.zeros((2, n)), np.zeros(n), np.zeros(n), np.empty(steps)
        for t in range(steps - 1, -1, -1):
            for r in range(receivers.size):
                du[t % 2, receivers[r]] += residuals[t, r]
            dwavelet[t] = du[t % 2, source]
            retreat(du[1 - t % 2], du[t % 2], courant2, curvatures[t], g, dspeed)
        return misfit, (0.32 * speed * dspeed, dwavelet)

    return f


# Implicit steps of a nonlinear diffusion, each a tridiagonal solve by Thomas's algorithm.


def solve_tridiagonal(lower, diagonal, upper, rhs):
    n = len(rhs)
    c, x = np.empty(n), np.empty(n)
    c[0] = upper[0] / diagonal[0]
    x[0] = rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (rhs[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def thomas_diffusion(u, diffusivity, target, steps):
    for _ in range(steps):
        r = diffusivity * (1.0 + u**2)
        u = solve_tridiagonal(-r, 1.0 + 2.0 * r, -r, u)
    return np.sum((u - target) ** 2)


def thomas_args(rng):
    return rng.random(128), rng.uniform(0.2, 0.6, 128), rng.random(128), 100


w = add(thomas_diffusion, thomas_args, (0, 1))


@w.version("jax")
def thomas_lapack(jnp):
    from jax import lax

    def f(u, diffusivity, target, steps):
        def step(_, u):
            r = diffusivity * (1.0 + u**2)
            lower, upper = (-r).at[0].set(0.0), (-r).at[-1].set(0.0)
            return lax.linalg.tridiagonal_solve(lower, 1.0 + 2.0 * r, upper, u[:, None])[:, 0]

        return jnp.sum((lax.fori_loop(0, steps, step, u) - target) ** 2)

    return f


@w.version("jax")
def thomas_scans(jnp):
    from jax import lax

    def eliminate(last, inputs):
        r, rhs = inputs
        pivot = 1.0 + 2.0 * r + r * last[0]
        return ((-r / pivot, (rhs + r * last[1]) / pivot),) * 2

    def f(u, diffusivity, target, steps):
        def step(_, u):
            rows = lax.scan(eliminate, (0.0, 0.0), (diffusivity * (1.0 + u**2), u))[1]
            return lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, 0.0, rows, reverse=True)[1]

        return jnp.sum((lax.fori_loop(0, steps, step, u) - target) ** 2)

    return f


@w.version("torch", "autograd")
def thomas_dense(xp):
    def f(u, diffusivity, target, steps):
        identity, beside = xp.eye(len(u)), xp.diag(xp.ones(len(u) - 1), 1)
        stiffness = 2.0 * identity - beside - beside.T
        for _ in range(steps):
            u = xp.linalg.solve(identity + (diffusivity * (1.0 + u**2))[:, None] * stiffness, u)
        return xp.sum((u - target) ** 2)

    return f


@w.version("numba")
def thomas_numba(njit):
    solve = njit(solve_tridiagonal)

    @njit
    def f(u, diffusivity, target, steps):
        for _ in range(steps):
            r = diffusivity * (1.0 + u**2)
            u = solve(-r, 1.0 + 2.0 * r, -r, u)
        return np.sum((u - target) ** 2)

    return f


@w.version("hand")
def thomas_hand(njit):
    @njit
    def f(u, diffusivity, target, steps):
        n = u.size
        us, inverses = np.zeros((steps + 1, n + 2)), np.empty((steps, n))
        us[0, 1:-1] = u
        r = np.empty(n)
        for t in range(steps):
            old, new, inverse, c, x = us[t], us[t + 1], inverses[t], 0.0, 0.0
            for i in range(n):
                r[i] = diffusivity[i] * (1.0 + old[i + 1] ** 2)
                inverse[i] = 1.0 / (1.0 + 2.0 * r[i] - r[i] * c)
                c = r[i] * inverse[i]
                new[i + 1] = x = (old[i + 1] + r[i] * x) * inverse[i]
            for i in range(n - 2, -1, -1):
                new[i + 1] = x = new[i + 1] + r[i] * inverse[i] * x
        error = us[steps, 1:-1] - target
        du, ddiffusivity = 2.0 * error, np.zeros(n)
        for t in range(steps - 1, -1, -1):  # solve with the transposed factors
            old, new, inverse, carry = us[t], us[t + 1], inverses[t], 0.0
            for i in range(n):
                r[i] = diffusivity[i] * (1.0 + old[i + 1] ** 2)
                du[i] += carry
                carry = r[i] * inverse[i] * du[i]
            carry = 0.0
            for i in range(n - 1, -1, -1):
                g = (du[i] + carry) * inverse[i]
                carry = r[i] * g
                dr = g * (new[i] - 2.0 * new[i + 1] + new[i + 2])
                ddiffusivity[i] += dr * (1.0 + old[i + 1] ** 2)
                du[i] = g + 2.0 * dr * diffusivity[i] * old[i + 1]
        return np.sum(error**2), (du, ddiffusivity)

    return f


# A hand-written Cholesky factorisation. The peers call LAPACK, as their users would.


def cholesky_in_place(a, weights):
    n = len(a)
    for j in range(n):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, n):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sum(np.tril(a) * weights)


def cholesky_args(rng):
    root = rng.standard_normal((100, 100))
    return root @ root.T / 100.0 + np.eye(100), rng.standard_normal((100, 100))


w = add(cholesky_in_place, cholesky_args, (0,))


@w.version("jax", "torch", "autograd")
def cholesky_lapack(xp):
    return lambda a, weights: xp.sum(xp.linalg.cholesky(xp.tril(a) + xp.tril(a, -1).T) * weights)


@w.version("numba", reorder=True)
def cholesky_numba(njit):
    @njit
    def f(a, weights):
        n, total = len(a), 0.0
        for j in range(n):
            for i in range(j, n):
                rest = a[i, j]
                for k in range(j):
                    rest -= a[i, k] * a[j, k]
                a[i, j] = np.sqrt(rest) if i == j else rest / a[j, j]
                total += a[i, j] * weights[i, j]
        return total

    return f


@w.version("hand", reorder=True)
def cholesky_hand(njit):
    primal = cholesky_numba(njit)

    @njit
    def f(a, weights):
        value, da, n = primal(a, weights), np.tril(weights), len(a)
        for j in range(n - 1, -1, -1):
            inverse = 1.0 / a[j, j]
            for i in range(j + 1, n):
                da[i, j] = g = da[i, j] * inverse
                da[j, j] -= g * a[i, j]
                for k in range(j):
                    da[i, k] -= g * a[j, k]
                for k in range(j):
                    da[j, k] -= g * a[i, k]
            da[j, j] = g = 0.5 * da[j, j] * inverse
            for k in range(j):
                da[j, k] -= 2.0 * g * a[j, k]
        return value, (da,)

    return f
