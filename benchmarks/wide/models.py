"""Models: likelihoods, Monte Carlo, objects, sorted and masked data, and generated code."""

import numpy as np
from scipy import special, stats

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "wide", argnums, make_args))
    return WORKLOADS[-1]


def overdispersed_counts(beta, effects, scales, x, site, counts):
    """The log posterior of a zero-inflated negative binomial regression with site effects."""
    size, spread, absent = np.exp(scales[0]), np.exp(scales[1]), special.ndtr(scales[2])
    mean = np.exp(x @ beta + effects[site])
    present = np.log1p(-absent) + stats.nbinom.logpmf(counts, size, size / (size + mean))
    likelihood = np.where(counts == 0, np.logaddexp(np.log(absent), present), present)
    prior = stats.norm.logpdf(effects, 0.0, spread).sum() + stats.t.logpdf(beta, 4, scale=2.5).sum()
    return likelihood.sum() + prior + stats.gamma.logpdf(size, 2.5, scale=3.0)


def count_args(rng):
    unknowns = rng.normal(0.0, 0.2, 6), rng.normal(0.5, 0.3, 200), rng.normal([1, -1, -1], 0.1)
    data = rng.standard_normal((20_000, 6)), rng.integers(0, 200, 20_000), rng.poisson(2.0, 20_000)
    return *unknowns, *data


w = add(overdispersed_counts, count_args, (0, 1, 2))


@w.version("jax")
def counts_library(jnp):
    from jax.scipy import special, stats

    def f(beta, effects, scales, x, site, counts):
        size, spread, absent = jnp.exp(scales[0]), jnp.exp(scales[1]), special.ndtr(scales[2])
        mean = jnp.exp(x @ beta + effects[site])
        present = jnp.log1p(-absent) + stats.nbinom.logpmf(counts, size, size / (size + mean))
        likelihood = jnp.where(counts == 0, jnp.logaddexp(jnp.log(absent), present), present)
        prior = stats.norm.logpdf(effects, 0.0, spread).sum()
        prior += stats.t.logpdf(beta, 4, scale=2.5).sum()
        return likelihood.sum() + prior + stats.gamma.logpdf(size, 2.5, scale=3.0)

    return f


def heston_asian(parameters, paths, steps, seed):
    """The price of an Asian call under stochastic volatility, by simulation."""
    spot, v0, kappa, theta, xi, rho = parameters
    rng, dt = np.random.default_rng(seed), 1.0 / steps
    price, variance, average = np.full(paths, spot), np.full(paths, v0), np.zeros(paths)
    for _ in range(steps):
        z1 = rng.standard_normal(paths)
        z2 = rho * z1 + np.sqrt(1 - rho**2) * rng.standard_normal(paths)
        volatility = np.sqrt(np.maximum(variance, 1e-8) * dt)
        price = price * np.exp((0.03 - 0.5 * variance) * dt + volatility * z1)
        variance = variance + kappa * (theta - variance) * dt + xi * volatility * z2
        average += price / steps
    return np.exp(-0.03) * np.mean(np.maximum(average - 100.0, 0.0))


def option_args(rng):
    typical = np.array([100.0, 0.09, 3.0, 0.09, 0.2, -0.6])
    return typical * rng.uniform(0.95, 1.05, 6), 2000, 100, 7


w = add(heston_asian, option_args, (0,))


@w.version("jax")
def heston_scan(jnp):
    import jax

    def f(parameters, paths, steps, seed):
        spot, v0, kappa, theta, xi, rho = parameters
        dt, shape = 1.0 / steps, (steps, 2, paths)
        noise = jax.pure_callback(  # NumPy's stream, drawn again by every call
            lambda: np.random.default_rng(seed).standard_normal(shape),
            jax.ShapeDtypeStruct(shape, float),
        )

        def step(state, z):
            price, variance, total = state
            z2 = rho * z[0] + jnp.sqrt(1 - rho**2) * z[1]
            volatility = jnp.sqrt(jnp.maximum(variance, 1e-8) * dt)
            price *= jnp.exp((0.03 - 0.5 * variance) * dt + volatility * z[0])
            variance += kappa * (theta - variance) * dt + xi * volatility * z2
            return (price, variance, total + price), None

        start = jnp.full(paths, spot), jnp.full(paths, v0), jnp.zeros(paths)
        total = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), start, noise)[0][2]
        return np.exp(-0.03) * jnp.mean(jnp.maximum(total / steps - 100.0, 0.0))

    return f


