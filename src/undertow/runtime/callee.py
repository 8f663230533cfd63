"""A compiled part of a function that is otherwise traced one operation at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.ir import doubts
from undertow.ir.calls import Callee
from undertow.ir.nodes import Function, Problem, Type
from undertow.ir.transformer import Transformer
from undertow.runtime.executable import Executable
from undertow.transforms import pipeline
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.pipeline import Derivative


class CompiledCallee(Callee):
    """What the `call` primitive runs: a function that writes to none of its parameters.

    Its derivatives are callees too, each compiled once however often the caller is traced.
    """

    is_python = False
    _adjoint: CompiledCallee

    def __init__(
        self, executable: Executable, derivative: Derivative, types: Sequence[Type]
    ) -> None:
        self.executable, self.derivative, self.types = executable, derivative, list(types)
        self._tangents: dict[tuple[bool, ...], CompiledCallee] = {}
        self._jets: dict[tuple[tuple[bool, ...], int], CompiledCallee] = {}

    @classmethod
    def of(cls, function: Function, engine: str) -> CompiledCallee:
        executable = Executable(Problem(function, 0, 0), engine, [True] * len(function.params))
        executable.is_observed = True
        return cls(executable, pipeline.value, [x.type for x in function.results])

    def __repr__(self) -> str:
        return f"<a separate {self.executable.engine} function>"

    def __call__(self, *inputs: Any) -> Any:
        dense = [np.asarray(x, order="C") if isinstance(x, np.ndarray) else x for x in inputs]
        dense = [bool(x) if type(x) is np.bool_ else x for x in dense]  # which is no integer
        outputs = self.executable.run(self.derivative, dense)
        outputs = outputs[len(outputs) - len(self.types) :]
        results = [
            x if type.is_array else type.dtype.type(x) for x, type in zip(outputs, self.types)
        ]
        return results[0] if len(results) == 1 else results

    @functools.cached_property
    def has_doubts(self) -> bool:
        return self.executable.problem.function.has(doubts.doubt)

    @functools.cached_property
    def body(self) -> Function:
        function = simplify(self.executable.derived(self.derivative))
        return Transformer().run(
            function, function.results[len(function.results) - len(self.types) :]
        )

    def _differentiable(self, active: tuple[bool, ...]) -> Executable:
        """With the float results as objectives, and the active inputs as variables."""
        function = self.body
        objectives = [x for x in function.results if x.is_inexact]
        variables = [x for x, is_active in zip(function.params, active) if is_active]
        problem = Problem(
            Transformer().run(function, objectives + variables), len(objectives), len(variables)
        )
        return Executable(problem, self.executable.engine, [True] * len(function.params))

    def tangent(self, active: tuple[bool, ...]) -> CompiledCallee:
        if active not in self._tangents:
            executable = self._differentiable(active)
            _, objectives, variables = executable.problem.split()
            tangent = self._tangents[active] = CompiledCallee(
                executable, pipeline.pushforward, [x.type for x in objectives]
            )
            tangent._adjoint = CompiledCallee(
                executable, pipeline.pullback, [x.type for x in variables]
            )
        return self._tangents[active]

    @property
    def adjoint(self) -> CompiledCallee:
        return self._adjoint

    def jet(self, active: tuple[bool, ...], order: int) -> CompiledCallee:
        if (active, order) not in self._jets:
            executable = self._differentiable(active)
            types = [x.type for x in executable.problem.split()[1] for _ in range(order)]
            self._jets[active, order] = CompiledCallee(executable, pipeline.jet(order), types)
        return self._jets[active, order]
