"""The first call of each workload in a new process, with an empty and a filled cache on disk.

python -m benchmarks.startup

A process's very first derivative also loads LLVM, which no cache saves. That is timed apart.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import tempfile
from time import perf_counter

from benchmarks.race import load


def first_call(name):
    import undertow as ut

    workload = load()[name]
    args, start = workload.args(), perf_counter()
    ut.grad(lambda x: x * x, backend="native")(1.0)
    loaded = perf_counter()
    ut.value_and_grad(workload.function, workload.argnums, backend="native")(*args)
    return perf_counter() - loaded, loaded - start


def in_a_new_process(name):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(first_call, (name,))


def main():
    times = []
    for name in load():
        with tempfile.TemporaryDirectory() as os.environ["UNDERTOW_CACHE"]:
            (cold, first), (warm, second) = (in_a_new_process(name) for _ in range(2))
        times.append((cold, warm, cold + first, warm + second))
        print(f"{name:24} cold {cold:.2f} s   warm {warm:.2f} s", flush=True)
    means = [*map(statistics.geometric_mean, zip(*times))]
    for label, (cold, warm) in (("without", means[:2]), ("with", means[2:])):
        print(
            f"Geometric means {label} loading LLVM: cold {cold:.3f} s, warm {warm:.3f} s, "
            f"warm/cold {warm / cold:.2f}"
        )


if __name__ == "__main__":
    main()
