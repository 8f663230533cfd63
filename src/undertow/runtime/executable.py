"""One captured program, with whichever of its derivatives have been asked for."""

from __future__ import annotations

import enum
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from undertow.capture.python_calls.log import Log, logging, running
from undertow.errors import CheckFailed, Retry, UnsupportedError
from undertow.ir import control, doubts
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.memory import repeats_elements
from undertow.ir.nodes import Doubt, Function, Problem
from undertow.ir.subroutines import Subroutine, walk_with_callees
from undertow.runtime.collector import collecting_seldom
from undertow.runtime.engines import compile_function, compile_program
from undertow.runtime.settling.nearby import Nearby, Runnable
from undertow.transforms import pipeline
from undertow.transforms.assignments import check_assignments
from undertow.transforms.autodiff.staged_rules import calls_python
from undertow.transforms.doubts.marking import with_doubts
from undertow.transforms.doubts.tallying import (
    EVIDENCE,
    MARKERS,
    Site,
    raised,
    tallied,
    without_checksums,
)
from undertow.transforms.optimise.float_errors import assume_finite
from undertow.transforms.optimise.nan_speculation import assume_no_nan
from undertow.transforms.optimise.repeats import outline_repeats
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.pipeline import Derivative, within_memory
from undertow.transforms.sharing import Member, share_memory
from undertow.trees.overlap import flat_span, overlap, placement

Groups = tuple[tuple[Member, ...], ...]


class Role(enum.Enum):
    WHOLE = enum.auto()  # a staged call
    TRACE = enum.auto()  # the one path that Python took
    PART = enum.auto()  # what another program calls. It has its doubts already, and passes them up.


class Doubted(NamedTuple):
    """A run that met special points. `inputs` are as on entry, then the seeds."""

    executable: Executable
    derivative: Derivative
    inputs: Sequence[Any]
    arguments: Sequence[Any]  # the arrays themselves, which the run may have written to
    outputs: Sequence[Any]
    tallies: Counter[Site]
    log: Log | None


class Build(NamedTuple):
    """One derivative, compiled. Its last outputs are the counters of `sites`."""

    function: Runnable
    sites: list[Site]

    def split(self, outputs: Sequence[Any]) -> tuple[Sequence[Any], Counter[Site]]:
        """The other outputs, and the counters that are not zero."""
        end = len(outputs) - len(self.sites)
        return outputs[:end], Counter({x: n for x, n in zip(self.sites, outputs[end:]) if n})


Settle = Callable[[Doubted], Sequence[Any]]  # gives the outputs


