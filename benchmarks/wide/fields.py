"""Fields on grids, meshes and particles: spectral steps, stencils, filters, assembly, deposits."""

import numpy as np
from scipy import ndimage, signal, sparse
from scipy.sparse.linalg import spsolve

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "wide", argnums, make_args))
    return WORKLOADS[-1]


def kuramoto_sivashinsky(u0, viscosity, target, steps):
    """A flame front, stepped in Fourier space with an integrating factor."""
    n, dt = len(u0), 0.05
    k = 2 * np.pi * np.fft.rfftfreq(n, 200.0 / n)
    half = np.exp(0.5 * dt * (k**2 - viscosity * k**4))
    keep = k < 2 / 3 * k.max()

    def nonlinear(v):
        return -0.5j * k * keep * np.fft.rfft(np.fft.irfft(v) ** 2)

    v = np.fft.rfft(u0)
    for _ in range(steps):
        middle = half * (v + 0.5 * dt * nonlinear(v))
        v = half * (half * v + dt * nonlinear(middle))
    return np.mean((np.fft.irfft(v) - target) ** 2)


def flame_args(rng):
    return 0.5 * rng.standard_normal(512), rng.uniform(0.9, 1.1), rng.standard_normal(512), 200


w = add(kuramoto_sivashinsky, flame_args, (0, 1))


@w.version("jax")
def flame_scan(jnp):
    from jax import lax

    def f(u0, viscosity, target, steps):
        n, dt = len(u0), 0.05
        k = 2 * np.pi * np.fft.rfftfreq(n, 200.0 / n)
        half = jnp.exp(0.5 * dt * (k**2 - viscosity * k**4))
        factor = -0.5j * k * (k < 2 / 3 * k.max())

        def nonlinear(v):
            return factor * jnp.fft.rfft(jnp.fft.irfft(v) ** 2)

        def step(_, v):
            middle = half * (v + 0.5 * dt * nonlinear(v))
            return half * (half * v + dt * nonlinear(middle))

        v = lax.fori_loop(0, steps, step, jnp.fft.rfft(u0))
        return jnp.mean((jnp.fft.irfft(v) - target) ** 2)

    return f


def periodic_laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def gray_scott(v, feed, kill, target, steps):
    """Two reacting and diffusing chemicals on a periodic square."""
    u = 1.0 - v
    for _ in range(steps):
        reaction = u * v**2
        u = u + 0.16 * periodic_laplacian(u) - reaction + feed * (1 - u)
        v = v + 0.08 * periodic_laplacian(v) + reaction - (feed + kill) * v
    return np.mean((v - target) ** 2)


def pattern_args(rng):
    v, target = 0.4 * rng.random((2, 192, 192))
    return v, rng.uniform(0.03, 0.04), rng.uniform(0.06, 0.065), target, 25


w = add(gray_scott, pattern_args, (0, 1, 2))


@w.version("jax")
def pattern_recomputed(jnp):
    from jax import checkpoint, lax

    def laplacian(a):
        return sum(jnp.roll(a, shift, axis) for axis in (0, 1) for shift in (1, -1)) - 4 * a

    def f(v, feed, kill, target, steps):
        def step(_, state):
            u, v = state
            reaction = u * v**2
            return (
                u + 0.16 * laplacian(u) - reaction + feed * (1 - u),
                v + 0.08 * laplacian(v) + reaction - (feed + kill) * v,
            )

        step = checkpoint(step, prevent_cse=False)
        return jnp.mean((lax.fori_loop(0, steps, step, (1.0 - v, v))[1] - target) ** 2)

    return f


def blind_deconvolution(image, psf, observed):
    """The misfit of a blurred image over a smooth background, with a penalty on edges."""
    blurred = signal.convolve2d(image, psf / psf.sum(), mode="same")
    background = ndimage.gaussian_filter(image, 3.0)
    edges = ndimage.sobel(image, 0) ** 2 + ndimage.sobel(image, 1) ** 2
    misfit = np.sum((blurred + 0.1 * background - observed) ** 2)
    return misfit + 0.01 * np.sum(np.sqrt(edges + 1e-2))


def blur_args(rng):
    return rng.random((182, 182)), rng.random((11, 11)), rng.random((182, 182))


w = add(blind_deconvolution, blur_args, (0, 1))


@w.version("jax")
def blur_by_fft(jnp):
    from jax.scipy.signal import fftconvolve

    def f(image, psf, observed):
        blurred = fftconvolve(image, psf / psf.sum(), mode="same")
        smooth = ndimage.gaussian_filter1d(np.eye(len(image)), 3.0, axis=0)
        p = jnp.pad(image, 1, mode="symmetric")
        down, across = p[2:] - p[:-2], p[:, 2:] - p[:, :-2]
        edges = (down[:, 2:] + 2 * down[:, 1:-1] + down[:, :-2]) ** 2
        edges += (across[2:] + 2 * across[1:-1] + across[:-2]) ** 2
        misfit = jnp.sum((blurred + 0.1 * smooth @ image @ smooth.T - observed) ** 2)
        return misfit + 0.01 * jnp.sum(jnp.sqrt(edges + 1e-2))

    return f


