"""Dense algebra: small complex matrices, stacks of factorisations, tensors and interpolation."""

import numpy as np
from scipy import ndimage

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "wide", argnums, make_args))
    return WORKLOADS[-1]


def thin_film(thickness, index, wavelengths, wanted):
    """The reflectance of a weakly absorbing coating on glass, by transfer matrices."""
    reflectance = np.empty(len(wavelengths))
    for k, wavelength in enumerate(wavelengths):
        total = np.eye(2, dtype=complex)
        for d, n in zip(thickness, index - 0.002j):
            phase = 2 * np.pi * n * d / wavelength
            cos, sin = np.cos(phase), np.sin(phase)
            total = total @ np.array([[cos, 1j * sin / n], [1j * n * sin, cos]])
        b, c = total @ np.array([1.0, 1.52])
        reflectance[k] = abs((b - c) / (b + c)) ** 2
    return np.mean((reflectance - wanted) ** 2)


def film_args(rng):
    index = np.tile([2.3, 1.45], 20) + rng.uniform(-0.05, 0.05, 40)
    return rng.uniform(50.0, 120.0, 40), index, np.linspace(400.0, 800.0, 800), rng.random(800)


w = add(thin_film, film_args, (0, 1))


@w.version("jax")
def film_scan(jnp):
    from jax import lax

    def f(thickness, index, wavelengths, wanted):
        def layer(state, film):
            (b, c), (d, n) = state, film
            ahead = jnp.exp(2j * np.pi * n * d / wavelengths)
            cos, i_sin = 0.5 * (ahead + 1 / ahead), 0.5 * (ahead - 1 / ahead)
            return (cos * b + i_sin / n * c, n * i_sin * b + cos * c), None

        one = jnp.ones(len(wavelengths), complex)
        b, c = lax.scan(layer, (one, 1.52 * one), (thickness, index - 0.002j), reverse=True)[0]
        return jnp.mean((jnp.abs((b - c) / (b + c)) ** 2 - wanted) ** 2)

    return f


def covariance_centre(root, shrinkage, covariances):
    """The mean squared Riemannian distance from a centre to many shrunken covariance matrices."""
    centre = root @ root.T
    shrunk = (1 - shrinkage) * covariances + shrinkage * np.eye(len(root))
    factors = np.linalg.cholesky(shrunk)
    half = np.linalg.solve(factors, np.broadcast_to(centre, shrunk.shape))
    whitened = np.linalg.solve(factors, half.transpose(0, 2, 1))
    return np.mean(np.sum(np.log(np.linalg.eigvalsh(whitened)) ** 2, axis=1))


def covariance_args(rng):
    trials = rng.standard_normal((1000, 4, 12))
    root = np.eye(4) + 0.1 * rng.standard_normal((4, 4))
    return root, rng.uniform(0.1, 0.2), trials @ trials.transpose(0, 2, 1) / 12


w = add(covariance_centre, covariance_args, (0, 1))


@w.version("jax")
def covariance_triangular(jnp):
    from jax.scipy.linalg import solve_triangular

    def f(root, shrinkage, covariances):
        shrunk = (1 - shrinkage) * covariances + shrinkage * jnp.eye(len(root))
        factors = jnp.linalg.cholesky(shrunk)
        half = solve_triangular(factors, jnp.broadcast_to(root @ root.T, shrunk.shape), lower=True)
        whitened = solve_triangular(factors, half.mT, lower=True)
        return jnp.mean(jnp.sum(jnp.log(jnp.linalg.eigvalsh(whitened)) ** 2, axis=1))

    return f


def mp2_energy(orbitals, levels, integrals, occupied):
    """The two-electron energy of a closed shell, with its second-order correction."""
    occ, vir = orbitals[:, :occupied], orbitals[:, occupied:]
    density = np.einsum("pi,qi->pq", occ, occ)
    coulomb = np.einsum("pqrs,rs->pq", integrals, density)
    exchange = np.einsum("prqs,rs->pq", integrals, density)
    ovov = np.einsum("pi,qa,pqrs,rj,sb->iajb", occ, vir, integrals, occ, vir, optimize=True)
    gaps = levels[:occupied, None] - levels[None, occupied:]
    amplitudes = ovov / (gaps[:, :, None, None] + gaps[None, None, :, :])
    direct = np.einsum("iajb,iajb->", amplitudes, ovov)
    crossed = np.einsum("iajb,ibja->", amplitudes, ovov)
    return np.einsum("pq,pq->", density, 2 * coulomb - exchange) + 2 * direct - crossed


def molecule_args(rng):
    orbitals = np.linalg.qr(rng.standard_normal((30, 30)))[0]
    levels = np.r_[rng.uniform(-2.0, -0.5, 8), rng.uniform(0.5, 3.0, 22)]
    return orbitals, levels, 0.02 * rng.standard_normal((30, 30, 30, 30)), 8


w = add(mp2_energy, molecule_args, (0, 1))


@w.version("jax")
def mp2_by_quarters(jnp):
    def f(orbitals, levels, integrals, occupied):
        occ, vir = orbitals[:, :occupied], orbitals[:, occupied:]
        density = occ @ occ.T
        coulomb = jnp.tensordot(integrals, density, 2)
        exchange = jnp.einsum("prqs,rs->pq", integrals, density)
        quarter = jnp.tensordot(occ.T, integrals, 1)
        ovov = jnp.einsum("iqrs,qa,rj,sb->iajb", quarter, vir, occ, vir)
        gaps = levels[:occupied, None] - levels[occupied:]
        amplitudes = ovov / (gaps[:, :, None, None] + gaps)
        correction = jnp.sum(amplitudes * (2 * ovov - ovov.transpose(0, 3, 2, 1)))
        return jnp.sum(density * (2 * coulomb - exchange)) + correction

    return f


def elastic_registration(control, tones, moving, fixed):
    """An image is warped by a coarse grid of shifts and given a tone curve, to match another."""
    grid = np.indices(fixed.shape).astype(float)
    coarse = grid * (control.shape[1] - 1) / (len(fixed) - 1)
    shifts = [ndimage.map_coordinates(c, coarse, order=1, mode="nearest") for c in control]
    warped = ndimage.map_coordinates(moving, grid + np.array(shifts), order=1, mode="nearest")
    toned = np.interp(warped, np.linspace(0.0, 1.0, len(tones)), tones)
    return np.mean((toned - fixed) ** 2) + 1e-3 * np.mean(np.diff(control, axis=1) ** 2)


def registration_args(rng):
    return rng.normal(0.0, 1.0, (2, 9, 9)), np.sort(rng.random(8)), *rng.random((2, 256, 256))


w = add(elastic_registration, registration_args, (0, 1))


@w.version("jax")
def registration_separable(jnp):
    from jax.scipy.ndimage import map_coordinates

    def f(control, tones, moving, fixed):
        n, m = len(fixed), control.shape[1]
        hats = np.maximum(1 - np.abs(np.linspace(0, m - 1, n)[:, None] - np.arange(m)), 0)
        points = np.indices(fixed.shape) + hats @ control @ hats.T
        warped = map_coordinates(moving, list(points), order=1, mode="nearest")
        toned = jnp.interp(warped, jnp.linspace(0.0, 1.0, len(tones)), tones)
        return jnp.mean((toned - fixed) ** 2) + 1e-3 * jnp.mean(jnp.diff(control, axis=1) ** 2)

    return f