class Body:
    """A point mass that remembers where it has been."""

    def __init__(self, mass, position, velocity):
        self.mass, self.position, self.velocity = mass, position.copy(), velocity.copy()
        self.force = np.zeros(3)
        self.track = []

    def attract(self, other):
        d = other.position - self.position
        pull = self.mass * other.mass * d / (d @ d + 1e-2) ** 1.5
        self.force += pull
        other.force -= pull

    def move(self, dt):
        self.velocity = self.velocity + dt * self.force / self.mass
        self.position = self.position + dt * self.velocity
        self.force = np.zeros(3)
        self.track.append(self.position)


def star_cluster(masses, positions, velocities, observed):
    """The misfit of the tracks of a few stars, each of which is an object."""
    bodies = [Body(m, x, v) for m, x, v in zip(masses, positions, velocities)]
    for _ in range(len(observed)):
        for i, body in enumerate(bodies):
            for other in bodies[i + 1 :]:
                body.attract(other)
        for body in bodies:
            body.move(0.002)
    return sum(np.sum((np.array(b.track) - observed[:, i]) ** 2) for i, b in enumerate(bodies))


def cluster_args(rng):
    state = rng.normal(0.0, 2.0, (10, 3)), rng.normal(0.0, 0.5, (10, 3))
    return rng.uniform(0.5, 1.5, 10), *state, rng.standard_normal((1200, 10, 3))


w = add(star_cluster, cluster_args, (0, 1, 2))


@w.version("jax")
def cluster_scan(jnp):
    from jax import lax

    def f(masses, positions, velocities, observed):
        def step(state, _):
            x, v = state
            d = x - x[:, None]
            pull = masses * lax.rsqrt(jnp.sum(d * d, -1) + 1e-2) ** 3
            v += 0.002 * jnp.sum(pull[..., None] * d, 1)
            x += 0.002 * v
            return (x, v), x

        tracks = lax.scan(step, (positions, velocities), length=len(observed))[1]
        return jnp.sum((tracks - observed) ** 2)

    return f


def stratified_cox(beta, x, time, died, hospital):
    """Cox's partial likelihood, with a baseline hazard for each hospital."""
    loglik = 0.0
    for h in np.unique(hospital):
        here = hospital == h
        order = np.argsort(-time[here])
        risk = (x[here] @ beta)[order]
        at_risk = np.cumsum(np.exp(risk))
        events = died[here][order] == 1
        loglik += np.sum(risk[events] - np.log(at_risk[events]))
    return -loglik


def survival_args(rng):
    n = 20_000
    patients = rng.standard_normal((n, 8)), rng.exponential(1.0, n), rng.integers(0, 2, n)
    return rng.normal(0.0, 0.2, 8), *patients, rng.integers(0, 12, n)


w = add(stratified_cox, survival_args, (0,))


@w.version("jax")
def cox_one_sort(jnp):
    from jax import lax

    def f(beta, x, time, died, hospital):
        order = jnp.argsort(hospital - time / (2 * time.max()), stable=False)
        risk, group = (x @ beta)[order], hospital[order]
        first = lax.cummax(jnp.where(group != jnp.roll(group, 1), jnp.arange(len(x)), 0))
        running = jnp.cumsum(jnp.exp(risk))
        at_risk = running - jnp.pad(running, (1, 0))[first]
        return -jnp.sum(died[order] * (risk - jnp.log(at_risk)))

    return f


