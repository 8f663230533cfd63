"""Ten programs of further kinds and spellings, which test how general the compiler is."""

import math

import numpy as np
from scipy import special

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "assorted", argnums, make_args))
    return WORKLOADS[-1]


def swing(angle, length, drag):
    speed = 0.0
    for _ in range(150):
        speed -= 0.02 * (9.81 / length * math.sin(angle) + drag * speed)
        angle += 0.02 * speed
    return angle


def pendulums(lengths, drag, starts, seen):
    ends = np.array([swing(start, length, drag) for start, length in zip(starts, lengths)])
    return np.sqrt(np.mean((ends - seen) ** 2))


w = add(
    pendulums,
    lambda rng: (rng.uniform(1, 2, 500), rng.uniform(0.1, 0.2), *rng.uniform(-1, 1, (2, 500))),
    (0, 1),
)


@w.version("jax")
def pendulums_scan(jnp):
    from jax import lax

    def f(lengths, drag, starts, seen):
        def step(_, state):
            angle, speed = state
            speed = speed - 0.02 * (9.81 / lengths * jnp.sin(angle) + drag * speed)
            return angle + 0.02 * speed, speed

        ends = lax.fori_loop(0, 150, step, (starts, jnp.zeros_like(starts)))[0]
        return jnp.sqrt(jnp.mean((ends - seen) ** 2))

    return f


def nearest_centre(centres, points):
    return np.linalg.norm(points[:, None] - centres[None], axis=-1).min(axis=1).sum()


w = add(nearest_centre, lambda rng: (rng.normal(size=(25, 6)), rng.normal(size=(5003, 6))), (0,))


@w.version("jax")
def nearest_by_products(jnp):
    def f(centres, points):
        squares = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
        return jnp.sqrt(squares.min(axis=1)).sum()

    return f


def kernel_smoother(knots, heights, width, x, y):
    weights = np.exp(-0.5 * (np.subtract.outer(x, knots) / width) ** 2)
    return np.sum(((weights * heights).sum(1) / weights.sum(1) - y) ** 2)


w = add(
    kernel_smoother,
    lambda rng: (*rng.random((2, 150)), rng.uniform(0.1, 0.2), *rng.random((2, 3000))),
    (0, 1, 2),
)


@w.version("jax")
def smoother_by_products(jnp):
    def f(knots, heights, width, x, y):
        weights = jnp.exp(-0.5 * ((x[:, None] - knots) / width) ** 2)
        return jnp.sum((weights @ heights / weights.sum(1) - y) ** 2)

    return f


def radial_velocities(orbit, times, seen):
    period, eccentricity, amplitude = orbit
    misfit = 0.0
    for t, v in zip(times, seen):
        mean = anomaly = 2 * math.pi * t / period
        for _ in range(6):
            error = anomaly - eccentricity * math.sin(anomaly) - mean
            anomaly -= error / (1 - eccentricity * math.cos(anomaly))
        cos = math.cos(anomaly)
        misfit += (amplitude * (cos - eccentricity) / (1 - eccentricity * cos) - v) ** 2
    return misfit


w = add(
    radial_velocities,
    lambda rng: (rng.uniform([9, 0.2, 1], [11, 0.4, 2]), *rng.uniform(0, 50, (2, 3000))),
    (0,),
)


@w.version("jax")
def velocities_at_once(jnp):
    def f(orbit, times, seen):
        period, eccentricity, amplitude = orbit
        mean = anomaly = 2 * math.pi * times / period
        for _ in range(6):
            error = anomaly - eccentricity * jnp.sin(anomaly) - mean
            anomaly -= error / (1 - eccentricity * jnp.cos(anomaly))
        cos = jnp.cos(anomaly)
        return jnp.sum((amplitude * (cos - eccentricity) / (1 - eccentricity * cos) - seen) ** 2)

    return f


def focus(radii, index, heights):
    """The spread of parallel rays behind a row of spherical surfaces."""
    spread = 0.0
    for x, y in heights:
        place, way = np.array([x, y, -1.0]), np.array([0.0, 0.0, 1.0])
        for k, radius in enumerate(radii):
            from_centre = place - np.array([0.0, 0.0, k + radius])
            along = from_centre @ way
            place = (
                place - (along + np.sqrt(along**2 - from_centre @ from_centre + radius**2)) * way
            )
            normal = (place - np.array([0.0, 0.0, k + radius])) / radius
            ratio, cos = index if k % 2 else 1 / index, -normal @ way
            way = ratio * way + (ratio * cos - np.sqrt(1 - ratio**2 * (1 - cos**2))) * normal
        spread += np.sum((place + (30 - place[2]) / way[2] * way)[:2] ** 2)
    return spread


w = add(
    focus,
    lambda rng: (rng.uniform(20, 40, 6), rng.uniform(1.4, 1.6), rng.uniform(-1, 1, (2000, 2))),
    (0, 1),
)


