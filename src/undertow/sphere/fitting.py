"""The whole procedure: the posterior, cross-validation, and the best of several starts."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import undertow as ut
from undertow.sphere.checks import require_count
from undertow.sphere.defaults import checked_span, completed
from undertow.sphere.doubts import doubts, wants_looser
from undertow.sphere.fitted import CrossValidation, directions_at
from undertow.sphere.geometry import Array, to_lat_lon
from undertow.sphere.model import Parameters, Problem, data_term, data_weights, misfit, penalty_term
from undertow.sphere.penalties import refined
from undertow.sphere.polarity import of_one_polarity
from undertow.sphere.poles import Poles, make_poles
from undertow.sphere.posterior import Paths, Posterior, infer
from undertow.sphere.result import Fit
from undertow.sphere.settings import Settings
from undertow.sphere.training import Training

if TYPE_CHECKING:
    from undertow.sphere.parallel import Workers


def fit(
    age: ArrayLike,
    lat: ArrayLike,
    lon: ArrayLike,
    a95: ArrayLike | None = None,
    *,
    kappa: ArrayLike | None = None,
    age_low: ArrayLike | None = None,
    age_high: ArrayLike | None = None,
    jobs: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Fit:
    """Fit a smooth path to dated directions, by learning its angular velocity.

    Angles are in degrees. `a95` or `kappa` is each pole's claimed precision, and its true age lies
    between `age_low` and `age_high`. Independent fits run in `jobs` processes, by default one for
    each core, up to 8. The result does not depend on their number. docs/sphere.md lists the
    `settings`.
    """
    # Here, since they need the extra.
    from threadpoolctl import threadpool_limits

    from undertow.sphere.parallel import Workers

    workers = Workers(jobs, progress)
    if jobs is not None:
        require_count("jobs", jobs, 1, 1024)
    asked = Settings(**settings)
    poles = make_poles(
        age=age, lat=lat, lon=lon, a95=a95, kappa=kappa, age_low=age_low, age_high=age_high
    )
    span = checked_span(asked, poles)
    if asked.polarity == "auto":
        poles = of_one_polarity(poles, asked.start)
    # Separate streams, so that asking for more of one kind of fit leaves the others as they were.
    sampling, folding, starting = np.random.default_rng(asked.seed).spawn(3)

    with threadpool_limits(1):  # on small matrices, NumPy's and SciPy's threads only fight
        posterior = infer(poles, span, asked.start, sampling)
    targets, is_pole = _targets(poles, posterior, span)
    chosen, guess = completed(asked, poles, posterior), posterior.centre

    validation = None
    if chosen.grid:
        validation = _cross_validated(chosen, targets, is_pole, guess, folding, workers)
        if asked.grid is None and wants_looser(validation, poles, chosen):
            grid = tuple(float(f"{weight / 1000:.2g}") for weight in chosen.grid)
            looser = replace(chosen, grid=grid)
            validation = _cross_validated(looser, targets, is_pole, guess, folding, workers)
        chosen = chosen.with_weight(validation.best)

    best = _best_fit(chosen, targets, guess, starting, workers)
    while (has_corners := _has_hidden_corners(best)) and not any(p.nodes for p in asked.penalties):
        best = _best_fit(_refined(best.settings), targets, guess, starting, workers)

    result = Fit(
        poles,
        best.settings,
        best.parameters,
        best.loss,
        _terms(best.parameters, best.settings, targets),
        (*best.history,),
        validation,
        draws=posterior.draws if chosen.resamples else None,
        inferred_kappa=posterior.corrected.kappa,
    )
    for doubt in doubts(result, has_corners):
        warnings.warn(doubt, stacklevel=2)
    return result


def _targets(poles: Poles, posterior: Posterior, span: tuple[float, float]) -> tuple[Poles, Array]:
    """What the path is fitted to, and which of these are poles.

    The others lead it through the gaps along the posterior's mean, since a loop costs a penalty
    on dL/dt very little. The mean kappa is that of `poles`, which keeps a weight's meaning.
    """
    pitch, corrected = (span[1] - span[0]) / 50, posterior.corrected
    across = [np.linspace(a, b, int((b - a) / pitch) + 2)[1:-1] for a, b in poles.gaps(span)]
    ages = np.concatenate([[], *across])
    lat, lon = to_lat_lon(posterior.centre.directions(ages)[0])
    kappa = np.append(corrected.precision, np.full(len(ages), np.median(corrected.precision)))
    kappa *= poles.precision.mean() / kappa.mean()
    age, lat, lon = map(np.append, (poles.age, corrected.lat, corrected.lon), (ages, lat, lon))
    return Poles(age, lat, lon, kappa), np.arange(len(age)) < len(poles.age)


def _cross_validated(
    settings: Settings,
    targets: Poles,
    is_pole: Array,
    guess: Paths,
    rng: np.random.Generator,
    workers: Workers,
) -> CrossValidation:
    # Dealt out in order of age, so that no fold opens a gap and no seed decides the weight.
    count = settings.folds
    assert count
    fold = np.where(is_pole, np.cumsum(is_pole) % count, -1)
    folds = [(settings, targets, fold == k, guess, each) for k, each in enumerate(rng.spawn(count))]
    scores = workers.run("Cross-validating", _held_out_losses, folds)
    return CrossValidation(np.array(settings.grid), np.array(scores))


def _held_out_losses(
    settings: Settings, poles: Poles, held_out: Array, guess: Paths, rng: np.random.Generator
) -> list[float]:
    """One fold's score for each weight. Each fit starts from the next stiffer one, and none is
    trained on the held-out poles."""
    assert settings.grid
    weights, parameters, scores = data_weights(settings, poles, held_out), None, []
    steps = settings.refit_steps
    brief = replace(settings, adam_steps=settings.adam_steps and steps, lbfgs_steps=steps)
    for weight in reversed(settings.grid):
        run = Training(brief.with_weight(weight), poles, ~held_out, rng)
        if parameters is None:
            run.from_guess(guess)
        else:
            run.from_parameters(parameters, steps)
        parameters = run.parameters
        directions = directions_at(parameters, settings, poles.age)
        scores.append(float(misfit(directions, poles.vectors, weights)))
    return scores[::-1]


def _best_fit(
    settings: Settings, targets: Poles, guess: Paths, rng: np.random.Generator, workers: Workers
) -> Training:
    assert settings.starts
    everything = np.ones(len(targets.age), dtype=bool)
    runs = [(Training(settings, targets, everything, g), guess) for g in rng.spawn(settings.starts)]
    return min(workers.run("Fitting", Training.from_guess, runs), key=lambda run: run.loss)


def _refined(settings: Settings) -> Settings:
    return replace(settings, penalties=tuple(map(refined, settings.penalties)))


def _has_hidden_corners(run: Training) -> bool:
    """Whether the loss is larger with the penalties measured at many more nodes."""
    finer = _refined(run.settings)
    if finer == run.settings:
        return False
    before, after = (sum(_terms(run.parameters, s, run.poles)) for s in (run.settings, finer))
    return after > 1.02 * before


def _terms(parameters: Parameters, settings: Settings, poles: Poles) -> tuple[float, ...]:
    settings = replace(settings, adjoint="discrete", vjp="auto")
    problem = Problem.of(settings, poles, np.ones(len(poles.age), dtype=bool))
    data = data_term(parameters, problem, directions_at(parameters, settings, poles.age))
    measure = ut.jit(penalty_term, backend="eager")  # one call would not repay compiling
    penalties = [measure(parameters, problem.equation, term, np) for term in problem.terms]
    return tuple(map(float, (data, *penalties)))
