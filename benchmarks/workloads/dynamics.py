"""Particles and differential equations, written with many tiny arrays."""

import numpy as np

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "loops", argnums, make_args))
    return WORKLOADS[-1]


# Lennard-Jones energy in a periodic box, with a cutoff.


def lennard_jones(positions, box, cutoff):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            d = positions[i] - positions[j]
            d -= box * np.rint(d / box)
            r2 = d @ d
            if r2 < cutoff**2:
                inverse6 = 1.0 / r2**3
                energy += 4.0 * inverse6 * (inverse6 - 1.0)
    return energy


def lattice_args(rng):
    sites = np.indices((5, 5, 5)).reshape(3, -1).T
    return np.ascontiguousarray(1.2 * sites + rng.uniform(-0.1, 0.1, (125, 3))), 6.0, 2.5


w = add(lennard_jones, lattice_args, (0,))


@w.version("jax", "torch", "autograd")
def all_pairs(xp):
    def f(positions, box, cutoff):
        r2 = xp.eye(len(positions)) * box**2
        for k in range(3):
            d = positions[:, k, None] - positions[:, k]
            r2 = r2 + (d - box * xp.round(d / box)) ** 2
        inverse6 = 1.0 / (r2 * r2 * r2)
        return 2.0 * xp.sum(xp.where(r2 < cutoff**2, inverse6 * (inverse6 - 1.0), 0.0))

    return f


def separation(njit):
    @njit(inline="always")
    def between(p, i, j, box):
        x, y, z, per = p[i, 0] - p[j, 0], p[i, 1] - p[j, 1], p[i, 2] - p[j, 2], 1.0 / box
        x, y, z = x - box * np.rint(x * per), y - box * np.rint(y * per), z - box * np.rint(z * per)
        return (x, y, z), x * x + y * y + z * z

    return between


@w.version("numba")
def pairs_numba(njit):
    between = separation(njit)

    @njit
    def f(positions, box, cutoff):
        energy = 0.0
        for i in range(len(positions)):
            for j in range(i):
                r2 = between(positions, i, j, box)[1]
                if r2 < cutoff**2:
                    inverse6 = 1.0 / r2**3
                    energy += 4.0 * inverse6 * (inverse6 - 1.0)
        return energy

    return f


@w.version("hand")
def pairs_hand(njit):
    between = separation(njit)

    @njit
    def f(positions, box, cutoff):
        energy, grad = 0.0, np.zeros_like(positions)
        for i in range(len(positions)):
            for j in range(i):
                d, r2 = between(positions, i, j, box)
                if r2 < cutoff**2:
                    inverse2 = 1.0 / r2
                    inverse6 = inverse2**3
                    energy += 4.0 * inverse6 * (inverse6 - 1.0)
                    g = 24.0 * inverse2 * inverse6 * (1.0 - 2.0 * inverse6)
                    for k in range(3):
                        grad[i, k] += g * d[k]
                        grad[j, k] -= g * d[k]
        return energy, (grad,)

    return f


# Fitting a predator-prey model, by fixed steps and by adaptive ones.


def predator_prey(y, p):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def rk4_fit(y, p, observed, h):
    loss = 0.0
    for t in range(len(observed)):
        k1 = predator_prey(y, p)
        k2 = predator_prey(y + 0.5 * h * k1, p)
        k3 = predator_prey(y + 0.5 * h * k2, p)
        k4 = predator_prey(y + h * k3, p)
        y = y + h / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        loss += np.sum((y - observed[t]) ** 2)
    return loss


def adaptive_steps(y, p, end, tolerance):
    """Bogacki-Shampine 3(2). The step sizes depend on the inputs and are differentiated."""
    t, h = 0.0, 0.01
    k1 = predator_prey(y, p)
    while t < end:
        h = min(h, end - t)
        k2 = predator_prey(y + 0.5 * h * k1, p)
        k3 = predator_prey(y + 0.75 * h * k2, p)
        trial = y + h / 9.0 * (2.0 * k1 + 3.0 * k2 + 4.0 * k3)
        k4 = predator_prey(trial, p)
        error = np.linalg.norm(h / 72.0 * (6.0 * k2 + 8.0 * k3 - 5.0 * k1 - 9.0 * k4))
        if error <= tolerance:
            t, y, k1 = t + h, trial, k4
        h *= min(4.0, max(0.2, 0.9 * (tolerance / error) ** (1.0 / 3.0)))
    return y @ y


