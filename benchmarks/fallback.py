"""What code that cannot be compiled costs.

python -m benchmarks.fallback

The first table is for one such line, in the outer function of each `loops` workload. The second is
for code in which every operation is traced, beside autograd.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import timeit
import warnings
import zlib
from time import perf_counter

from benchmarks.race import load  # first, as it sets the number of threads

import numpy  # isort: skip
import undertow as ut  # isort: skip


def variants(f):
    def plain(*args):
        return f(*args)

    def printing(*args):
        value = f(*args)
        print(f"loss {value:.3f}")
        return value

    def trying(*args):
        try:
            return f(*args)
        except ValueError:
            return 0.0

    def unknown_call(*args):
        return f(*args) + 0 * zlib.crc32(b"passive data")

    def unstageable(*args):
        class Local: ...

        return f(*args)

    return plain, printing, trying, unknown_call, unstageable


def best_times(gradients, workload):
    args, best = workload.args(), [float("inf")] * len(gradients)
    with contextlib.redirect_stdout(io.StringIO()):
        for _ in range(100):
            for k, gradient in enumerate(gradients):
                for _ in range(2):  # the second finds the processor's caches warm
                    fresh, start = copy.deepcopy(args), perf_counter()
                    gradient(*fresh)
                    best[k] = min(best[k], perf_counter() - start)
    return best


def on_numbers(np, x):
    total = eval("1") * x[0]  # with which no loop of a function is compiled
    for k in range(500):
        total = total * 0.999 + np.sin(total + k) * 1e-3
    return total


def on_small_arrays(np, x):
    x = eval("1") * x
    for k in range(500):
        x = x * 0.999 + np.sin(x + k) * 1e-3
    return np.sum(x)


def traced_operations():
    import autograd.numpy

    print(f"{'µs an operation':20}{'undertow':>14}{'autograd':>14}")
    x, operations = numpy.linspace(0.1, 0.9, 8), 500 * 5
    for f in (on_numbers, on_small_arrays):
        ours = ut.grad(functools.partial(f, numpy))
        theirs = autograd.grad(functools.partial(f, autograd.numpy))
        numpy.testing.assert_allclose(ours(x), theirs(x))
        times = [
            min(timeit.repeat(functools.partial(g, x), number=1, repeat=20)) for g in (ours, theirs)
        ]
        print(f"{f.__name__:20}", *(f"{time / operations * 1e6:13.1f}" for time in times))


def main():
    warnings.simplefilter("ignore", ut.SlowTracingWarning)
    print(f"{'time over plain':20}", *(f"{f.__name__:>13}" for f in variants(None)[1:]))
    for name, workload in load().items():
        if workload.group == "loops":
            gradients = [ut.grad(f, workload.argnums) for f in variants(workload.function)]
            plain, *others = best_times(gradients, workload)
            print(f"{name:20}", *(f"{time / plain:13.2f}" for time in others), flush=True)
    traced_operations()


if __name__ == "__main__":
    main()