# Two reactants and two products for each reaction; 30 stands for none.
REACTIONS = [
    (7, 18, 17, 30), (19, 30, 20, 30), (0, 30, 26, 15), (7, 6, 22, 15), (17, 15, 12, 20),
    (7, 20, 4, 27), (12, 23, 0, 21), (5, 24, 18, 30), (0, 26, 27, 8), (23, 29, 28, 12),
    (29, 13, 12, 23), (14, 29, 4, 30), (1, 30, 15, 6), (21, 13, 24, 20), (13, 16, 26, 12),
    (17, 18, 13, 7), (21, 30, 0, 27), (19, 21, 22, 5), (10, 17, 28, 18), (22, 20, 6, 26),
    (8, 9, 3, 2), (20, 15, 2, 11), (13, 30, 4, 0), (24, 30, 27, 30), (19, 24, 1, 12),
    (10, 17, 28, 29), (16, 30, 1, 30), (3, 19, 17, 1), (13, 30, 19, 30), (1, 27, 10, 11),
    (28, 27, 12, 14), (12, 20, 27, 19), (3, 30, 25, 16), (20, 23, 22, 7), (13, 8, 16, 9),
    (0, 25, 13, 30), (12, 30, 18, 30), (20, 10, 14, 11), (11, 19, 22, 8), (0, 30, 1, 30),
    (11, 30, 20, 14), (19, 30, 5, 30), (24, 30, 27, 19), (25, 12, 3, 24), (18, 21, 23, 30),
    (7, 30, 25, 8), (5, 21, 13, 20), (3, 19, 10, 21), (14, 30, 27, 30), (23, 20, 6, 28),
    (8, 30, 25, 30), (6, 10, 25, 26), (5, 27, 8, 10), (20, 2, 25, 30), (4, 13, 9, 16),
    (8, 14, 11, 30), (13, 18, 1, 30), (6, 0, 15, 26), (16, 13, 17, 29), (1, 23, 14, 26),
    (23, 16, 9, 30), (7, 27, 2, 18), (3, 30, 7, 30), (25, 30, 16, 30), (28, 30, 18, 30),
    (23, 30, 5, 16), (21, 0, 16, 30), (29, 30, 3, 30), (27, 17, 15, 25), (11, 7, 6, 3),
    (26, 3, 5, 7), (29, 28, 25, 4), (0, 15, 20, 18), (1, 30, 8, 7), (16, 13, 1, 30),
    (26, 0, 27, 1), (1, 3, 2, 15), (27, 22, 2, 16), (10, 5, 2, 30), (12, 30, 9, 11),
    (10, 13, 3, 4), (22, 30, 12, 30), (5, 1, 11, 14), (25, 17, 12, 20), (19, 28, 13, 30),
    (15, 24, 22, 30), (22, 30, 14, 0), (17, 30, 22, 30), (13, 30, 4, 30), (10, 11, 28, 17),
    (8, 30, 14, 30), (26, 23, 21, 27), (25, 12, 21, 3), (18, 17, 3, 25), (0, 15, 4, 7),
    (1, 30, 2, 30), (28, 30, 5, 30), (26, 27, 3, 0), (21, 15, 26, 22), (18, 30, 25, 30),
    (24, 30, 16, 22), (17, 23, 3, 29), (17, 30, 27, 30), (2, 30, 5, 20), (19, 30, 24, 12),
    (19, 12, 11, 30), (2, 12, 16, 7), (13, 26, 23, 30), (18, 24, 21, 29), (15, 4, 20, 12),
    (4, 5, 3, 15), (29, 22, 16, 14), (27, 5, 4, 8), (4, 18, 16, 10), (27, 30, 17, 24),
    (22, 27, 13, 19), (18, 8, 28, 30), (8, 30, 25, 12), (18, 11, 7, 10), (27, 4, 13, 22),
]  # fmt: skip


