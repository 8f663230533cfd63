"""Time and memory at ten times the size, compile time with ten times the code, and two delays.

python -m benchmarks.growth

Each figure comes from a new process, with the cache on disk turned off. It needs Linux.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import resource
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import undertow as ut


def stencil(u):
    u = u.copy()
    for _ in range(100):
        u[1:-1] += 0.1 * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def recurrence(x):
    y, total = 0.0, 0.0
    for value in x:
        y = np.tanh(0.5 * y + value)
        total += y * y
    return total


def sorted_gaps(x):
    return np.sum(np.diff(np.sort(np.sin(1e3 * x))) ** 2)


SIZES = {stencil: 50_000, recurrence: 1_000_000, sorted_gaps: 200_000}
LINES = {
    "scalar lines": (200, "s = np.sin(s / ({k} + 2.5)) + 0.5 * s * x[{k} % 50]"),
    "array lines": (30, "u = np.tanh(u * {k}.5) + u.mean() * x"),
    "loops": (10, "for i in range(1, 50): u[i] += u[i - 1] * x[i] / {k}.5"),
}
IMPORT = """
import time, numpy
start = time.process_time()
import undertow
print(time.process_time() - start)
"""


def seconds(f, *args):
    start = process_time()
    f(*args)
    return process_time() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def run_time(f, size):
    gradient = ut.grad(f, backend="native")
    gradient(np.ones(10)), gradient(np.ones(11))
    x = np.linspace(0, 1, size)
    before = peak_megabytes()
    return min(seconds(gradient, x) for _ in range(5)), peak_megabytes() - before


def compile_time(line, count):
    lines = ["s, u = x[0], x.copy()", *(line.format(k=k) for k in range(count))]
    source = "\n    ".join(["import numpy as np\ndef f(x):", *lines, "return s + u.sum()"])
    ut.grad(recurrence)(np.ones(3))  # loads the compiler
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "long.py")).write_text(source)
        return seconds(ut.grad(runpy.run_path(str(path))["f"], backend="native"), np.ones(50))


def spin(y, steps):
    for _ in range(steps):
        y = np.sin(y) + 0.5
    return y


def interrupt_delay():
    compiled = ut.jit(spin, backend="native")
    compiled(1.0, 2), compiled(1.0, 3)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    delays = []
    for wait in np.linspace(0.01, 0.4, 8):
        signal.setitimer(signal.ITIMER_REAL, wait)
        start = perf_counter()
        with contextlib.suppress(KeyboardInterrupt):
            compiled(1.0, 10**15)
        delays.append(perf_counter() - start - wait)
    return max(delays)


def in_a_new_process(f, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(f, args)


def main():
    os.environ["UNDERTOW_CACHE"] = "off"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for f, size in SIZES.items():
        (time, memory), (longer, more) = (
            in_a_new_process(run_time, f, n) for n in (size, 10 * size)
        )
        print(f"{f.__name__:14} time x{longer / time:.1f}   memory {memory:.0f} to {more:.0f} MB")
    for name, (count, line) in LINES.items():
        time, longer = (in_a_new_process(compile_time, line, n) for n in (count, 10 * count))
        print(f"{count} {name:14} compile {time:.2f} to {longer:.2f} s, x{longer / time:.1f}")
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(6)]
    print(f"import undertow, after NumPy: {min(imports):.3f} s")
    print(f"longest wait for Ctrl-C: {in_a_new_process(interrupt_delay):.2f} s")


if __name__ == "__main__":
    main()
