"""Scalar loops whose outer trips are independent, apart from a sum."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.large import Large


def catchments(capacity, drainage, rain, gauge):
    total = 0.0
    for cell in range(len(capacity)):
        store = 0.5 * capacity[cell]
        for day in range(len(rain)):
            store += rain[day]
            spill = 0.0
            if store > capacity[cell]:
                spill = store - capacity[cell]
                store = capacity[cell]
            flow = drainage[cell] * store * math.sqrt(store / capacity[cell])
            store -= flow
            total += (flow + spill - gauge[day]) ** 2
    return total


def catchments_jax(capacity, drainage, rain, gauge):
    @jax.checkpoint
    def day(state, weather):
        store, total = state
        store = store + weather[0]
        spill = jnp.maximum(store - capacity, 0.0)
        store = store - spill
        flow = drainage * store * jnp.sqrt(store / capacity)
        return (store - flow, total + (flow + spill - weather[1]) ** 2), None

    start = 0.5 * capacity, jnp.zeros_like(capacity)
    return jnp.sum(lax.scan(day, start, (rain, gauge), unroll=5)[0][1])


def catchment_args(rng, n):
    rain, gauge = rng.exponential(3.0, (2, 365))
    return rng.uniform(10, 40, n), rng.uniform(0.05, 0.2, n), rain, gauge


def screened_charges(positions, charges):
    energy = 0.0
    for i in range(len(charges)):
        for j in range(i):
            d = positions[i] - positions[j]
            r = math.sqrt(d @ d + 0.01)
            energy += charges[i] * charges[j] * math.exp(-r) / r
    return energy


def screened_charges_jax(positions, charges):
    r = jnp.sqrt(sum((x[:, None] - x) ** 2 for x in positions.T) + 0.01)
    pairs = charges[:, None] * charges * jnp.exp(-r) / r
    return 0.5 * jnp.sum(jnp.where(jnp.eye(len(charges), dtype=bool), 0.0, pairs))


def charge_args(rng, n):
    return rng.uniform(0, 10, (n, 3)), rng.standard_normal(n)


def stiff_ensemble(rates, starts):
    total = 0.0
    for member in range(len(starts)):
        x, y, t = starts[member, 0], starts[member, 1], 0.0
        while t < 2.0:
            dx = rates[0] - (rates[1] + 1.0) * x + x * x * y
            dy = rates[1] * x - x * x * y
            h = min(0.03 / (1.0 + math.sqrt(dx * dx + dy * dy)), 2.0 - t)
            x, y, t = x + h * dx, y + h * dy, t + h
        total += (x - 1.0) ** 2 + y
    return total


def stiff_ensemble_jax(rates, starts):
    """Reverse mode cannot pass through `while_loop`, so two forward tangents do."""

    def member(rates, start):
        def step(state):
            x, y, t = state
            dx = rates[0] - (rates[1] + 1.0) * x + x * x * y
            dy = rates[1] * x - x * x * y
            h = jnp.minimum(0.03 / (1.0 + jnp.sqrt(dx * dx + dy * dy)), 2.0 - t)
            return x + h * dx, y + h * dy, t + h

        x, y, _ = lax.while_loop(lambda s: s[2] < 2.0, step, (start[0], start[1], 0.0))
        return (x - 1.0) ** 2 + y

    def whole(rates):
        return jnp.sum(jax.vmap(member, (None, 0))(rates, starts))

    fixed = lax.stop_gradient(rates)
    slope, value = jax.jacfwd(lambda r: (whole(r),) * 2, has_aux=True)(fixed)
    return value + slope @ (rates - fixed)


def ensemble_args(rng, n):
    return np.array([1.0, 3.0]), rng.uniform(0.5, 3.5, (n, 2))


WORKLOADS = [
    Large(catchments, catchments_jax, catchment_args, (0, 1), (4, 20_000, 500_000)),
    Large(screened_charges, screened_charges_jax, charge_args, (0, 1), (12, 3_000, 20_000)),
    Large(stiff_ensemble, stiff_ensemble_jax, ensemble_args, (0,), (4, 30_000, 1_000_000)),
]