def production(c, k):
    """The net rate of each species, as a mechanism generator writes it from REACTIONS."""
    r0 = k[0] * c[7] * c[18]
    r1 = k[1] * c[19]
    r2 = k[2] * c[0]
    r3 = k[3] * c[7] * c[6]
    r4 = k[4] * c[17] * c[15]
    r5 = k[5] * c[7] * c[20]
    r6 = k[6] * c[12] * c[23]
    r7 = k[7] * c[5] * c[24]
    r8 = k[8] * c[0] * c[26]
    r9 = k[9] * c[23] * c[29]
    r10 = k[10] * c[29] * c[13]
    r11 = k[11] * c[14] * c[29]
    r12 = k[12] * c[1]
    r13 = k[13] * c[21] * c[13]
    r14 = k[14] * c[13] * c[16]
    r15 = k[15] * c[17] * c[18]
    r16 = k[16] * c[21]
    r17 = k[17] * c[19] * c[21]
    r18 = k[18] * c[10] * c[17]
    r19 = k[19] * c[22] * c[20]
    r20 = k[20] * c[8] * c[9]
    r21 = k[21] * c[20] * c[15]
    r22 = k[22] * c[13]
    r23 = k[23] * c[24]
    r24 = k[24] * c[19] * c[24]
    r25 = k[25] * c[10] * c[17]
    r26 = k[26] * c[16]
    r27 = k[27] * c[3] * c[19]
    r28 = k[28] * c[13]
    r29 = k[29] * c[1] * c[27]
    r30 = k[30] * c[28] * c[27]
    r31 = k[31] * c[12] * c[20]
    r32 = k[32] * c[3]
    r33 = k[33] * c[20] * c[23]
    r34 = k[34] * c[13] * c[8]
    r35 = k[35] * c[0] * c[25]
    r36 = k[36] * c[12]
    r37 = k[37] * c[20] * c[10]
    r38 = k[38] * c[11] * c[19]
    r39 = k[39] * c[0]
    r40 = k[40] * c[11]
    r41 = k[41] * c[19]
    r42 = k[42] * c[24]
    r43 = k[43] * c[25] * c[12]
    r44 = k[44] * c[18] * c[21]
    r45 = k[45] * c[7]
    r46 = k[46] * c[5] * c[21]
    r47 = k[47] * c[3] * c[19]
    r48 = k[48] * c[14]
    r49 = k[49] * c[23] * c[20]
    r50 = k[50] * c[8]
    r51 = k[51] * c[6] * c[10]
    r52 = k[52] * c[5] * c[27]
    r53 = k[53] * c[20] * c[2]
    r54 = k[54] * c[4] * c[13]
    r55 = k[55] * c[8] * c[14]
    r56 = k[56] * c[13] * c[18]
    r57 = k[57] * c[6] * c[0]
    r58 = k[58] * c[16] * c[13]
    r59 = k[59] * c[1] * c[23]
    r60 = k[60] * c[23] * c[16]
    r61 = k[61] * c[7] * c[27]
    r62 = k[62] * c[3]
    r63 = k[63] * c[25]
    r64 = k[64] * c[28]
    r65 = k[65] * c[23]
    r66 = k[66] * c[21] * c[0]
    r67 = k[67] * c[29]
    r68 = k[68] * c[27] * c[17]
    r69 = k[69] * c[11] * c[7]
    r70 = k[70] * c[26] * c[3]
    r71 = k[71] * c[29] * c[28]
    r72 = k[72] * c[0] * c[15]
    r73 = k[73] * c[1]
    r74 = k[74] * c[16] * c[13]
    r75 = k[75] * c[26] * c[0]
    r76 = k[76] * c[1] * c[3]
    r77 = k[77] * c[27] * c[22]
    r78 = k[78] * c[10] * c[5]
    r79 = k[79] * c[12]
    r80 = k[80] * c[10] * c[13]
    r81 = k[81] * c[22]
    r82 = k[82] * c[5] * c[1]
    r83 = k[83] * c[25] * c[17]
    r84 = k[84] * c[19] * c[28]
    r85 = k[85] * c[15] * c[24]
    r86 = k[86] * c[22]
    r87 = k[87] * c[17]
    r88 = k[88] * c[13]
    r89 = k[89] * c[10] * c[11]
    r90 = k[90] * c[8]
    r91 = k[91] * c[26] * c[23]
    r92 = k[92] * c[25] * c[12]
    r93 = k[93] * c[18] * c[17]
    r94 = k[94] * c[0] * c[15]
    r95 = k[95] * c[1]
    r96 = k[96] * c[28]
    r97 = k[97] * c[26] * c[27]
    r98 = k[98] * c[21] * c[15]
    r99 = k[99] * c[18]
    r100 = k[100] * c[24]
    r101 = k[101] * c[17] * c[23]
    r102 = k[102] * c[17]
    r103 = k[103] * c[2]
    r104 = k[104] * c[19]
    r105 = k[105] * c[19] * c[12]
    r106 = k[106] * c[2] * c[12]
    r107 = k[107] * c[13] * c[26]
    r108 = k[108] * c[18] * c[24]
    r109 = k[109] * c[15] * c[4]
    r110 = k[110] * c[4] * c[5]
    r111 = k[111] * c[29] * c[22]
    r112 = k[112] * c[27] * c[5]
    r113 = k[113] * c[4] * c[18]
    r114 = k[114] * c[27]
    r115 = k[115] * c[22] * c[27]
    r116 = k[116] * c[18] * c[8]
    r117 = k[117] * c[8]
    r118 = k[118] * c[18] * c[11]
    r119 = k[119] * c[27] * c[4]
    dc = np.zeros(30)
    dc[0] = -r2 + r6 - r8 + r16 + r22 - r35 - r39 - r57 - r66 - r72 - r75 + r86 - r94 + r97
    dc[1] = -r12 + r24 + r26 + r27 - r29 + r39 + r56 - r59 - r73 + r74 + r75 - r76 - r82 - r95
    dc[2] = r20 + r21 - r53 + r61 + r76 + r77 + r78 + r95 - r103 - r106
    dc[3] = (
        r20 - r27 - r32 + r43 - r47 - r62 + r67 + r69 - r70 - r76 + r80 + r92 + r93 + r97 + r101
        + r110
    )  # fmt: skip
    dc[4] = r5 + r11 + r22 - r54 + r71 + r80 + r88 + r94 - r109 - r110 + r112 - r113 - r119
    dc[5] = -r7 + r17 + r41 - r46 - r52 + r65 + r70 - r78 - r82 + r96 + r103 - r110 - r112
    dc[6] = -r3 + r12 + r19 + r49 - r51 - r57 + r69
    dc[7] = -r0 - r3 - r5 + r15 + r33 - r45 - r61 + r62 - r69 + r70 + r73 + r94 + r106 + r118
    dc[8] = r8 - r20 - r34 + r38 + r45 - r50 + r52 - r55 + r73 - r90 + r112 - r116 - r117
    dc[9] = -r20 + r34 + r54 + r60 + r79
    dc[10] = -r18 - r25 + r29 - r37 + r47 - r51 + r52 - r78 - r80 - r89 + r113 + r118
    dc[11] = r21 + r29 + r37 - r38 - r40 + r55 - r69 + r79 + r82 - r89 + r105 - r118
    dc[12] = (
        r4 - r6 + r9 + r10 + r14 + r24 + r30 - r31 - r36 - r43 - r79 + r81 + r83 - r92 + r104
        - r105 - r106 + r109 + r117
    )  # fmt: skip
    dc[13] = (
        -r10 - r13 - r14 + r15 - r22 - r28 - r34 + r35 + r46 - r54 - r56 - r58 - r74 - r80 + r84
        - r88 - r107 + r115 + r119
    )  # fmt: skip
    dc[14] = -r11 + r30 + r37 + r40 - r48 - r55 + r59 + r82 + r86 + r90 + r111
    dc[15] = r2 + r3 - r4 + r12 - r21 + r57 + r68 - r72 + r76 - r85 - r94 - r98 - r109 + r110
    dc[16] = (
        -r14 - r26 + r32 + r34 + r54 - r58 - r60 + r63 + r65 + r66 - r74 + r77 + r100 + r106
        + r111 + r113
    )  # fmt: skip
    dc[17] = (
        r0 - r4 - r15 - r18 - r25 + r27 + r58 - r68 - r83 - r87 + r89 - r93 - r101 - r102 + r114
    )  # fmt: skip
    dc[18] = (
        -r0 + r7 - r15 + r18 + r36 - r44 - r56 + r61 + r64 + r72 - r93 - r99 - r108 - r113
        - r116 - r118
    )  # fmt: skip
    dc[19] = -r1 - r17 - r24 - r27 + r28 + r31 - r38 - r41 + r42 - r47 - r84 - r104 - r105 + r115
    dc[20] = (
        r1 + r4 - r5 + r13 - r19 - r21 - r31 - r33 - r37 + r40 + r46 - r49 - r53 + r72 + r83
        + r103 + r109
    )  # fmt: skip
    dc[21] = r6 - r13 - r16 - r17 - r44 - r46 + r47 - r66 + r91 + r92 - r98 + r108
    dc[22] = (
        r3 + r17 - r19 + r33 + r38 - r77 - r81 + r85 - r86 + r87 + r98 + r100 - r111 - r115
        + r119
    )  # fmt: skip
    dc[23] = -r6 - r9 + r10 - r33 + r44 - r49 - r59 - r60 - r65 - r91 - r101 + r107
    dc[24] = -r7 + r13 - r23 - r24 - r42 + r43 - r85 - r100 + r104 - r108 + r114
    dc[25] = (
        r32 - r35 - r43 + r45 + r50 + r51 + r53 - r63 + r68 + r71 - r83 - r92 + r93 + r99 + r117
    )  # fmt: skip
    dc[26] = r2 - r8 + r14 + r19 + r51 + r57 + r59 - r70 - r75 - r91 - r97 + r98 - r107
    dc[27] = (
        r5 + r8 + r16 + r23 - r29 - r30 + r31 + r42 + r48 - r52 - r61 - r68 + r75 - r77 + r91
        - r97 + r102 - r112 - r114 - r115 - r119
    )  # fmt: skip
    dc[28] = r9 + r18 + r25 - r30 + r49 - r64 - r71 - r84 + r89 - r96 + r116
    dc[29] = -r9 - r10 - r11 + r25 + r58 - r67 - r71 + r101 + r108 - r111
    return dc


