"""The first call of each workload in a new process, with an empty and a filled cache on disk.

python -m benchmarks.startup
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
    ut.value_and_grad(workload.function, workload.argnums, backend="native")(*args)
    return perf_counter() - start


def in_a_new_process(name):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(first_call, (name,))


def main():
    times = []
    for name in load():
        with tempfile.TemporaryDirectory() as os.environ["UNDERTOW_CACHE"]:
            times.append([in_a_new_process(name) for _ in range(2)])
        print(f"{name:24} cold {times[-1][0]:.2f} s   warm {times[-1][1]:.2f} s", flush=True)
    cold, warm = map(statistics.geometric_mean, zip(*times))
    print(f"Geometric means: cold {cold:.2f} s, warm {warm:.2f} s, warm/cold {warm / cold:.2f}")


if __name__ == "__main__":
    main()
