"""The whole procedure: cross-validation, the best of several starts, and resampling."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import undertow as ut
from undertow.sphere.checks import require_count
from undertow.sphere.doubts import doubts
from undertow.sphere.geometry import Array, fisher_sample, to_lat_lon
from undertow.sphere.model import Parameters, Problem, data_weights, misfit, penalty_term
from undertow.sphere.penalties import refined
from undertow.sphere.poles import Poles, make_poles
from undertow.sphere.result import CrossValidation, Fit, directions_at
from undertow.sphere.settings import Settings, completed
from undertow.sphere.training import Training


def fit(
    age: ArrayLike,
    lat: ArrayLike,
    lon: ArrayLike,
    a95: ArrayLike | None = None,
    *,
    kappa: ArrayLike | None = None,
    jobs: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Fit:
    """Fit a smooth path to dated directions, by learning its angular velocity.

    Angles are in degrees. `a95` or `kappa` weights each pole. Independent fits run in `jobs`
    processes, by default one for each core, up to 8. The result does not depend on their number.
    docs/sphere.md lists the `settings`.
    """
    from undertow.sphere.parallel import Workers  # here, since it needs the extra

    workers = Workers(jobs, progress)
    if jobs is not None:
        require_count("jobs", jobs, 1, 1024)
    poles = make_poles(age=age, lat=lat, lon=lon, a95=a95, kappa=kappa)
    chosen = completed(Settings(**settings), poles)
    # Separate streams, so that asking for more of one kind of fit leaves the others as they were.
    shuffling, folding, starting, resampling = np.random.default_rng(chosen.seed).spawn(4)

    validation = None
    if chosen.grid:
        fold = shuffling.permutation(len(poles.age)) % chosen.folds
        folds = [(chosen, poles, fold == k, g) for k, g in enumerate(folding.spawn(chosen.folds))]
        scores = workers.run("Cross-validating", _held_out_losses, folds)
        validation = CrossValidation(np.array(chosen.grid), np.array(scores))
        chosen = chosen.with_weight(validation.best)

    everything = np.ones(len(poles.age), dtype=bool)
    starts = [(Training(chosen, poles, everything, rng),) for rng in starting.spawn(chosen.starts)]
    best = min(workers.run("Fitting", Training.from_scratch, starts), key=lambda run: run.loss)

    draws = [
        (chosen, poles, best.parameters, rng) for rng in resampling.spawn(chosen.resamples or 0)
    ]
    resampled = workers.run("Resampling", _resampled_fit, draws) if draws else []

    terms = _terms(best.parameters, chosen, poles)
    result = Fit(
        poles,
        chosen,
        best.parameters,
        best.loss,
        terms,
        (*best.history,),
        validation,
        (*resampled,),
    )
    finer = replace(chosen, penalties=tuple(map(refined, chosen.penalties)))
    for doubt in doubts(result, _terms(best.parameters, finer, poles)):
        warnings.warn(doubt, stacklevel=2)
    return result


def _held_out_losses(
    settings: Settings, poles: Poles, held_out: Array, rng: np.random.Generator
) -> list[float]:
    """One fold's score for each weight. Each fit starts from the next stiffer one, and none has
    seen the held-out poles."""
    assert settings.grid
    weights, parameters, scores = data_weights(settings, poles, held_out), None, []
    for weight in reversed(settings.grid):
        steps = settings.refit_steps
        brief = replace(settings.with_weight(weight), adam_steps=steps, lbfgs_steps=steps)
        run = Training(brief, poles, ~held_out, rng)
        run = run.from_scratch() if parameters is None else run.from_parameters(parameters, steps)
        parameters = run.parameters
        directions = directions_at(parameters, settings, poles.age)
        scores.append(float(misfit(directions, poles.vectors, weights)))
    return scores[::-1]


def _resampled_fit(
    settings: Settings, poles: Poles, parameters: Parameters, rng: np.random.Generator
) -> Parameters:
    lat, lon = to_lat_lon(fisher_sample(poles.vectors, poles.precision, rng))
    run = Training(settings, replace(poles, lat=lat, lon=lon), np.ones(len(lat), dtype=bool), rng)
    return run.from_parameters(parameters, settings.refit_steps).parameters


def _terms(parameters: Parameters, settings: Settings, poles: Poles) -> tuple[float, ...]:
    settings = replace(settings, adjoint="discrete", vjp="auto")
    problem = Problem.of(settings, poles, np.ones(len(poles.age), dtype=bool))
    data = misfit(directions_at(parameters, settings, poles.age), problem.targets, problem.weights)
    measure = ut.jit(penalty_term, backend="eager")  # one call would not repay compiling
    penalties = [measure(parameters, problem.equation, term, np) for term in problem.terms]
    return tuple(map(float, (data, *penalties)))
