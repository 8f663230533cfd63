"""Gradients of calls into published packages: are they right, and what do they cost?

pip install -r benchmarks/packages/requirements.txt
python -m benchmarks.packages [PACKAGE[.CALL] ...]

Each package gets a process. A gradient is compared with central differences in each of three
directions, at the first point and at one that it has not met. The ratio is the best time of a warm
`value_and_grad` over that of the plain call, at points that change from call to call.
"""

import contextlib
import importlib
import io
import multiprocessing
import os
import pkgutil
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from time import process_time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="agg")

import numpy as np

import undertow as ut
from benchmarks.packages import calls

GOAL = 4  # times the plain call
STEPS = (1e-4, 1e-6, 1e-8)  # long for packages that solve to a tolerance, short for sharp bends


def is_right(function, both, x, rest):
    value, gradient = both(x.copy(), *rest)
    scale = np.where(x == 0, 1e-2, x)
    for direction in np.random.default_rng(0).uniform(-1, 1, (3, *x.shape)) * scale:
        ends = [[function(x + s * direction, *rest) for s in (h, -h)] for h in STEPS]
        slopes = [(ahead - behind) / (2 * h) for (ahead, behind), h in zip(ends, STEPS)]
        tolerance = 1e-4 * np.sum(np.abs(gradient * direction)) + 1e-9 * abs(value)
        if not any(abs(np.sum(gradient * direction) - slope) <= tolerance for slope in slopes):
            return False
    return np.isclose(value, function(x, *rest), rtol=1e-7)


def best_time(function, x, rest):
    times = []
    while len(times) < 4 or (len(times) < 50 and sum(times) < 0.4):
        moved, start = x * (1 + 1e-4 * (len(times) + 1)), process_time()
        function(moved, *rest)
        times.append(process_time() - start)
    return min(times)


def measure(function):
    """What to print, and whether the call meets the goal."""
    x, *rest = function.arguments
    function(x, *rest)
    both, start = ut.value_and_grad(function), process_time()
    try:
        both(x.copy(), *rest)
        first = process_time() - start
        if not all(is_right(function, both, point, rest) for point in (x, x * 1.01)):
            return "WRONG", False
    except ut.UnsupportedError as refusal:
        return f"refused: {refusal.cause[:100]}", False
    except Exception as error:
        return f"error: {error!r:.100}", False
    plain = best_time(function, x, rest)
    ratio = best_time(both, x, rest) / plain
    return f"{ratio:8.2f} {plain * 1e3:9.3f} {first:8.1f}", ratio <= GOAL


def run(selection):
    package, _, only = selection.partition(".")
    warnings.simplefilter("ignore")
    module = importlib.import_module(f"{calls.__name__}.{package}")
    verdicts = []
    for name, function in vars(module).items():
        if hasattr(function, "arguments") and name.startswith(only):
            with contextlib.redirect_stdout(io.StringIO()):
                text, is_met = measure(function)
            print(f"{f'{package}.{name}':40}{text}", flush=True)
            verdicts.append(is_met)
    return verdicts


def main():
    packages = sys.argv[1:] or [module.name for module in pkgutil.iter_modules(calls.__path__)]
    print(f"{'':40}{'ratio':>8} {'plain, ms':>9} {'first, s':>8}", flush=True)
    forking = multiprocessing.get_context("fork")
    verdicts = []
    for package in packages:
        with ProcessPoolExecutor(1, forking) as pool:
            verdicts.append(pool.submit(run, package).result())
    print(
        f"Right and within {GOAL} times the plain call: {sum(map(sum, verdicts))} of "
        f"{sum(map(len, verdicts))} calls, and every call of {sum(map(all, verdicts))} of "
        f"{len(verdicts)} packages"
    )


if __name__ == "__main__":
    main()