def start(rng):
    return rng.uniform(0.95, 1.05, 2), np.array([1.5, 1.0, 1.0, 3.0]) * rng.uniform(0.98, 1.02, 4)


def rates(u, v, p):
    return p[0] * u - p[1] * u * v, p[2] * u * v - p[3] * v


def rk4_step(rates):
    def step(u, v, p, h):
        a1, b1 = rates(u, v, p)
        a2, b2 = rates(u + 0.5 * h * a1, v + 0.5 * h * b1, p)
        a3, b3 = rates(u + 0.5 * h * a2, v + 0.5 * h * b2, p)
        a4, b4 = rates(u + h * a3, v + h * b3, p)
        du, dv = a1 + 2.0 * a2 + 2.0 * a3 + a4, b1 + 2.0 * b2 + 2.0 * b3 + b4
        return u + h / 6.0 * du, v + h / 6.0 * dv

    return step


w = add(rk4_fit, lambda rng: (*start(rng), rng.uniform(1.0, 4.0, (1000, 2)), 0.01), (0, 1))


def rk4_scan(jnp, wrap):
    from jax import lax

    def f(y, p, observed, h):
        def step(y, _):
            return (jnp.stack(rk4_step(rates)(*y, p, h)),) * 2

        return jnp.sum((lax.scan(wrap(step), y, length=len(observed))[1] - observed) ** 2)

    return f


@w.version("jax")
def rk4_stored(jnp):
    return rk4_scan(jnp, lambda step: step)


@w.version("jax")
def rk4_recomputed(jnp):
    import jax

    return rk4_scan(jnp, lambda step: jax.checkpoint(step, prevent_cse=False))


def vector_rates(xp, p):
    growth, coupling = xp.stack([p[0], -p[3]]), xp.stack([-p[1], p[2]])
    if xp.__name__ == "torch":
        return lambda y: y * xp.addcmul(growth, coupling, y.flip(0))
    return lambda y: y * (growth + coupling * y[::-1])


@w.version("torch", "autograd")
def rk4_eager(xp):
    def f(y, p, observed, h):
        half_step, path = vector_rates(xp, 0.5 * h * p), []
        for _ in range(len(observed)):
            k1 = half_step(y)
            k2 = half_step(y + k1)
            k3 = 2.0 * half_step(y + k2)
            y = y + (k1 + 2.0 * k2 + k3 + half_step(y + k3)) / 3.0
            path.append(y)
        return xp.sum((xp.stack(path) - observed) ** 2)

    return f


@w.version("numba")
def rk4_numba(njit):
    step = njit(rk4_step(njit(rates)))

    @njit
    def f(y, p, observed, h):
        u, v, q, loss = y[0], y[1], (p[0], p[1], p[2], p[3]), 0.0
        for t in range(len(observed)):
            u, v = step(u, v, q, h)
            loss += (u - observed[t, 0]) ** 2 + (v - observed[t, 1]) ** 2
        return loss

    return f


@w.version("hand")
def rk4_hand(njit):
    rate = njit(rates)
    step = njit(rk4_step(rate))

    @njit
    def pull(u, v, p, da, db, dp):
        dp = dp[0] + da * u, dp[1] - da * u * v, dp[2] + db * u * v, dp[3] - db * v
        return da * (p[0] - p[1] * v) + db * p[2] * v, db * (p[2] * u - p[3]) - da * p[1] * u, dp

    @njit
    def f(y, params, observed, h):
        p, path = (params[0], params[1], params[2], params[3]), np.empty((len(observed) + 1, 2))
        path[0, 0], path[0, 1] = u, v = y[0], y[1]
        for t in range(len(observed)):
            path[t + 1, 0], path[t + 1, 1] = u, v = step(u, v, p, h)
        loss, du, dv, dp = 0.0, 0.0, 0.0, (0.0, 0.0, 0.0, 0.0)
        for t in range(len(observed) - 1, -1, -1):
            eu, ev = path[t + 1, 0] - observed[t, 0], path[t + 1, 1] - observed[t, 1]
            loss, du, dv = loss + eu**2 + ev**2, du + 2.0 * eu, dv + 2.0 * ev
            u, v = path[t, 0], path[t, 1]
            a, b = rate(u, v, p)
            u2, v2 = u + 0.5 * h * a, v + 0.5 * h * b
            a, b = rate(u2, v2, p)
            u3, v3 = u + 0.5 * h * a, v + 0.5 * h * b
            a, b = rate(u3, v3, p)
            gu, gv = h / 6.0 * du, h / 6.0 * dv
            a4, b4, dp = pull(u + h * a, v + h * b, p, gu, gv, dp)
            a3, b3, dp = pull(u3, v3, p, 2.0 * gu + h * a4, 2.0 * gv + h * b4, dp)
            a2, b2, dp = pull(u2, v2, p, 2.0 * gu + 0.5 * h * a3, 2.0 * gv + 0.5 * h * b3, dp)
            a1, b1, dp = pull(u, v, p, gu + 0.5 * h * a2, gv + 0.5 * h * b2, dp)
            du, dv = du + a4 + a3 + a2 + a1, dv + b4 + b3 + b2 + b1
        return loss, (np.array([du, dv]), np.array(dp))

    return f


