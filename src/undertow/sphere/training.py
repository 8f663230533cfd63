"""One fit: a first guess, Adam, then L-BFGS, with multiple shooting first where it is asked for."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from undertow.ode import SolveError
from undertow.optimize import minimize
from undertow.sphere.checks import InputError
from undertow.sphere.geometry import Array, normalised
from undertow.sphere.model import Equation, Parameters, Problem, Term, anchored, loss
from undertow.sphere.poles import Poles
from undertow.sphere.posterior import Paths, spread
from undertow.sphere.regressors import Regressor, capped
from undertow.sphere.settings import Settings

# The joints between segments start slack, so that each segment can find its own data, and tighten.
STIFFNESSES = (1.0, 30.0, 1000.0)


class Stage(NamedTuple):
    name: str
    losses: Array


@dataclass
class Training:
    """The state of one fit. `used` marks the poles that it may see."""

    settings: Settings
    poles: Poles
    used: Array
    rng: np.random.Generator
    parameters: Parameters = field(init=False)
    history: list[Stage] = field(init=False, default_factory=list)
    loss: float = field(init=False, default=math.inf)

    def from_guess(self, guess: Paths) -> Training:
        """Start from random parameters, once they have learned the motion of `guess`."""
        settings, segments = self.settings, self.settings.segments or 1
        assert settings.adam_steps is not None
        problem = Problem.of(settings, self.poles, self.used, segments)
        problem.stiffness = STIFFNESSES[0] / segments
        self.parameters = self._imitating(guess, problem.equation, segments)
        unpenalised = [term._replace(weights=0 * term.weights) for term in problem.terms]
        self._adam(
            "Pretraining", replace(problem, terms=unpenalised), settings.pretrain_steps, False
        )
        self._adam("Adam", problem, settings.adam_steps, True)
        if segments > 1:
            for stiffness in STIFFNESSES:
                problem.stiffness = stiffness / segments
                self._lbfgs("Joining segments", problem, settings.refit_steps)
        return self.from_parameters(self.parameters, settings.lbfgs_steps)

    def from_parameters(self, parameters: Parameters, steps: int) -> Training:
        """Finish as one unbroken path."""
        self.parameters = Parameters(parameters.regressor, parameters.starts[:1])
        problem = Problem.of(self.settings, self.poles, self.used)
        self._lbfgs("L-BFGS", problem, steps)
        regressor, starts = anchored(self.parameters, problem.start)
        self.parameters = Parameters(regressor, normalised(starts))
        return self

    def _imitating(self, guess: Paths, equation: Equation, segments: int) -> Parameters:
        ages = spread(self.poles.age, equation.span, 1000)
        wanted = np.radians(guess.rotations(ages)[1][0]) / equation.max_speed
        # Near the speed cap a regressor saturates, and could not be trained any further.
        wanted /= np.maximum(1, np.linalg.norm(wanted, axis=1, keepdims=True) / 0.7)
        regressor, options = equation.regressor, {"maxiter": 300, "ftol": 0, "gtol": 1e-6}
        arguments = regressor, equation.scaled(ages), wanted
        found = minimize(
            _unlike, regressor.initial(self.rng), arguments, "L-BFGS-B", options=options
        )
        origins = np.linspace(*equation.span, segments, endpoint=False)
        return Parameters(found.x, guess.directions(origins)[0])

    def _adam(self, name: str, problem: Problem, steps: int, redraw: bool) -> None:
        if steps:
            options = {"maxiter": steps, "learning_rate": self.settings.learning_rate, "gtol": 0}
            self._run(name, replace(problem, terms=[*problem.terms]), "adam", options, redraw)

    def _lbfgs(self, name: str, problem: Problem, steps: int) -> None:
        # Its line search accepts only a fall in the loss, so it never ends worse than it began.
        # With no steps, Adam reports the loss and leaves the parameters alone.
        options = {"maxiter": steps, "maxfun": 20 * steps, "maxcor": 20, "ftol": 0, "gtol": 0}
        method, options = ("L-BFGS-B", options) if steps else ("adam", {"maxiter": 0})
        self._run(name, problem, method, options, False)

    def _run(
        self, name: str, problem: Problem, method: str, options: dict[str, Any], redraw: bool
    ) -> None:
        losses: list[float] = []

        def watch(intermediate_result: Any) -> None:
            losses.append(intermediate_result.fun / problem.scale)
            if len(losses) % 10 == 0 and has_stalled(losses, self.settings.stall):
                raise StopIteration
            for index, term in enumerate(problem.terms):
                if redraw and term.penalty.sampling != "gauss":
                    segments = len(self.parameters.starts)
                    problem.terms[index] = Term.of(
                        term.penalty, problem.equation, segments, self.rng
                    )

        try:
            result = minimize(
                loss, self.parameters, (problem,), method, callback=watch, options=options
            )
        except SolveError as error:
            raise InputError(
                f"The path could not be computed during {name}. {error.cause}",
                "lower the learning rate or the maximum speed, or loosen the tolerance.",
            ) from error
        if not np.isfinite(result.fun):
            raise InputError(
                f"The loss became {result.fun} during {name}.",
                "lower the learning rate, the maximum speed or the penalty's weight.",
            )
        self.parameters, self.loss = result.x, float(result.fun / problem.scale)
        if losses:
            self.history.append(Stage(name, np.array(losses)))


def _unlike(parameters: Any, regressor: Regressor, s: Array, wanted: Array) -> Any:
    return np.sum((capped(regressor(parameters, s)) - wanted) ** 2)


def has_stalled(losses: list[float], tolerance: float) -> bool:
    recent = np.array(losses[-30:])
    return bool(
        len(recent) == 30
        and recent.std() < tolerance * abs(recent.mean())
        and abs(recent[-1] - recent[-2]) < tolerance * abs(recent[-2])
    )