def square_mesh(n):
    """The nodes, triangles and interior nodes of the unit square."""
    nodes = np.indices((n, n)).reshape(2, -1).T / (n - 1)
    ids = np.arange(n * n).reshape(n, n)
    a, b, c, d = (x.ravel() for x in (ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]))
    return nodes, np.vstack([np.c_[a, b, c], np.c_[a, c, d]]), ids[1:-1, 1:-1].ravel()


NODES, TRIANGLES, INTERIOR = square_mesh(18)


def fem_conduction(conductivity, nodes, measured):
    """Steady heat conduction by linear triangles, assembled one element at a time."""
    n = len(nodes)
    rows, cols, values = [], [], []
    load = np.zeros(n)
    for e, triangle in enumerate(TRIANGLES):
        x, y = nodes[triangle].T
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * (b[0] * c[1] - b[1] * c[0])
        local = conductivity[e] * (np.outer(b, b) + np.outer(c, c)) / (4 * area)
        for i in range(3):
            load[triangle[i]] += area / 3
            for j in range(3):
                rows.append(triangle[i])
                cols.append(triangle[j])
                values.append(local[i, j])
    stiffness = sparse.coo_matrix((values, (rows, cols)), shape=(n, n)).tocsr()
    u = np.zeros(n)
    u[INTERIOR] = spsolve(stiffness[INTERIOR][:, INTERIOR], load[INTERIOR])
    return np.sum((u - measured) ** 2)


def conduction_args(rng):
    nodes = NODES + rng.uniform(-0.005, 0.005, NODES.shape)
    return rng.uniform(0.5, 2.0, len(TRIANGLES)), nodes, 0.05 * rng.random(len(NODES))


w = add(fem_conduction, conduction_args, (0, 1))


@w.version("jax")
def conduction_batched(jnp):
    from jax.experimental.sparse.linalg import spsolve

    m = len(INTERIOR)
    number = np.full(len(NODES), -1)
    number[INTERIOR] = np.arange(m)
    rows, cols = np.repeat(number[TRIANGLES], 3, 1).ravel(), np.tile(number[TRIANGLES], 3).ravel()
    kept = np.flatnonzero((rows >= 0) & (cols >= 0))
    entries, slots = np.unique(rows[kept] * m + cols[kept], return_inverse=True)
    pattern = np.int32(entries % m), np.int32(np.searchsorted(entries, m * np.arange(m + 1)))

    def f(conductivity, nodes, measured):
        side = nodes[TRIANGLES[:, [1, 2, 0]]] - nodes[TRIANGLES[:, [2, 0, 1]]]
        area = 0.5 * (side[:, 0, 0] * side[:, 1, 1] - side[:, 1, 0] * side[:, 0, 1])
        local = jnp.sum(side[:, :, None] * side[:, None], -1)
        local *= (conductivity / (4 * area))[:, None, None]
        data = jnp.zeros(len(entries)).at[slots].add(local.ravel()[kept])
        load = jnp.zeros(len(nodes)).at[TRIANGLES].add(area[:, None] / 3)
        u = jnp.zeros(len(nodes)).at[INTERIOR].set(spsolve(data, *pattern, load[INTERIOR]))
        return jnp.sum((u - measured) ** 2)

    return f


def particle_in_cell(x, v, cells, steps):
    """The field energy of a two-stream plasma, with quadratic particle shapes."""
    dt, energy = 0.1, 0.0
    for _ in range(steps):
        nearest = np.round(x).astype(int)
        d = x - nearest
        weights = [0.5 * (0.5 - d) ** 2, 0.75 - d**2, 0.5 * (0.5 + d) ** 2]
        sites = [(nearest + shift) % cells for shift in (-1, 0, 1)]
        density = np.zeros(cells)
        for site, weight in zip(sites, weights):
            np.add.at(density, site, weight)
        charge = 1.0 - density * cells / len(x)
        field = np.cumsum(charge) - 0.5 * charge
        field -= field.mean()
        v = v - dt * sum(field[site] * weight for site, weight in zip(sites, weights))
        x = (x + dt * v) % cells
        energy += 0.5 * np.sum(field**2)
    return energy


def plasma_args(rng):
    v = rng.choice([-2.0, 2.0], 10_000) + 0.3 * rng.standard_normal(10_000)
    return rng.uniform(0.0, 64.0, 10_000), v, 64, 20


w = add(particle_in_cell, plasma_args, (0, 1))


@w.version("jax")
def plasma_scan(jnp):
    from jax import lax

    def f(x, v, cells, steps):
        def step(state, _):
            x, v = state
            nearest = jnp.round(x)
            d, site = x - nearest, nearest.astype(jnp.int32) % cells
            weights = jnp.stack([0.5 * (0.5 - d) ** 2, 0.75 - d**2, 0.5 * (0.5 + d) ** 2], 1)
            left, centre, right = jnp.zeros((cells, 3)).at[site].add(weights).T
            charge = 1.0 - (jnp.roll(left, -1) + centre + jnp.roll(right, 1)) * cells / len(x)
            field = jnp.cumsum(charge) - 0.5 * charge
            field -= field.mean()
            around = jnp.stack([jnp.roll(field, 1), field, jnp.roll(field, -1)], 1)
            v = v - 0.1 * jnp.sum(around[site] * weights, 1)
            return ((x + 0.1 * v) % cells, v), 0.5 * jnp.sum(field**2)

        return jnp.sum(lax.scan(step, (x, v), length=steps)[1])

    return f
