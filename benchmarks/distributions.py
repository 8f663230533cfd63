"""The gradient of a likelihood from `scipy.stats`, beside the plain call and JAX's gradient.

python -m benchmarks.distributions [family ...]

Each sums one method over 50,000 points, and is differentiated by all its continuous parameters.
"""

import sys
import timeit
from collections import defaultdict
from statistics import geometric_mean

import benchmarks.race  # noqa: F401  (it sets the number of threads before NumPy is loaded)

# isort: split
import jax
import jax.scipy.stats
import numpy as np

import undertow as ut
from benchmarks.families import CONTINUOUS, DISCRETE, likelihood, methods_of

COUNT = 50_000


def seconds(f, *args):
    once = timeit.timeit(lambda: f(*args), number=1)
    return min(timeit.repeat(lambda: f(*args), number=1, repeat=7 if once < 0.1 else 2))


def by_jax(family, method, parameters, points, wanted):
    """None unless JAX has the function and gives the same gradient."""
    function = getattr(getattr(jax.scipy.stats, family, None), method, None)
    if function is None:
        return None
    counts = [float(x) for x in {**CONTINUOUS, **DISCRETE}[family] if type(x) is int]
    gradient = jax.jit(jax.value_and_grad(lambda p, x: function(x, *counts, *p).sum()))
    args = jax.device_put((parameters, points.astype(float)))
    try:
        agrees = np.allclose(gradient(*args)[1], wanted, 1e-6, 1e-6)
    except (NotImplementedError, TypeError, ValueError):  # it lacks a rule
        return None
    return seconds(lambda: jax.block_until_ready(gradient(*args))) if agrees else None


def main():
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    ratios = {"plain": defaultdict(dict), "JAX": defaultdict(dict)}
    for family in sys.argv[1:] or [*CONTINUOUS, *DISCRETE]:
        shown = []
        for method in methods_of(family):
            f, *args = likelihood(family, method, COUNT)
            gradient = ut.value_and_grad(f, backend="native")
            value, slopes = gradient(*args)
            np.testing.assert_allclose(value, f(*args), rtol=1e-9)
            ours, others = (
                seconds(gradient, *args),
                (seconds(f, *args), by_jax(family, method, *args, slopes)),
            )
            found = {name: ours / theirs for name, theirs in zip(ratios, others) if theirs}
            for name, ratio in found.items():
                for row in (method.replace("pmf", "pdf"), "all"):
                    ratios[name][row][f"{family}.{method}"] = ratio
            shown.append(f"{method} {'/'.join(f'{x:.2f}' for x in found.values())}")
        print(f"{family:12}", "  ".join(shown), flush=True)
    for name, rows in ratios.items():
        print(f"\nTime over {name}'s")
        for row, found in sorted(rows.items()):
            worst, mean = max(found, key=found.get), geometric_mean(found.values())
            print(
                f"{row:8}{len(found):4} calls, mean {mean:.2f}, worst {found[worst]:.1f} ({worst})"
            )


if __name__ == "__main__":
    main()
