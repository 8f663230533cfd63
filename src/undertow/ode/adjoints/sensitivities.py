"""Forward sensitivities: s' = f_y s + f_p dp is solved with the state, under one error control."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.problems import Parametrised, Problem
from undertow.ode.results import unless_failed
from undertow.ode.steppers.marching import Control
from undertow.ode.steppers.steps import Samples
from undertow.operators.products import jvp


def sensitivities(model: Parametrised, of_start: Any, of_parameters: Any, times: Any) -> Any:
    """The states' tangents at sorted times, indexed by time, direction and component.

    Each direction is a row of `of_start` together with one of `of_parameters`.
    """
    problem, (count, n) = model.problem, of_start.shape
    # A direction is scaled to a change of about 100 percent, to which the state's atol applies.
    given = np.abs(np.concatenate([of_start, of_parameters], axis=1))
    usual = np.maximum(np.abs(np.concatenate([problem.y0, model.parameters])), 1.0)
    scales = np.max(given / usual, axis=1)[:, None]
    scales = np.where(scales == 0, 1.0, scales)
    directions = of_parameters / scales

    def field(t: Any, z: Any) -> Any:
        slopes, tangents = np.empty((1 + count, n)), z.reshape(1 + count, n)
        for j in range(count):
            slopes[0], slopes[1 + j] = jvp(
                lambda p, y: model.function(p, t, y),
                (model.parameters, z[:n]),
                (directions[j], tangents[1 + j]),
            )
        return slopes.ravel()

    def jacobian(t: Any, z: Any) -> Any:
        """Without the second derivatives of f, which cost Newton's method one iteration."""
        return np.kron(np.eye(1 + count), problem._replace(pencil=None).exact_jacobian(t, z[:n]))

    own, shape = problem.control, (1 + count, n)
    rtol, atol = np.full(shape, own.rtol).ravel(), np.full(shape, own.atol).ravel()
    control = Control(rtol, atol, own.max_step, own.max_steps, splits=(n,))
    z0, end = np.concatenate([problem.y0, (of_start / scales).ravel()]), model.latest(times)
    solver = Problem(
        field, jacobian, problem.start, end, z0, problem.method, control, problem.first_step
    ).solver()
    samples = Samples(times, len(z0), problem.direction)
    solver.march(end, lambda step: samples.visit(step, step.end))
    tangents = samples.states[:, n:].reshape(len(times), count, n) * scales
    return unless_failed(tangents, solver.status, solver.t, "The solver of the sensitivities")
