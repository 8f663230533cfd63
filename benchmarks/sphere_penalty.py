"""The cost of the smoothness penalty in undertow.sphere, for each way of taking dL/dt.

    python -m benchmarks.sphere_penalty

It times the value and gradient of the penalty alone, and of the whole loss, for
`Network()`, 100 nodes and the example's 300 poles. Errors are against the complex step's gradient.
"""

from __future__ import annotations

import functools
import timeit
from time import process_time

import numpy as np

import undertow as ut
from examples.fit_sphere_path import noisy_poles
from undertow import sphere
from undertow.sphere.model import Problem, loss, penalty_term

WAYS = {
    "finite": "Central differences",
    "forward": "Nested AD, forward inside reverse",
    "reverse": "Nested AD, reverse inside reverse",
    "complex": "Complex step",
}


def calls(fit, derivative):
    penalty = sphere.Penalty(weight=10.0, derivative=derivative, nodes=100)
    settings = type(fit.settings)(**{**vars(fit.settings), "penalties": [penalty]})
    problem = Problem.of(settings, fit.poles, np.ones(len(fit.poles.age), dtype=bool))
    alone, whole = (ut.value_and_grad(f, backend="native") for f in (penalty_term, loss))
    return (
        functools.partial(alone, fit.parameters, problem.equation, problem.terms[0], np),
        functools.partial(whole, fit.parameters, problem),
    )


def main():
    penalty = sphere.Penalty(weight=10.0)
    options = {"regressor": sphere.Network(), "starts": 1, "resamples": 0, "jobs": 1}
    fit = sphere.fit(*noisy_poles(), penalties=[penalty], **options)
    contenders = {way: calls(fit, way) for way in WAYS}
    gradients = {way: ut.ravel(alone()[1])[0] for way, (alone, _) in contenders.items()}
    best = {way: np.full(2, np.inf) for way in WAYS}
    for _ in range(15):  # interleaved, so that a change in load hits all alike
        for way, pair in contenders.items():
            times = [timeit.timeit(call, timer=process_time, number=100) / 100 for call in pair]
            best[way] = np.minimum(best[way], times)
    print("| dL/dt by | Penalty | Ratio | Whole loss | Ratio | Gradient's relative error |")
    print("| --- | --- | --- | --- | --- | --- |")
    exact = gradients["complex"]
    for way, name in WAYS.items():
        cells = [f"{t * 1e6:.0f} µs | {t / base:.2f}" for t, base in zip(best[way], best["finite"])]
        error = np.linalg.norm(gradients[way] - exact) / np.linalg.norm(exact)
        print(f"| {name} | {' | '.join(cells)} | {f'{error:.0e}' if error else 'reference'} |")


if __name__ == "__main__":
    main()
