"""Compile times for helpers that are called many times, and for recursions.

python -m benchmarks.functions

Each figure is processor time, with the cache on disk turned off and the compiler loaded.
"""

import math
import os
import runpy
import tempfile
from pathlib import Path
from time import process_time

import numpy as np

import undertow as ut

HELPERS = {
    "arrays": ("v = np.sin(u) * w; v = v + np.tanh(u[::-1]); return v / (1 + v * v)", 1000),
    "matrices": ("v = np.tanh(np.outer(u, w) @ u); v -= v.mean(); return u + 0.1 * v", 50),
    "numbers": ("v = np.sin(u) * w; v = v + np.exp(-u * u); return v / (1 + v * v)", ()),
}


def chain(body, calls):
    lines = ["import numpy as np", f"def helper(u, w): {body}", "def f(u, w):"]
    lines += [*["    u = helper(u, w)"] * calls, "    return np.sum(u)"]
    with tempfile.NamedTemporaryFile("w", suffix=".py", delete=False) as file:
        file.write("\n".join(lines))
    return runpy.run_path(file.name)["f"], Path(file.name)


def cofactors(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        total += (-1) ** j * a[0, j] * cofactors(np.delete(a[1:], j, axis=1))
    return total


def simpson(a, b, x, tolerance):
    middle = (a + b) / 2
    ends = (b - a) * (math.sin(x * a) + math.sin(x * b)) / 2
    centre = (b - a) * math.sin(x * middle)
    if abs(ends - centre) < tolerance:
        return (ends + 2 * centre) / 3
    return simpson(a, middle, x, tolerance / 2) + simpson(middle, b, x, tolerance / 2)


def seconds(f, *args):
    start = process_time()
    f(*args)
    return process_time() - start


def compile_and_run(f, *args, argnums=0):
    gradient = ut.grad(f, argnums, backend="native")
    first, later = seconds(gradient, *args), seconds(gradient, *args)
    return first - later, later


def main():
    os.environ["UNDERTOW_CACHE"] = "off"
    ut.grad(lambda a: np.sum(np.sin(a @ a)))(np.eye(50))
    for name, (body, shape) in HELPERS.items():
        times = []
        for calls in (1, 4, 16):
            f, path = chain(body, calls)
            u = np.full(shape, 0.3)[()]
            times.append(compile_and_run(f, u, u + 0.5, argnums=(0, 1))[0])
            path.unlink()
        shown = ", ".join(f"{x:.2f}" for x in times)
        print(f"1, 4 and 16 calls on {name}: {shown} s, x{times[-1] / times[0]:.1f}", flush=True)
    compiling, running = compile_and_run(lambda x: simpson(0.0, 3.0, x, 1e-7), 1.2)
    plain = seconds(simpson, 0.0, 3.0, 1.2, 1e-7)
    print(f"adaptive Simpson: compiles in {compiling:.2f} s, runs in {running / plain:.2f} calls")
    a = np.sin(np.arange(121.0) ** 2).reshape(11, 11)
    print(f"11 by 11 cofactors: compile in {seconds(ut.grad(cofactors).prepare, a):.2f} s")


if __name__ == "__main__":
    main()
