"""What it costs to call another tool from undertow, and undertow from another tool.

python -m benchmarks.backends
"""

import functools
import time

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch

import undertow as ut


def best(*runs, repeat=15):
    """The least processor time of each, in milliseconds. They take turns."""
    times = np.empty((repeat + 1, len(runs)))
    for row in times:
        for k, run in enumerate(runs):
            start = time.process_time()
            jax.block_until_ready(run())
            row[k] = time.process_time() - start
    return 1e3 * times[1:].min(axis=0)


def waves(xp, x):
    return xp.sum(xp.sin(x) * x)


def diffuse(kappa, u):
    for _ in range(500):
        u[1:-1] += kappa * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u * u)


def torch_gradient(f, *args):
    first, *rest = (torch.as_tensor(np.asarray(x)) for x in args)
    return torch.autograd.grad(f(first.requires_grad_(), *rest), first)


def borrowed(size):
    x = np.linspace(0, 1, size)
    in_jax, in_torch, in_autograd = (functools.partial(waves, xp) for xp in (jnp, torch, anp))
    in_jax = jax.jit(in_jax)
    for name, f, direct in (
        ("jax", in_jax, jax.grad(in_jax)),
        ("torch", in_torch, functools.partial(torch_gradient, in_torch)),
        ("autograd", in_autograd, autograd.grad(in_autograd)),
    ):
        runs = direct, ut.grad(f, backend=name)
        own, ours = best(*(functools.partial(run, x) for run in runs))
        print(f"backend={name!r:11} {size:>9,} numbers  {ours:8.2f} ms, directly {own:8.2f} ms")


def lent():
    u, layer = np.sin(np.linspace(0, 3, 1000)), ut.differentiate_with(diffuse, "auto")
    gradient, compiled = ut.grad(diffuse), jax.jit(jax.grad(layer))
    runs = {
        "undertow alone": lambda: gradient(0.2, u.copy()),
        "inside jax.grad": lambda: jax.grad(layer)(0.2, jnp.asarray(u)),
        "inside jax.jit(jax.grad)": lambda: compiled(0.2, u),
        "inside PyTorch": lambda: torch_gradient(layer, 0.2, u),
        "inside autograd": lambda: autograd.grad(layer)(0.2, u.copy()),
    }
    for name, milliseconds in zip(runs, best(*runs.values())):
        print(f"500 steps on 1,000 points, {name:25} {milliseconds:8.2f} ms")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    borrowed(100)
    borrowed(1_000_000)
    lent()
