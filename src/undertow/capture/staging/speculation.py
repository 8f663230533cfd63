"""What the stagings of one function assume, once a staging that assumes nothing has failed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from undertow.capture.guards.variability import Variability
from undertow.errors import CheckFailed, Location

MOST_CORRECTIONS = 6
Outcomes = set[tuple[Hashable, bool]]  # the ways that branches went, when Python last ran them
Exit = tuple[str, Location | None]  # as an abandoned run reports it


class _Guess(NamedTuple):
    is_first: bool
    exit: Exit


class Speculation:
    """Of a branch whose arms cannot both be compiled, it guesses which one will be taken."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.constants = Variability()  # of floats, and of the contents of arrays
        self.outcomes, self.corrections = outcomes, 0
        self._guesses: dict[Hashable, _Guess] = {}  # of the latest staging
        self.left_to_python: set[Hashable] = set()  # sites of calls whose source did not stage
        self._known_sites = 0
        self._exits: set[Exit] = set()
        self.awaits_profile = False  # has given up until Python shows which ways branches go
        self.go_both_ways: set[Hashable] = (
            set()
        )  # large branches of which calls have taken each arm
        self._one_way: dict[Exit, Hashable] = {}
        self._learned: dict[Hashable, bool] = {}

    def seen(self, branch: Hashable) -> bool | None:
        ways = [way for way in (False, True) if (branch, way) in self.outcomes]
        return ways[0] if len(ways) == 1 else None

    def takes_first_arm(self, branch: Hashable, by_default: bool, exit: Exit) -> bool:
        seen = self.seen(branch)
        is_first = self._learned.get(branch, by_default if seen is None else seen)
        self._guesses[branch] = _Guess(is_first, exit)
        return is_first

    def note_guess(self, exit: Exit) -> None:
        """For one that follows the call being staged, so that another call may correct it."""
        self._exits.add(exit)

    def note_one_way(self, branch: Hashable, exit: Exit) -> None:
        """For a branch that is large, and whose other arm is left out until a call needs it."""
        self._one_way[exit] = branch

    def _correct(self, wrong: list[Hashable], is_outdated: bool = False) -> bool:
        if not (wrong or is_outdated) or self.corrections == MOST_CORRECTIONS:
            return False
        self.corrections += 1
        self._learned.update((branch, not self._guesses[branch].is_first) for branch in wrong)
        self._guesses.clear()
        return True

    def has_another_guess(self) -> bool:
        """After a staging has failed, perhaps on a path that no call takes."""
        if self._known_sites < len(self.left_to_python):
            self._known_sites = len(self.left_to_python)
            return True
        untried = [x for x in self._guesses if x not in self._learned and self.seen(x) is None]
        return self._correct(untried[-1:])

    def was_wrong(self, failure: CheckFailed | None = None) -> bool:
        """After Python has run a call. True if a new staging may do better."""
        exit = failure and (failure.reason, failure.location)
        if self.awaits_profile:
            self.awaits_profile, self.corrections = False, 0
            self._learned.clear()
            self._guesses.clear()
            return True
        if exit and exit in self._one_way:
            self.go_both_ways.add(self._one_way.pop(exit))
            return True
        wrong = [
            branch
            for branch, guess in self._guesses.items()
            if (seen := self.seen(branch)) is not guess.is_first
            and (seen is not None or guess.exit == exit)
        ]
        return self._correct(wrong, exit in self._exits)
