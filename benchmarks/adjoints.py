"""Time each ODE adjoint with each `vjp` backend, on the sphere problem of `race_higher`.

    python -m benchmarks.adjoints [--backends NAME ...] [--adjoints NAME ...]

Prints a Markdown table of CPU milliseconds for one value and gradient: 3 states, 343 parameters,
100 output times, Tsit5 and tolerances of 1e-6. Each gradient is checked against a tight solve.
"""

import argparse
import multiprocessing
import timeit
from time import process_time

import benchmarks.race_higher  # noqa: F401  (sets the options of NumPy, JAX and PyTorch)

# isort: split
import numpy as np

import undertow as ut
from benchmarks.higher import contenders, models
from undertow.ode import solve_ivp

ADJOINTS = ("auto", "discrete", "gauss", "quadrature", "interpolating", "backsolve", "forward")
BACKENDS = ("auto", "jax", "torch", "autograd")
TOLERANCE = 1e-6


def right_hand_side(backend):
    """The same source, with `np` rebound to the backend's library."""
    if backend == "jax":
        jax, ported = contenders._jax()
        return jax.jit(ported.ude_rhs)
    if backend == "torch":
        torch, ported = contenders._torch()
        return lambda t, y, p: ported.ude_rhs(torch.as_tensor(t), y, p)
    if backend == "autograd":
        import autograd.numpy

        return contenders._port(autograd.numpy, np.asarray).ude_rhs
    return models.ude_rhs


def loss(p, rhs, adjoint, backend, tolerance):
    times, options = models.UDE_TS, {"rtol": tolerance, "atol": tolerance, "args": (p,)}
    span = times[0], times[-1]
    found = solve_ivp(
        rhs, span, models.UDE_Y0, "Tsit5", times, adjoint=adjoint, vjp=backend, **options
    )
    return models.ude_misfit(found.y)


def measure(adjoint, backend, wanted):
    if adjoint == "forward" and backend == "autograd":
        return "not run"  # a call into Python for each of 343 parameters, in every stage
    args = models.UDE_P, right_hand_side(backend), adjoint, backend, TOLERANCE
    gradient = ut.value_and_grad(loss)
    error = np.max(np.abs(gradient(*args)[1] - wanted)) / np.max(np.abs(wanted))
    if not error < 200 * TOLERANCE:
        return f"wrong by {error:.0e}"
    number, repeat = (1, 1) if backend == "autograd" else (3, 5)
    times = timeit.repeat(lambda: gradient(*args), timer=process_time, number=number, repeat=repeat)
    milliseconds = 1e3 * min(times) / number
    return f"{milliseconds:.{2 if milliseconds < 100 else 0}f}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--adjoints", nargs="+", choices=ADJOINTS, default=ADJOINTS)
    args = parser.parse_args(argv)
    wanted = ut.grad(loss)(models.UDE_P, models.ude_rhs, "discrete", "auto", 1e-11)
    print("| `adjoint` | " + " | ".join(f'`vjp="{name}"`' for name in args.backends) + " |")
    print("| --- |" + " ---: |" * len(args.backends))
    for adjoint in args.adjoints:
        # In one process, so many variants of one function would no longer be compiled.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            cells = [pool.apply(measure, (adjoint, name, wanted)) for name in args.backends]
        print(f'| `"{adjoint}"` | ' + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