class Executable:
    """`engine` is "native" or "eager". `contiguous` says which inputs are in C order."""

    is_observed = False  # whether the user's function goes on to compute with the results

    def __init__(
        self, problem: Problem, engine: str, contiguous: Sequence[bool], role: Role = Role.PART
    ) -> None:
        self.engine, self.contiguous = engine, list(contiguous)
        params, aliasing = problem.function.params, Aliasing(problem.function)
        self.problem = problem = check_assignments(problem, aliasing)
        arrays = [k for k, param in enumerate(params) if param.is_array]
        self.written = [k for k in arrays if aliasing.is_written(params[k])]
        self.pairs = sorted(
            {(min(i, j), max(i, j)) for i in self.written for j in arrays if i != j}
        )
        self.role, self.calls_python = role, calls_python(problem.function)
        self._compiled: dict[Derivative, Build] = {}
        self.careful: set[Derivative] = set()  # those that have met a NaN
        self._nearby: dict[tuple[Derivative, bool], Nearby] = {}
        self._unsummed: dict[Function, Function] = {}
        self.fast_paths: dict[Derivative, Any] = {}
        self._shared: dict[Groups, Executable] = {}
        self._captured = problem  # before any pass, which takes the inputs not to overlap
        self._memory_limit: int | None = None

    def within(self, memory_limit: int | None) -> Executable:
        """Plans for a limit, if there is one. Returns itself."""
        if memory_limit is not None:
            self.problem = within_memory(self._captured, memory_limit)
        self._memory_limit = memory_limit
        return self

    def _outlined(self, problem: Problem) -> Problem:
        """A plan for the memory has counted on the code as it stands."""
        if self.role is Role.TRACE or self._memory_limit is not None:
            return problem
        return replace(problem, function=outline_repeats(problem.function))

    @functools.cached_property
    def _unmarked(self) -> Problem:
        return self._outlined(self.problem)

    @functools.cached_property
    def _marked(self) -> Problem:
        """The doubts come first, as their patterns may reach across a call."""
        if self.role is Role.PART:
            return self._unmarked
        return self._outlined(with_doubts(self.problem, is_trace=self.role is Role.TRACE))

    @functools.cached_property
    def splits(self) -> bool:
        """Whether its pullback can run as two halves. Python's calls and the doubts of inner
        derivatives belong to one run."""
        ops = list(walk_with_callees(self.problem.function))
        callees = [op.attributes["callee"] for op in ops if op.primitive is control.call]
        return bool(self.problem.variable_count) and not (
            self.calls_python
            or any(op.primitive in MARKERS for op in ops)
            or any(x.is_python or x.has_doubts for x in callees if type(x) is not Subroutine)
        )

    def _problem_for(self, derivative: Derivative) -> Problem:
        return self._unmarked if derivative is pipeline.value else self._marked

    def _ignored(self, derivative: Derivative) -> set[Doubt]:
        """A pole matters only beside a zero, and a whole program shows that by a NaN."""
        is_needed = self.role is not Role.WHOLE or derivative in self.careful
        return set() if is_needed else {Doubt.POLE}

    def derived(self, derivative: Derivative) -> Function:
        """With its doubts. The results are the other results, then the derivatives."""
        problem = self._problem_for(derivative)
        if (function := problem.function) not in self._unsummed:
            self._unsummed[function] = without_checksums(function)
        problem = derivative(replace(problem, function=self._unsummed[function]))
        others, own, _ = problem.split()
        problem.function.results = others + own  # a derivative is always a new function
        return problem.function

    def lower(self, derivative: Derivative) -> tuple[Function, list[Site]]:
        """The function that the engine gets, and what its counters count."""
        evidence = frozenset() if self.role is Role.PART else EVIDENCE
        function, sites = tallied(self.derived(derivative), self._ignored(derivative) | evidence)
        if derivative not in self.careful:
            function = assume_no_nan(assume_finite(function))
        return simplify(function), sites

    def _layouts(self, function: Function) -> list[bool]:
        """Seeds are in C order."""
        return self.contiguous + [True] * (len(function.params) - len(self.contiguous))

    def _compile(self, function: Function) -> Runnable:
        return compile_function(self.engine, function, self._layouts(function), self.is_observed)

    def compiled(self, derivative: Derivative) -> Runnable:
        """For a caller that has no use for doubts."""
        function, sites = self.build(derivative)
        return (lambda *inputs: function(*inputs)[: -len(sites)]) if sites else function

    def build(self, derivative: Derivative) -> Build:
        if (build := self._compiled.get(derivative)) is None:

            def lower() -> tuple[Function, list[bool], list[Site]]:
                function, sites = self.lower(derivative)
                return function, self._layouts(function), sites

            options = self.role, derivative in self.careful, self._memory_limit is None
            source = self.problem, derivative, self.contiguous, options
            with np.errstate(all="ignore"), collecting_seldom():
                build = Build(*compile_program(self.engine, source, lower, self.is_observed))
            self._compiled[derivative] = build
        return build

    def nearby(self, derivative: Derivative, moves_variables: bool = True) -> Nearby:
        """A rerun has moved its own variables already."""
        key = derivative, moves_variables
        if key not in self._nearby:
            self._nearby[key] = Nearby(
                self._problem_for(derivative),
                derivative,
                self.engine,
                self._compile,
                self._ignored(derivative),
                moves_variables and derivative is not pipeline.value,
            )
        return self._nearby[key]

    @functools.cached_property
    def _has_inner_variables(self) -> bool:
        return self.problem.function.has(doubts.variable)

    def run(
        self,
        derivative: Derivative,
        inputs: Sequence[Any],
        seeds: Sequence[Any] = (),
        log: Log | None = None,
        settle: Settle | None = None,
    ) -> Sequence[Any]:
        """Raises CheckFailed with the inputs as they were. Doubts go to `settle`, or a log."""
        outer = log or running.log
        if outer and outer.offset and self.role is Role.PART and self._has_inner_variables:
            return self.nearby(derivative, False).run(inputs, outer.offset, outer)[0]
        build, entry = self.build(derivative), [*inputs, *seeds]
        for k in self.written:
            if not inputs[k].flags.writeable:
                raise CheckFailed("an argument is read-only")
            entry[k] = inputs[k].copy()
        try:
            if log is None:
                outputs = build.function(*inputs, *seeds)
            else:
                log.tallies = Counter()
                with logging(log):
                    outputs = build.function(*inputs, *seeds)
            if not build.sites and not (log and log.tallies):
                return outputs
            outputs, tallies = build.split(outputs)
            if settle is None and outer:
                outer.tallies.update(tallies)
            tallies.update(log.tallies if log else ())
            tallies = raised(tallies)
            if settle is None or not tallies:
                return outputs
            return settle(Doubted(self, derivative, entry, inputs, outputs, tallies, log))
        except CheckFailed as failure:
            for k in self.written:
                inputs[k][...] = entry[k]
            if failure.reason is not Retry.MET_A_NAN:
                raise
        self.careful.add(derivative)
        for known in (self._compiled, self.fast_paths):
            known.pop(derivative, None)
        self._nearby = {}
        return self.run(derivative, inputs, seeds, log, settle)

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
            shared = type(self)(problem, self.engine, self.contiguous + flat, self.role)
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
