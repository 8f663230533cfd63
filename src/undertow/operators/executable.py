"""One captured program, with whichever of its derivatives have been asked for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.buffers import flat_span, overlap, placement
from undertow.capture.opaque import Log, logging
from undertow.errors import CheckFailed, UnsupportedError
from undertow.ir.aliasing import Aliasing
from undertow.ir.memory import repeats_elements
from undertow.ir.nodes import Function, Problem
from undertow.operators.engines import compile_function
from undertow.transforms.assignments import check_assignments
from undertow.transforms.derivatives import Derivative, within_memory
from undertow.transforms.float_errors import assume_finite
from undertow.transforms.optimism import MET_A_NAN, assume_no_nan
from undertow.transforms.sharing import Member, share_memory
from undertow.transforms.simplify import simplify
from undertow.transforms.staged_rules import calls_python

Groups = tuple[tuple[Member, ...], ...]


class Executable:
    """`engine` is "native" or "eager". `contiguous` says which inputs are in C order."""

    is_observed = False  # whether the user's function goes on to compute with the results

    def __init__(self, problem: Problem, engine: str, contiguous: Sequence[bool]) -> None:
        self.engine, self.contiguous = engine, list(contiguous)
        params, aliasing = problem.function.params, Aliasing(problem.function)
        self.problem = problem = check_assignments(problem, aliasing)
        arrays = [k for k, param in enumerate(params) if param.is_array]
        self.written = [k for k in arrays if aliasing.is_written(params[k])]
        self.pairs = [
            (i, j)
            for i, j in itertools.combinations(arrays, 2)
            if i in self.written or j in self.written
        ]
        self.calls_python = calls_python(problem.function)
        self._compiled: dict[Derivative, Callable[..., Sequence[Any]]] = {}
        self.shortcuts: dict[Derivative, Any] = {}
        self._shared: dict[Groups, Executable] = {}
        self._captured = problem  # before any pass, which takes the inputs not to overlap
        self._memory_limit: int | None = None

    def within(self, memory_limit: int | None) -> Executable:
        """Plans for a limit, if there is one. Returns itself."""
        if memory_limit is not None:
            self.problem = within_memory(self._captured, memory_limit)
        self._memory_limit = memory_limit
        return self

    def lower(self, derivative: Derivative, optimistic: bool = True) -> Function:
        """The function that the engine gets: the other results, then the derivatives."""
        problem = derivative(self.problem)
        others, derivatives, _ = problem.split()
        function = problem.function  # a derivative is always a new function
        function.results = others + derivatives
        return simplify(assume_no_nan(assume_finite(function)) if optimistic else function)

    @np.errstate(all="ignore")
    def _compile(self, derivative: Derivative, optimistic: bool) -> Callable[..., Sequence[Any]]:
        function = self.lower(derivative, optimistic)
        contiguous = self.contiguous + [True] * (len(function.params) - len(self.contiguous))
        self.shortcuts.pop(derivative, None)
        compiled = compile_function(self.engine, function, contiguous, self.is_observed)
        self._compiled[derivative] = compiled
        return compiled

    def compiled(self, derivative: Derivative) -> Callable[..., Sequence[Any]]:
        return self._compiled.get(derivative) or self._compile(derivative, optimistic=True)

    def run(
        self,
        derivative: Derivative,
        inputs: Sequence[Any],
        seeds: Sequence[Any] = (),
        log: Log | None = None,
    ) -> Sequence[Any]:
        """Raises CheckFailed with the inputs as they were."""
        compiled = self.compiled(derivative)
        backups = [(inputs[k], inputs[k].copy()) for k in self.written]
        if not all([array.flags.writeable for array, _ in backups]):
            raise CheckFailed("an argument is read-only")
        try:
            if log is None:
                return compiled(*inputs, *seeds)
            with logging(log):
                return compiled(*inputs, *seeds)
        except CheckFailed as failure:
            for array, backup in backups:
                array[...] = backup
            if failure.reason != MET_A_NAN:
                raise
        self._compile(derivative, optimistic=False)
        return self.run(derivative, inputs, seeds, log)

    def report(self, derivatives: Sequence[Any]) -> None:
        """Told the derivatives of each run, once the call's effects are complete."""

    def for_overlap(self, inputs: Sequence[Any]) -> tuple[Executable, Sequence[Any], Groups]:
        """This program, or a form of it for inputs that share memory which it writes."""
        linked = [{i, j} for i, j in self.pairs if overlap(inputs[i], inputs[j])]
        linked += [
            {k} for k in self.written if not self.contiguous[k] and repeats_elements(inputs[k])
        ]
        if not linked:
            return self, inputs, ()
        clusters: list[set[int]] = []
        for pair in linked:
            touching = [cluster for cluster in clusters if cluster & pair]
            clusters = [c for c in clusters if c not in touching] + [pair.union(*touching)]
        spans = [flat_span([inputs[k] for k in cluster]) for cluster in clusters]
        groups = tuple(
            tuple(_member(k, inputs[k], span) for k in sorted(cluster))
            for cluster, span in zip(clusters, spans)
        )
        if groups not in self._shared:
            problem, flat = share_memory(self._captured, groups), [True] * len(groups)
            shared = type(self)(problem, self.engine, self.contiguous + flat)
            self._shared[groups] = shared.within(self._memory_limit)
        return self._shared[groups], [*inputs, *spans], groups


def _member(position: int, array: Any, span: Any) -> Member:
    place = placement(array, span)
    if place is None:
        raise UnsupportedError(
            "two arrays of different dtypes share memory, and the function writes to one of them",
            "pass a copy of one",
        )
    return Member(position, *place)
