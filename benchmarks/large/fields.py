"""Whole-array code: time steps on large grids, and a mixture model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.large import Large


def five_point(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


def seismic_misfit(speed, source, observed):
    n = len(speed)
    before, now = np.zeros((n, n)), np.zeros((n, n))
    traces = np.zeros_like(observed)
    for t in range(len(source)):
        after = 2.0 * now - before
        after[1:-1, 1:-1] += speed[1:-1, 1:-1] ** 2 * five_point(now)
        after[4, n // 2] += source[t]
        traces[t] = after[2]
        before, now = now, after
    return 0.5 * np.sum((traces - observed) ** 2)


def seismic_jax(speed, source, observed):
    n, squared = len(speed), speed**2

    def step(state, kick):
        before, now = state
        after = 2.0 * now - before + squared * jnp.pad(five_point(now), 1)
        after = after.at[4, n // 2].add(kick)
        return (now, after), after[2]

    _, traces = lax.scan(step, (jnp.zeros((n, n)),) * 2, source)
    return 0.5 * jnp.sum((traces - observed) ** 2)


def seismic_args(rng, n):
    steps = n // 2
    source = np.sin(0.3 * np.arange(steps)) * np.exp(-0.02 * np.arange(steps))
    return rng.uniform(0.4, 0.6, (n, n)), source, 0.01 * rng.standard_normal((steps, n))


def phase_field(phi, mobility):
    for _ in range(40):
        around = sum(np.roll(phi, shift, axis) for axis in range(3) for shift in (1, -1))
        phi = phi + mobility * (around - 6.0 * phi + phi - phi**3)
    return np.mean(phi**2)


def phase_field_jax(phi, mobility):
    @jax.checkpoint
    def step(phi, _):
        around = sum(jnp.roll(phi, shift, axis) for axis in range(3) for shift in (1, -1))
        return phi + mobility * (around - 6.0 * phi + phi - phi**3), None

    return jnp.mean(lax.scan(step, phi, length=40)[0] ** 2)


def phase_field_args(rng, n):
    return rng.uniform(-1, 1, (n, n, n)), 0.1


def mixture(means, log_scales, points):
    z = (points[:, None, :] - means) * np.exp(-log_scales)
    terms = -0.5 * np.sum(z**2, axis=2) - log_scales.sum(axis=1)
    top = terms.max(axis=1, keepdims=True)
    return np.sum(top[:, 0] + np.log(np.sum(np.exp(terms - top), axis=1)))


def mixture_jax(means, log_scales, points):
    z = (points[:, None, :] - means) * jnp.exp(-log_scales)
    terms = -0.5 * jnp.sum(z**2, axis=2) - log_scales.sum(axis=1)
    return jnp.sum(jax.nn.logsumexp(terms, axis=1))


def mixture_args(rng, n):
    means, log_scales = rng.standard_normal((2, 128, 4))
    return means, 0.2 * log_scales, rng.standard_normal((n, 4))


WORKLOADS = [
    Large(seismic_misfit, seismic_jax, seismic_args, (0,), (24, 384, 1024)),
    Large(phase_field, phase_field_jax, phase_field_args, (0, 1), (6, 64, 160)),
    Large(mixture, mixture_jax, mixture_args, (0, 1), (20, 30_000, 1_000_000)),
]
