"""What one line that cannot be compiled costs, in the outer function of each `loops` workload.

python -m benchmarks.fallback
"""

from __future__ import annotations

import contextlib
import copy
import io
import zlib
from time import perf_counter

from benchmarks.race import load  # first, as it sets the number of threads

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


def main():
    print(f"{'time over plain':20}", *(f"{f.__name__:>13}" for f in variants(None)[1:]))
    for name, workload in load().items():
        if workload.group == "loops":
            gradients = [ut.grad(f, workload.argnums) for f in variants(workload.function)]
            plain, *others = best_times(gradients, workload)
            print(f"{name:20}", *(f"{time / plain:13.2f}" for time in others), flush=True)


if __name__ == "__main__":
    main()