w = add(adaptive_steps, lambda rng: (*start(rng), 10.0, 1e-6), (0, 1))


def attempt(rate, y, k1, h):
    k2 = rate(y + 0.5 * h * k1)
    k3 = rate(y + 0.75 * h * k2)
    trial = y + h / 9.0 * (2.0 * k1 + 3.0 * k2 + 4.0 * k3)
    k4 = rate(trial)
    return trial, k4, h / 72.0 * (6.0 * k2 + 8.0 * k3 - 5.0 * k1 - 9.0 * k4)


@w.version("jax", forward=True)  # JAX has no reverse mode for while_loop; there are six inputs
def adaptive_while(jnp):
    from jax import lax

    def f(y, p, end, tolerance):
        rate = vector_rates(jnp, p)

        def step(state):
            t, h, y, k1 = state
            h = jnp.minimum(h, end - t)
            trial, k4, miss = attempt(rate, y, k1, h)
            error = jnp.sqrt(miss[0] ** 2 + miss[1] ** 2)
            good, grow = error <= tolerance, 0.9 * (tolerance / error) ** (1.0 / 3.0)
            t, y, k1 = (jnp.where(good, *pair) for pair in ((t + h, t), (trial, y), (k4, k1)))
            return t, h * jnp.clip(grow, 0.2, 4.0), y, k1

        return jnp.sum(lax.while_loop(lambda s: s[0] < end, step, (0.0, 0.01, y, rate(y)))[2] ** 2)

    return f


@w.version("torch", "autograd")
def adaptive_eager(xp):
    def f(y, p, end, tolerance):
        rate = vector_rates(xp, p)
        t, h, k1 = 0.0, 0.01, rate(y)
        while t < end:
            h = min(h, end - t)
            trial, k4, miss = attempt(rate, y, k1, h)
            error = xp.linalg.norm(miss)
            if error <= tolerance:
                t, y, k1 = t + h, trial, k4
            h = h * min(4.0, max(0.2, 0.9 * (tolerance / error) ** (1.0 / 3.0)))
        return y @ y

    return f


@w.version("numba")
def adaptive_numba(njit):
    rate = njit(rates)

    @njit
    def f(y, params, end, tolerance):
        t, h, u, v, p = 0.0, 0.01, y[0], y[1], (params[0], params[1], params[2], params[3])
        a1, b1 = rate(u, v, p)
        while t < end:
            h = min(h, end - t)
            a2, b2 = rate(u + 0.5 * h * a1, v + 0.5 * h * b1, p)
            a3, b3 = rate(u + 0.75 * h * a2, v + 0.75 * h * b2, p)
            un = u + h / 9.0 * (2.0 * a1 + 3.0 * a2 + 4.0 * a3)
            vn = v + h / 9.0 * (2.0 * b1 + 3.0 * b2 + 4.0 * b3)
            a4, b4 = rate(un, vn, p)
            eu = h / 72.0 * (6.0 * a2 + 8.0 * a3 - 5.0 * a1 - 9.0 * a4)
            ev = h / 72.0 * (6.0 * b2 + 8.0 * b3 - 5.0 * b1 - 9.0 * b4)
            error = np.sqrt(eu * eu + ev * ev)
            if error <= tolerance:
                t, u, v, a1, b1 = t + h, un, vn, a4, b4
            h *= min(4.0, max(0.2, 0.9 * (tolerance / error) ** (1.0 / 3.0)))
        return u * u + v * v

    return f
