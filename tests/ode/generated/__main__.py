"""Checks derivatives through numbered random ODEs: `python -m tests.ode.generated --count 500`.

Problem `k` is the same on every run. Each is solved by every method, at a loose and at a tight
tolerance, for its first and its second derivatives.
"""

import argparse
import itertools
import sys
import time

from tests.ode.generated import checking, families
from undertow.ode import SolveError
from undertow.ode.ivp import METHODS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ode.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="problems to compare")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's number")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--orders", nargs="+", type=int, choices=(1, 2), default=(1, 2))
    parser.add_argument("--checkpoint-every", type=int, help="for the adjoint that saves memory")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    problems, faults = {seed: families.draw(seed) for seed in seeds}, 0
    for method, order, rtol in itertools.product(options.methods, options.orders, (1e-3, 1e-8)):
        start, errors = time.process_time(), {}
        for seed, problem in problems.items():
            try:
                errors[seed] = checking.worst_error(
                    problem, method, order, rtol, options.checkpoint_every
                )
            except SolveError:
                errors[seed] = float("inf")
        failed = [seed for seed, error in errors.items() if not error <= checking.PROMISE]
        faults += len(failed)
        print(
            f"{method:6} order {order}, rtol {rtol:.0e}: worst {max(errors.values()):.2g} "
            f"tolerances, {len(failed)} faults, {time.process_time() - start:.0f} CPU s",
            *[f"seed {seed}: {errors[seed]:.2g}" for seed in failed[:10]],
            sep="\n  ",
            flush=True,
        )
    sys.exit(f"{faults} faults" if faults else 0)


if __name__ == "__main__":
    main()
