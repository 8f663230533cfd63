"""Checks derivatives through numbered random ODEs: `python -m tests.ode.generated --count 500`.

Problem `k` is the same on every run. Each is solved by every method, at a loose and at a tight
tolerance, for its first and its second derivatives. BDF and Radau also solve it as a part
of a sparse system, and under constraints.
"""

import argparse
import itertools
import sys
import time

from tests.ode.generated import checking, families
from tests.ode.generated.forms import FORMS
from undertow.ode import SolveError
from undertow.ode.ivp import METHODS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ode.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="problems to compare")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's number")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--orders", nargs="+", type=int, choices=(1, 2), default=(1, 2))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--checkpoint-every", type=int, help="for the adjoint that saves memory")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    problems, faults = {seed: families.draw(seed) for seed in seeds}, 0
    runs = itertools.product(options.forms, options.methods, options.orders, (1e-3, 1e-8))
    for form, method, order, rtol in runs:
        is_fit = method in ("BDF", "Radau") and not (options.checkpoint_every and form != "wide")
        if form != "plain" and not is_fit:
            continue
        start, errors = time.process_time(), {}
        for seed, problem in problems.items():
            try:
                errors[seed] = checking.worst_error(
                    problem, method, order, rtol, options.checkpoint_every, form
                )
            except SolveError:
                errors[seed] = float("inf")
        failed = [seed for seed, error in errors.items() if not error <= checking.PROMISE]
        faults += len(failed)
        print(
            f"{form} {method} order {order}, rtol {rtol:.0e}: worst {max(errors.values()):.2g} "
            f"tolerances, {len(failed)} faults, {time.process_time() - start:.0f} CPU s",
            *[f"seed {seed}: {errors[seed]:.2g}" for seed in failed[:10]],
            sep="\n  ",
            flush=True,
        )
    sys.exit(f"{faults} faults" if faults else 0)


if __name__ == "__main__":
    main()
