"""The stagings of one function, each with the guard that says which calls it serves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from undertow.capture.guards.variability import Variability
from undertow.capture.program import Request
from undertow.capture.staging.speculation import Outcomes, Speculation
from undertow.capture.staging.staged import Staged, StagingTrace, Unstageable, stage
from undertow.engines import eager
from undertow.runtime.collector import collecting_seldom
from undertow.tracing.signals import TooLong

MOST_VARIANTS = 32
PATIENCE = 8  # stagings, after which more must be earned by reuse, or wait for twice the misses
HITS_PER_STAGING = 10
MOST_WASTED = 8000  # operations, in guesses that fail
HOPELESS = 64  # calls in a row for which no staging was of use

_T = TypeVar("_T")
Found = tuple[Any, _T, Sequence[Any], Sequence[Any]]  # staging, payload, inputs, objects
NOT_FOUND: Found[None] = None, None, (), ()


class Variants(Generic[_T]):
    def __init__(self, outcomes: Outcomes) -> None:
        self.known: list[tuple[Staged | Unstageable, _T]] = []
        self.variability, self.speculation = Variability(), Speculation(outcomes)
        self.hits = self.misses = self.stagings = self.useless = 0

    def find(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Found[_T] | None:
        for staged, payload in self.known:
            found = staged.fetch(f, args, kwargs)
            if found is not None:
                self.hits += 1
                return staged, payload, *found
        self.misses += 1
        return None

    def should_stage(self) -> bool:
        return self.stagings < PATIENCE + self.hits // HITS_PER_STAGING or not self.misses & (
            self.misses - 1
        )

    def note_useless(self) -> None:
        self.useless += 1

    @property
    def is_hopeless(self) -> bool:
        return self.useless > HOPELESS

    @collecting_seldom()
    def stage(
        self,
        request: Request,
        new_trace: Callable[[Variability], StagingTrace],
        may_speculate: bool = True,
        may_wait: bool = False,
    ) -> Staged | Unstageable:
        """Each attempt gives a program that serves fewer calls than the one before.

        With `may_wait` it soon stops guessing, as Python can run the call and show the way.
        """
        guesses: list[StagingTrace] = []

        def attempt(variability: Variability, speculates: bool) -> StagingTrace:
            trace = new_trace(variability)
            if speculates:
                trace.speculate(self.speculation, eager.compile_function)
                if sum(x.emitted for x in guesses) > MOST_WASTED * (1 if may_wait else 5):
                    trace.most_operations = 0
                guesses.append(trace)
            return trace

        speculates = False
        while True:
            # Some length may have to be fixed.
            for variability in (self.variability, Variability()):
                staged = stage(request, functools.partial(attempt, variability, speculates))
                if isinstance(staged, Staged) or staged.prefix:
                    return staged
                if not self.variability.changing:
                    break
            assert isinstance(staged, Unstageable)
            if isinstance(staged.failure, TooLong) or not may_speculate:
                self.speculation.awaits_profile = speculates and may_wait
                return staged
            if speculates and not self.speculation.has_another_guess():
                return staged
            speculates = True

    def add(self, staged: Staged | Unstageable, payload: _T, request: Request) -> Found[_T] | None:
        self.stagings += 1
        self.known = [(staged, payload), *self.known[: MOST_VARIANTS - 1]]
        found = staged.fetch(request.function, request.args, request.kwargs)
        if isinstance(staged, Unstageable):
            return staged, payload, (), ()
        return found and (staged, payload, *found)

    def forget(self, staged: Any) -> None:
        self.known = [pair for pair in self.known if pair[0] is not staged]