@w.version("jax")
def focus_by_components(jnp):
    def f(radii, index, heights):
        zero = jnp.zeros(len(heights))
        place, way = jnp.stack([*heights.T, zero - 1]), jnp.stack([zero, zero, zero + 1])
        for k, radius in enumerate(radii):
            centre = jnp.array([0.0, 0.0, k + radius])[:, None]
            along, square = ((place - centre) * way).sum(0), ((place - centre) ** 2).sum(0)
            place = place - (along + jnp.sqrt(along**2 - square + radius**2)) * way
            normal = (place - centre) / radius
            ratio, cos = index if k % 2 else 1 / index, -(normal * way).sum(0)
            way = ratio * way + (ratio * cos - jnp.sqrt(1 - ratio**2 * (1 - cos**2))) * normal
        return jnp.sum((place + (30 - place[2]) / way[2] * way)[:2] ** 2)

    return f


def centred(xp, a, axis):
    return 0.5 * (xp.roll(a, -1, axis) - xp.roll(a, 1, axis))


def shallow_step(xp, h, u, v, depth):
    u, v = u - 0.1 * centred(xp, h, 1) + 0.01 * v, v - 0.1 * centred(xp, h, 0) - 0.01 * u
    return h - 0.1 * (centred(xp, (depth + h) * u, 1) + centred(xp, (depth + h) * v, 0)), u, v


def shallow_water(depth, h, steps):
    u = v = np.zeros_like(h)
    for _ in range(steps):
        h, u, v = shallow_step(np, h, u, v, depth)
    return np.sum(h**2)


w = add(
    shallow_water,
    lambda rng: (rng.uniform(1, 2, (90, 130)), rng.normal(0, 0.1, (90, 130)), 60),
    (0, 1),
)


@w.version("jax")
def shallow_scan(jnp):
    from jax import lax

    def f(depth, h, steps):
        start = h, jnp.zeros_like(h), jnp.zeros_like(h)
        return jnp.sum(
            lax.fori_loop(0, steps, lambda _, x: shallow_step(jnp, *x, depth), start)[0] ** 2
        )

    return f


def recurrent_network(recurrent, entry, inputs, targets):
    state, loss = np.zeros(len(recurrent)), 0.0
    for x, y in zip(inputs, targets):
        state = np.tanh(recurrent.dot(state) + entry.dot(x))
        loss += (state[0] - y) ** 2
    return loss


def network_args(rng):
    weights = rng.normal(0, 0.08, (120, 120)), rng.normal(0, 0.3, (120, 12))
    return *weights, rng.normal(size=(300, 12)), rng.normal(size=300)


w = add(recurrent_network, network_args, (0, 1))


@w.version("jax")
def network_scan(jnp):
    from jax import lax

    def f(recurrent, entry, inputs, targets):
        def step(state, drive):
            return (jnp.tanh(recurrent @ state + drive),) * 2

        states = lax.scan(step, jnp.zeros(len(recurrent)), inputs @ entry.T)[1]
        return jnp.sum((states[:, 0] - targets) ** 2)

    return f


def hidden_states(logits, means, series):
    moves, belief = special.log_softmax(logits, axis=1), np.zeros(len(means))
    for y in series:
        belief = special.logsumexp(belief[:, None] + moves, axis=0) - 0.5 * (y - means) ** 2
    return special.logsumexp(belief)


w = add(
    hidden_states,
    lambda rng: (rng.normal(size=(12, 12)), rng.normal(size=12), rng.normal(size=800)),
    (0, 1),
)


@w.version("jax")
def hidden_scan(jnp):
    from jax import lax, nn

    def f(logits, means, series):
        moves = nn.log_softmax(logits, axis=1)

        def step(belief, y):
            return nn.logsumexp(belief[:, None] + moves, axis=0) - 0.5 * (y - means) ** 2, None

        return nn.logsumexp(lax.scan(step, jnp.zeros(len(means)), series)[0])

    return f


def spinodal_step(xp, c, stiffness):
    k2 = (2 * np.pi) ** 2 * (np.fft.fftfreq(64)[:, None] ** 2 + np.fft.rfftfreq(96) ** 2)
    spectrum = xp.fft.rfft2(c) - 0.1 * k2 * xp.fft.rfft2(c**3 - c)
    return xp.fft.irfft2(spectrum / (1 + 0.1 * stiffness * k2**2))


def spinodal(c, stiffness):
    for _ in range(30):
        c = spinodal_step(np, c, stiffness)
    return c.var()


w = add(spinodal, lambda rng: (rng.normal(0, 0.3, (64, 96)), rng.uniform(0.4, 0.6)), (0, 1))


@w.version("jax")
def spinodal_scan(jnp):
    from jax import lax

    return lambda c, s: lax.fori_loop(0, 30, lambda _, c: spinodal_step(jnp, c, s), c).var()


def compositions(xp, gammaln, effects, x, counts):
    """The log likelihood of a Dirichlet-multinomial regression."""
    alpha = xp.exp(x @ effects)
    whole = alpha.sum(axis=1)
    parts = gammaln(alpha + counts) - gammaln(alpha)
    return parts.sum() + xp.sum(gammaln(whole) - gammaln(whole + counts.sum(axis=1)))


def microbiome(effects, x, counts):
    return compositions(np, special.gammaln, effects, x, counts)


def microbiome_args(rng):
    return rng.normal(0, 0.3, (5, 30)), rng.normal(size=(1000, 5)), rng.poisson(4.0, (1000, 30))


w = add(microbiome, microbiome_args, (0,))


@w.version("jax")
def microbiome_library(jnp):
    from jax.scipy.special import gammaln

    return lambda *args: compositions(jnp, gammaln, *args)
