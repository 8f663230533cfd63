"""`debug=True`: verifies the derivative's types, and reports where it stopped being finite."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.errors import Location
from undertow.ir.nodes import Doubt, Function, Problem, constant
from undertow.ir.transformer import Transformer
from undertow.ir.verifier import verify
from undertow.runtime.executable import Executable, Role
from undertow.transforms import pipeline
from undertow.transforms.autodiff.debugging import Watch
from undertow.transforms.doubts.tallying import EVIDENCE, Site, tallied
from undertow.transforms.pipeline import Derivative
from undertow.transforms.rules import conformed


class WatchedExecutable(Executable):
    """Runs the derivative as the rules made it, with no optimisation in between."""

    def __init__(
        self, problem: Problem, engine: str, contiguous: Sequence[bool], role: Role
    ) -> None:
        super().__init__(problem, "eager", contiguous, role)
        self.origins: list[Location | None] = []
        self.rescues: dict[Location | None, None] = {}

    def observe(self, location: Location | None, is_harmless: bool) -> None:
        if is_harmless:
            self.rescues[location] = None
        elif not self.origins:
            self.origins.append(location)

    def _outlined(self, problem: Problem) -> Problem:
        return problem

    def _ignored(self, derivative: Derivative) -> set[Doubt]:
        return set()

    def lower(self, derivative: Derivative) -> tuple[Function, list[Site]]:
        has_unit_seed = derivative is pipeline.gradient
        function = self.derived(pipeline.pullback if has_unit_seed else derivative)
        function, sites = tallied(function, EVIDENCE)
        count = len(self.problem.function.params)
        verify(function)
        watched = Watch(function, function.params[count:], self.observe).run(function)
        if not has_unit_seed:
            return watched, sites
        pass_ = Transformer()
        pass_.add_params(watched.params[:count])
        for seed in watched.params[count:]:
            pass_.values[seed] = conformed(pass_.builder, constant(1, seed.dtype), seed.type)
        pass_.visit_ops(watched)
        return pass_.finish(pass_.yields(watched)), sites

    def report(self, results: Sequence[Any]) -> None:
        origins, rescues = self.origins, self.rescues
        self.origins, self.rescues = [], {}
        for place in {(x.code.co_filename, x.line) for x in rescues if x}:
            message = "a zero derivative met a NaN or an infinity here, and the zero won"
            warnings.warn_explicit(message, RuntimeWarning, *place)
        if not all(np.isfinite(x).all() for x in results):
            where = (
                f"{origins[0]}{origins[0].excerpt()}"
                if origins and origins[0]
                else "the tangents that were passed in"
            )
            raise FloatingPointError(f"a NaN or an infinity first enters the derivative at {where}")
