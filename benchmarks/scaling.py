"""How compile time grows with a loop's length, and reverse mode with the number of stores.

python -m benchmarks.scaling

Each figure comes from a new process, with the cache on disk turned off. Memory is read from
Linux's /proc.
"""

from __future__ import annotations

import multiprocessing
import os
import re
from pathlib import Path
from timeit import timeit

import numpy as np

import undertow as ut


def diffuse(rate, initial, steps):
    u = initial.copy()
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def recurrence(x):
    """One store for each element, each over a value that the reverse sweep needs."""
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = 0.5 * y[i - 1] * y[i] + 0.25
    return y.sum()


def warm_up() -> None:
    ut.grad(lambda x: np.sum(x * x), backend="native")(np.ones(3))


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def compile_and_run_seconds(steps: int) -> tuple[float, float]:
    warm_up()
    gradient, initial = ut.grad(diffuse, backend="native"), np.linspace(0, 1, 8) ** 2
    first, *later = (timeit(lambda: gradient(0.1, initial, steps), number=1) for _ in range(4))
    return first - min(later), min(later)


def seconds_and_bytes(stores: int) -> tuple[float, int]:
    warm_up()
    gradient, x = ut.grad(recurrence, backend="native"), np.full(stores, 0.5)
    before = peak_bytes()
    seconds = min(timeit(lambda: gradient(x), number=1) for _ in range(5))
    return seconds, peak_bytes() - before


def main() -> None:
    os.environ["UNDERTOW_CACHE"] = "off"
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print("Gradient of a stencil loop. Compiling is the first call less a later one.")
        print(f"{'steps':>12}{'compiling':>14}{'running':>14}")
        for steps in (10, 1000, 1_000_000):
            compiling, running = pool.apply(compile_and_run_seconds, [steps])
            print(f"{steps:12,}{1e3 * compiling:11.0f} ms{1e3 * running:11.3f} ms")

        print("\nGradient of n one-element stores. Memory is the rise in the process's peak.")
        print(f"{'n':>12}{'time':>14}{'time / n':>14}{'memory':>14}{'memory / n':>14}")
        for n in (250_000, 1_000_000, 4_000_000, 16_000_000):
            seconds, size = pool.apply(seconds_and_bytes, [n])
            time = f"{1e3 * seconds:11.2f} ms{1e9 * seconds / n:11.1f} ns"
            print(f"{n:12,}{time}{size / 1e6:11.1f} MB{size / n:12.1f} B")


if __name__ == "__main__":
    main()