def batch_reactor(log_k, c0, measured):
    """A mechanism of 120 reactions, integrated by the midpoint rule and sampled every 20 steps."""
    k, c, misfit = np.exp(log_k), c0, 0.0
    for sample in measured:
        for _ in range(20):
            c = c + 0.002 * production(c + 0.001 * production(c, k), k)
        misfit += np.sum((c - sample) ** 2)
    return misfit


def reactor_args(rng):
    return rng.normal(0.0, 0.5, len(REACTIONS)), rng.uniform(0.5, 1.5, 30), rng.random((40, 30))


w = add(batch_reactor, reactor_args, (0, 1))


@w.version("jax")
def reactor_by_table(jnp):
    from jax import lax

    one_hot = np.eye(31)[:, :30]  # species 30 stands for none
    a, b, p, q = np.array(REACTIONS).T
    stoichiometry = one_hot[p] + one_hot[q] - one_hot[a] - one_hot[b]

    def f(log_k, c0, measured):
        k = jnp.exp(log_k)

        def production(c):
            c = jnp.append(c, 1.0)
            return (k * c[a] * c[b]) @ stoichiometry

        def step(_, c):
            return c + 0.002 * production(c + 0.001 * production(c))

        samples = lax.scan(lambda c, _: (lax.fori_loop(0, 20, step, c),) * 2, c0, measured)[1]
        return jnp.sum((samples - measured) ** 2)

    return f
